"""What each kind of work asks of the cluster, and whether any node can give it."""

import logging
import os
import time
from dataclasses import dataclass
from typing import Any

import ray

from mining.errors import InputError
from mining.execution.devices import CALLS_PER_GPU

POLL_SECONDS = 1.0
_DEFAULT_WAIT_SECONDS = 60


@dataclass(frozen=True)
class Request:
    cpus: int
    gpus: float = 0

    def __str__(self) -> str:
        return "a GPU" if self.gpus else f"{self.cpus} CPU"

    @property
    def options(self) -> dict[str, Any]:
        return {"num_cpus": self.cpus, "num_gpus": self.gpus}

    def room(self) -> int:
        """How many fit on the nodes that are alive, if nothing else runs."""
        return sum(map(self.room_on, working_nodes()))

    def room_on(self, node: dict[str, Any]) -> int:
        wanted = {"CPU": self.cpus, "GPU": self.gpus}
        return int(min(node["Resources"].get(name, 0) // amount for name, amount in wanted.items() if amount))

    def await_room(self) -> None:
        """An autoscaler gets some time to bring a node. Ray itself would wait for ever."""
        patience = _patience()
        if self.room():
            return
        if patience:
            logging.getLogger(__name__).warning("Waiting up to %g s for a node with %s.", patience, self)
        deadline, demand = time.monotonic() + patience, _nothing.options(**self.options).remote()
        try:
            while not self.room():
                if time.monotonic() >= deadline:
                    raise InputError(
                        f"No node of the Ray cluster has {self}, and none came within {patience:g} s. "
                        "Add a worker, or raise FIELDMARK_WAIT_SECONDS if nodes take longer to start."
                    )
                time.sleep(POLL_SECONDS)
        finally:
            ray.cancel(demand)


ON_CPU = Request(1)
FIT_ON_GPU = Request(1, 1 / CALLS_PER_GPU)
EMBED_ON_GPU = Request(0, 1 / CALLS_PER_GPU)  # if these held cores, they could leave none to decode for them


@ray.remote
def _nothing() -> None:
    """An autoscaler starts nodes only for work that waits."""


def working_nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU", 0) >= 1]


def this_node() -> dict[str, str]:
    """A label selector."""
    return {"ray.io/node-id": ray.get_runtime_context().get_node_id()}


def _patience() -> float:
    stated = os.environ.get("FIELDMARK_WAIT_SECONDS") or _DEFAULT_WAIT_SECONDS
    try:
        return float(stated)
    except ValueError:
        raise InputError(f"FIELDMARK_WAIT_SECONDS must be a number, not {stated!r}.") from None
