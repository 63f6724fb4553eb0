"""A pool of actors that grows with the cluster and outlives the loss of a node.

Ray's own pool hands items to actors that are still waiting for a node, and a restarted actor keeps its item while it
waits. On a cluster that has shrunk, either is a hang.
"""

from collections import Counter, deque
from collections.abc import Generator, Sequence
from typing import Any

import ray

from mining.execution.engine import WorkersLost
from ray_jobs.calls import ATTEMPTS, SharedWork, is_loss
from ray_jobs.resources import POLL_SECONDS, Request


@ray.remote
class _Fitter:
    def call(self, work: SharedWork, item: Any) -> Any:
        return work.on_pickled(item)


class ActorPool:
    """It is kept between stages, since a process takes seconds to import torch."""

    def __init__(self) -> None:
        self._request: Request | None = None  # what each actor holds
        self._idle: list[Any] = []
        self._busy: dict[Any, tuple[Any, int | None]] = {}  # by what is awaited; no item if the actor is starting

    def map(self, work: SharedWork, items: Sequence[Any], request: Request) -> Generator[tuple[int, Any], None, None]:
        if request != self._request:
            self.release()
        self._request = request
        waiting, losses = deque(range(len(items))), Counter[int]()
        shared, room = ray.put(work), request.room()
        try:
            while waiting or self._working:
                while waiting and self._idle:
                    actor, index = self._idle.pop(), waiting.popleft()
                    self._busy[actor.call.remote(shared, items[index])] = actor, index
                self._grow(len(waiting), request, room)
                done, _ = ray.wait(list(self._busy), timeout=POLL_SECONDS)
                if not done:
                    request.await_room()
                for awaited in done:
                    actor, item = self._busy.pop(awaited)
                    try:
                        result = ray.get(awaited)
                    except ray.exceptions.RayError as error:
                        ray.kill(actor)
                        if not is_loss(error) or getattr(error, "actor_init_failed", False):
                            raise
                        if item is not None:
                            losses[item] += 1
                            waiting.extend([item] if losses[item] < ATTEMPTS else [])
                        continue
                    self._idle.append(actor)
                    if item is not None:
                        yield item, result
        finally:
            while self._busy:
                ray.kill(self._busy.popitem()[1][0])
        if lost := [item for item, count in losses.items() if count == ATTEMPTS]:
            raise WorkersLost(lost)

    def release(self) -> None:
        while self._idle:
            ray.kill(self._idle.pop())

    @property
    def has_idle(self) -> bool:
        return bool(self._idle)

    @property
    def _working(self) -> int:
        return sum(item is not None for _, item in self._busy.values())

    def _grow(self, waiting: int, request: Request, room: int) -> None:
        """Ask for all that fit, or twice what runs. Those that find no node are what an autoscaler answers."""
        working = self._working
        for _ in range(min(waiting, max(room - working, working, 1)) - (len(self._busy) - working)):
            actor = _Fitter.options(**request.options).remote()  # type: ignore[attr-defined]
            self._busy[actor.__ray_ready__.remote()] = actor, None
