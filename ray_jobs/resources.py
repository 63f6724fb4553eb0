"""What each kind of work asks of the cluster, and whether any node can give it."""

import logging
import os
import time
from dataclasses import dataclass
from typing import Any

import ray

from mining.errors import InputError
from mining.execution.engine import Placement

POLL_SECONDS = 1.0
_DEFAULT_WAIT_SECONDS = 60
_UNITS_A_GPU = 4  # a category's fit is far too small to fill one
_SHARDS_A_GPU = 2  # one decodes while the other computes
_MOST_DECODING_CORES = 8


@dataclass(frozen=True)
class Request:
    cpus: int
    gpus: float = 0

    def __str__(self) -> str:
        return f"{self.cpus} CPU" + (f" and {self.gpus:g} GPU" if self.gpus else "")

    @property
    def options(self) -> dict[str, Any]:
        return {"num_cpus": self.cpus, "num_gpus": self.gpus}

    def room(self) -> int:
        """How many fit on the nodes that are alive, if nothing else runs."""
        return sum(map(self.room_on, working_nodes()))

    def room_on(self, node: dict[str, Any]) -> int:
        has = node["Resources"]
        return int(min(has["CPU"] // self.cpus, has.get("GPU", 0) // self.gpus if self.gpus else has["CPU"]))

    def await_room(self) -> None:
        """An autoscaler gets some time to bring a node. Ray itself would wait for ever."""
        patience = _patience()
        deadline = time.monotonic() + patience
        if patience and not self.room():
            logging.getLogger(__name__).warning("Waiting up to %g s for a node with %s.", patience, self)
        while not self.room():
            if time.monotonic() >= deadline:
                raise InputError(
                    f"No node of the Ray cluster has {self}, and none came within {patience:g} s. "
                    "Add a worker, or raise FIELDMARK_WAIT_SECONDS if nodes take longer to start."
                )
            time.sleep(POLL_SECONDS)


def requests() -> dict[Placement, Request]:
    """Decided once a job, so that it does not move between kinds of device as nodes come and go."""
    Request(1).await_room()
    nodes = [node["Resources"] for node in working_nodes() if node["Resources"].get("GPU")]
    if not nodes:
        return {"shards": Request(1), "actors": Request(1), "tasks": Request(1)}
    cores = min(int(node["CPU"] / node["GPU"] / _SHARDS_A_GPU) for node in nodes)
    shards = Request(min(max(cores, 1), _MOST_DECODING_CORES), 1 / _SHARDS_A_GPU)
    return {"shards": shards, "actors": Request(1, 1 / _UNITS_A_GPU), "tasks": Request(1)}


def working_nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU", 0) >= 1]


def _patience() -> float:
    stated = os.environ.get("FIELDMARK_WAIT_SECONDS") or _DEFAULT_WAIT_SECONDS
    try:
        return float(stated)
    except ValueError:
        raise InputError(f"FIELDMARK_WAIT_SECONDS must be a number, not {stated!r}.") from None
