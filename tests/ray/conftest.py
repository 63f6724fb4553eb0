"""One Ray cluster for all tests here: a head and two one-core workers, on loopback only."""

import logging
import os
from pathlib import Path

import pytest

from cluster.one_machine import one_machine
from ray_jobs.private_ray import SWITCHES

os.environ.update(SWITCHES)  # Ray reads some of them as it is imported


@pytest.fixture(scope="session")
def ray_cluster(feature_cache):
    with one_machine(workers=2) as cluster:
        cluster.runtime_env["env_vars"]["PYTHONPATH"] = str(Path(__file__).parents[2])  # for work defined in tests
        yield cluster


@pytest.fixture(scope="session")
def ray_driver(ray_cluster):
    """This process, connected to the cluster."""
    import ray

    ray.init(ray_cluster.address, logging_level=logging.ERROR, runtime_env=ray_cluster.runtime_env)
    yield ray_cluster
    ray.shutdown()


@pytest.fixture
def on_ray(ray_driver):
    """The Ray engine: `mining.mine(..., engine=on_ray)`."""
    from ray_jobs.connect import ray_engine

    with ray_engine() as engine:
        yield engine
