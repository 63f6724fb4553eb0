"""Has the workers import their libraries while the driver imports its own. This module imports next to nothing."""

import importlib

import ray

from mining.execution.importing import collector_paused

_MOST_WORKERS = 32  # a small job should not fill a large cluster with idle processes


@ray.remote(max_retries=0, num_returns=0)
def _import_libraries() -> None:
    with collector_paused():
        for module in "mining.pipeline.job", "ray.data":
            importlib.import_module(module)


def warm_workers() -> None:
    """Nothing waits for the calls."""
    cores = int(ray.available_resources().get("CPU", 0))
    for _ in range(min(cores, _MOST_WORKERS)):
        _import_libraries.remote()
