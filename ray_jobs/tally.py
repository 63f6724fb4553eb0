"""Counts the attempts at each shard. It has a module of its own so that its process imports next to nothing."""

from collections import Counter
from typing import Any
from uuid import UUID

import ray


@ray.remote(num_cpus=0)
class _Tally:
    """Ray Data repeats a shard for ever, even one that crashes each worker that takes it."""

    def __init__(self) -> None:
        self._attempts = Counter[tuple[UUID, int]]()

    def begin(self, stage: UUID, shard: int) -> int:
        self._attempts[stage, shard] += 1
        return self._attempts[stage, shard]


def this_node() -> dict[str, str]:
    return {"ray.io/node-id": ray.get_runtime_context().get_node_id()}


def start_tally() -> Any:
    """On the driver's node, so that it outlives any worker. It ends when its handle is dropped."""
    return _Tally.options(label_selector=this_node()).remote()  # type: ignore[attr-defined]
