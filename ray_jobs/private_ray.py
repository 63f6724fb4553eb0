"""Starting a Ray that listens on loopback only and contacts nothing."""

import os
import secrets
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from mining.errors import InputError

SWITCHES = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # or Ray listens on the address that routes to a public DNS server
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # or, under `uv run`, Ray uploads the current folder
    "RAY_AUTH_MODE": "token",
}
# Nothing reads a private Ray's metrics, and its chores take their time from the workers' cores.
_QUIET = {
    "RAY_enable_metrics_collection": "0",
    "REPORTER_UPDATE_INTERVAL_MS": "60000",
    "RAY_LOG_MONITOR_MANY_FILES_THRESHOLD": "0",  # or it lists the log folder ten times a second
    "RAY_idle_worker_killing_time_threshold_ms": "60000",  # or two jobs that take turns import torch at every turn
}
_HOME_VARIABLES = ("HOME", "USERPROFILE")  # on Windows, Python reads only the second

Started = TypeVar("Started")


@contextmanager
def private_ray(start: Callable[[dict[str, str]], Started]) -> Iterator[Started]:
    """`start` imports and starts Ray. It is given the variables that restore the real home folder for a job.

    Ray asks three cloud metadata addresses where it runs, and has no switch for that. It skips them if it finds a
    launcher's file in the home folder, so Ray's own processes get a home folder that has one.
    """
    if "ray" in sys.modules and not SWITCHES.items() <= os.environ.items():
        raise InputError(
            "Ray was imported too early to be kept on loopback. Call ray.init() yourself, or import it later."
        )
    os.environ.update(SWITCHES | _QUIET)
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    real_home = dict.fromkeys(_HOME_VARIABLES, str(Path.home()))
    with tempfile.TemporaryDirectory(prefix="fieldmark-ray-") as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}\n")
        os.environ.update(dict.fromkeys(_HOME_VARIABLES, home))
        try:
            started = start(real_home)
        finally:
            os.environ.update(real_home)
        yield started
