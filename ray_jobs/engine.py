"""The Ray engine: Ray Data for shards of images, actors for categories, and tasks for the rest."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import cached_property, partial
from itertools import islice
from typing import Any

import numpy as np
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
from upath import UPath

from mining.errors import InputError
from mining.execution.engine import Item, Placement, Result, WorkersLost
from mining.execution.team import Team
from ray_jobs.actors import ActorPool
from ray_jobs.calls import ATTEMPTS, Outcome, SharedWork, is_loss
from ray_jobs.parcels import Parcel, Weights, call_packed
from ray_jobs.resources import POLL_SECONDS, Request, requests, working_nodes
from ray_jobs.shards import map_shards
from ray_jobs.tally import start_tally

_TASKS_A_CORE = 4  # submitted ahead: no core idles, and an autoscaler sees the demand
_ITEMS_TO_REPAY_AN_ACTOR = 12
_NO_GPU = {"env_vars": {"CUDA_VISIBLE_DEVICES": ""}}  # Ray lets work that asks for no GPU see them all


@ray.remote(max_retries=ATTEMPTS - 1)
def _task(work: SharedWork, index: int, item: Any) -> Outcome:
    return work(index, item)


class RayEngine:
    """Runs on the cluster that this process is connected to."""

    distributed = True

    def __init__(self) -> None:
        self._actors = ActorPool()
        self._weights: Weights = {}
        self._tally = start_tally()  # now, so that no stage waits for its process

    @property
    def workers(self) -> int:
        """Its GPUs, or else its cores."""
        return max(int(ray.cluster_resources().get("GPU" if self._requests["shards"].gpus else "CPU", 0)), 1)

    def map(
        self, work: Callable[[Item], Result], items: Sequence[Item], placement: Placement
    ) -> Iterator[tuple[int, Result]]:
        if placement == "actors" and not self._repays_actors(len(items)):
            placement = "tasks"
        if placement != "actors":
            self.release()  # idle actors would hold the CPUs that this stage needs
        on_shards = partial(map_shards, self._tally)
        run: Any = {"shards": on_shards, "actors": self._actors.map, "tasks": self._map_tasks}[placement]
        parcels = [Parcel(item, self._weights) for item in items]
        with closing(run(self._shared(work), parcels, self._requests[placement])) as outcomes:
            yield from map(_unless_error, outcomes)

    def on_every_node(self, work: Callable[[], Result]) -> list[Result]:
        self.release()
        shared, request, calls = self._shared(lambda _: work()), self._requests["actors"], []
        for node in working_nodes():
            options = request.options if request.room_on(node) else self._task_options
            pinned = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
            calls.append(_task.options(**options, scheduling_strategy=pinned).remote(shared, 0, Parcel(None, {})))
        results = []
        for call in calls:
            try:
                results.append(_unless_error(ray.get(call))[1])
            except ray.exceptions.RayError as error:
                if not is_loss(error):  # a node that has left needs no check
                    raise InputError(f"A node cannot run Fieldmark: {str(error).strip().splitlines()[-1]}") from error
        return results

    def train(self, work: Callable[[Team], None], workers: int, folder: UPath, note: Callable[[str], None]) -> bytes:
        from ray_jobs.train import train  # Ray Train takes seconds to import

        self.release()
        return train(partial(call_packed, Parcel(work, self._weights).pack()), workers, folder, note)

    def release(self) -> None:
        self._actors.release()

    def _repays_actors(self, items: int) -> bool:
        """An actor imports torch afresh, and so do the tasks after it. Without a GPU to hold, tasks are still warm."""
        request = self._requests["actors"]
        return bool(request.gpus) or self._actors.has_idle or items > _ITEMS_TO_REPAY_AN_ACTOR * request.room()

    def _shared(self, work: Callable[[Any], Any]) -> SharedWork:
        return SharedWork(np.frombuffer(Parcel(work, self._weights).pack(), np.uint8))

    @cached_property
    def _requests(self) -> dict[Placement, Request]:
        return requests()

    @property
    def _task_options(self) -> dict[str, Any]:
        return self._requests["tasks"].options | ({"runtime_env": _NO_GPU} if self._requests["shards"].gpus else {})

    def _map_tasks(self, work: SharedWork, items: Sequence[Any], request: Request) -> Iterator[Outcome]:
        task, shared, waiting = _task.options(**self._task_options), ray.put(work), enumerate(items)
        running: dict[Any, int] = {}
        lost: list[int] = []
        ahead = _TASKS_A_CORE * max(request.room(), 1)
        try:
            while True:
                running |= {task.remote(shared, *job): job[0] for job in islice(waiting, max(ahead - len(running), 0))}
                if not running:
                    break
                done, _ = ray.wait(list(running), timeout=POLL_SECONDS)
                if not done:
                    request.await_room()
                    ahead = _TASKS_A_CORE * max(request.room(), 1)
                for call in done:
                    index = running.pop(call)
                    try:
                        yield ray.get(call)
                    except ray.exceptions.RayError as error:
                        if not is_loss(error):
                            raise
                        lost.append(index)
        finally:
            for call in running:
                ray.cancel(call)
        if lost:
            raise WorkersLost(lost)


def _unless_error(outcome: Outcome) -> Outcome:
    if isinstance(outcome[1], InputError | OSError):
        raise outcome[1]
    return outcome
