"""Counts the attempts at each shard. It has a module of its own so that its process imports next to nothing."""

from collections import Counter

import ray


@ray.remote(num_cpus=0)
class Tally:
    """Ray Data repeats a shard for ever, even one that crashes each worker that takes it."""

    def __init__(self) -> None:
        self._attempts = Counter[int]()

    def begin(self, shard: int) -> int:
        self._attempts[shard] += 1
        return self._attempts[shard]
