"""Choosing an engine, and connecting to Ray when that is the one."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from mining.errors import InputError
from mining.execution.engine import Engine, LocalEngine
from mining.execution.importing import collector_paused
from ray_jobs.private_ray import private_ray

_SET_IN_A_RAY_JOB = "RAY_JOB_CONFIG_JSON_ENV_VAR"


@contextmanager
def open_engine(engine: str | None = None, address: str | None = None) -> Iterator[Engine]:
    """In process, unless Ray is named, an address is given, or this is a Ray job."""
    if engine == "local" and address:
        raise InputError("--address names a Ray cluster, so it cannot go with --engine local.")
    if engine == "ray" or address or (engine is None and _SET_IN_A_RAY_JOB in os.environ):
        with ray_engine(address) as on_ray:
            yield on_ray
    else:
        yield LocalEngine()


@contextmanager
def ray_engine(address: str | None = None) -> Iterator[Engine]:
    """On the Ray that is already connected, or at `address` or RAY_ADDRESS, or else on a private one."""
    address = address or os.environ.get("RAY_ADDRESS")
    if address and address.startswith("http"):
        raise InputError(f"{address} is a jobs server. Use `ray job submit --address {address} -- fieldmark ...`.")
    with ExitStack() as stack:
        if "ray" not in sys.modules or not sys.modules["ray"].is_initialized():
            # Or a thread of Ray Data that outlives an interrupted job starts a Ray of its own, with Ray's defaults.
            os.environ.setdefault("RAY_ENABLE_AUTO_CONNECT", "0")
            if address:
                _connect(address)
            else:
                stack.enter_context(private_ray(_start))
            stack.callback(sys.modules["ray"].shutdown)

        from ray_jobs.warming import warm_workers

        warm_workers()
        with collector_paused():
            from ray_jobs.engine import RayEngine

        engine = RayEngine()
        stack.callback(engine.release)
        yield engine


def _connect(address: str) -> None:
    import ray

    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
        raise InputError(f"Cannot connect to Ray at {address}: {error}") from error


def _start(variables: dict[str, str]) -> None:
    import ray

    ray.init(
        "local",
        include_dashboard=False,
        logging_level=logging.ERROR,
        log_to_driver=False,
        runtime_env={"env_vars": variables},
    )
