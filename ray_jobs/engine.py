"""The Ray engine: Ray Data for shards of images, actors for categories, and tasks for the rest."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from functools import cached_property, partial
from itertools import islice
from typing import Any, Self

import numpy as np
import pyarrow as pa
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
from upath import UPath

from mining.errors import InputError
from mining.execution.devices import (
    FLOAT32,
    Device,
    DeviceChoice,
    find_devices,
    find_gpu,
    hardware_name,
)
from mining.execution.engine import Item, Placement, Result, Transform, WorkersLost
from mining.execution.team import Team
from ray_jobs.actors import ActorPool
from ray_jobs.calls import ATTEMPTS, SharedWork, is_loss, plain_errors
from ray_jobs.pickling import Pickled, Weights, call_packed
from ray_jobs.resources import EMBED_ON_GPU, FIT_ON_GPU, ON_CPU, POLL_SECONDS, Request, working_nodes
from ray_jobs.shards import map_shards

_TASKS_A_CORE = 4  # submitted ahead: no core idles, and an autoscaler sees the demand
_MIN_ITEMS_PER_ACTOR = 12
_PLAIN_CPU = Device("cpu", FLOAT32)


@ray.remote(max_retries=ATTEMPTS - 1)
def _task(work: SharedWork, item: Any) -> Any:
    return work.on_pickled(item)


class RayEngine:
    """Runs on the cluster that this process is connected to."""

    distributed = True

    def __init__(self, choice: DeviceChoice = "auto") -> None:
        self._choice = choice
        self._actors = ActorPool()
        self._weights: Weights = {}

    @property
    def workers(self) -> int:
        return max((EMBED_ON_GPU if self.device.is_gpu else ON_CPU).room(), 1)

    @property
    def device(self) -> Device:
        """If only some CPUs have bfloat16, all use float32. Otherwise a result would depend on where it was made."""
        devices = {device for device, _ in self._nodes}
        return devices.pop() if len(devices) == 1 else _PLAIN_CPU

    def on_device(self, choice: DeviceChoice) -> Self:
        engine = type(self)(choice)
        engine._actors, engine._weights = self._actors, self._weights
        return engine

    def hardware(self) -> list[str]:
        return [name for _, names in self._nodes for name in names] if self.device.is_gpu else ["CPU"]

    def map(
        self, work: Callable[[Item], Result], items: Sequence[Item], placement: Placement
    ) -> Iterator[tuple[int, Result]]:
        pickled = [Pickled(item, self._weights) for item in items]
        if placement == "actors" and self._needs_actors(len(items)):
            request = FIT_ON_GPU if self.device.is_gpu else ON_CPU
            outcomes = self._actors.map(self._shared(work, self.device), pickled, request)
        else:
            self.release()  # idle actors would hold the CPUs that this stage needs
            outcomes = _map_tasks(self._shared(work, self._cpu), pickled)
        with plain_errors(), closing(outcomes):
            yield from outcomes

    def map_shards(
        self, decode: Transform, work: Transform, shards: Sequence[pa.Table]
    ) -> Iterator[tuple[int, pa.Table]]:
        self.release()
        with plain_errors():
            yield from map_shards(self._shared(decode, self._cpu), self._shared(work, self.device), shards)

    def on_every_node(self, work: Callable[[], Result]) -> list[Result]:
        return [result for _, result in self._on_nodes(work, ON_CPU)]

    def train(self, work: Callable[[Team], None], workers: int, folder: UPath, note: Callable[[str], None]) -> bytes:
        from ray_jobs.train import train  # Ray Train takes seconds to import

        self.release()
        return train(partial(call_packed, Pickled(work, self._weights).pack()), self.device, workers, folder, note)

    def release(self) -> None:
        self._actors.release()

    @cached_property
    def _nodes(self) -> list[tuple[Device, list[str]]]:
        """Each node's device and hardware. Asked once a job, so that it keeps its kind of device as nodes change."""
        if self._choice == "auto":
            ON_CPU.await_room()
        on_gpus = FIT_ON_GPU.room() > 0 if self._choice == "auto" else self._choice != "cpu"
        request = FIT_ON_GPU if on_gpus else ON_CPU
        request.await_room()
        found = self._on_nodes(partial(_probe, self._choice if on_gpus else "cpu"), request)
        if not found:
            raise InputError("The nodes of the Ray cluster were lost as the job started. Run the command again.")
        return [(device, [name] * int(node["Resources"].get("GPU", 1))) for node, (device, name) in found]

    @property
    def _cpu(self) -> Device:
        """For the work that needs no GPU."""
        return _PLAIN_CPU if self.device.is_gpu else self.device

    def _needs_actors(self, items: int) -> bool:
        """An actor imports torch afresh, and so do the tasks after it. Without a GPU to hold, tasks are still warm."""
        return self.device.is_gpu or self._actors.has_idle or items > _MIN_ITEMS_PER_ACTOR * ON_CPU.room()

    def _shared(self, work: Callable[[Any], Any], device: Device) -> SharedWork:
        return SharedWork(np.frombuffer(Pickled(work, self._weights).pack(), np.uint8), device)

    def _on_nodes(self, work: Callable[[], Result], request: Request) -> list[tuple[dict[str, Any], Result]]:
        """Each node that has room for `request`, with what `work` gave there."""
        self.release()
        shared, calls = self._shared(lambda _: work(), _PLAIN_CPU), []
        for node in filter(request.room_on, working_nodes()):
            pinned = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
            task = _task.options(**request.options, scheduling_strategy=pinned)
            calls.append((node, task.remote(shared, Pickled(None, {}))))
        results = []
        for node, call in calls:
            try:
                with plain_errors():
                    results.append((node, ray.get(call)))
            except ray.exceptions.RayError as error:
                if not is_loss(error):  # a node that has left needs no check
                    raise InputError(f"A node cannot run Fieldmark: {str(error).strip().splitlines()[-1]}") from error
        return results


def _probe(choice: DeviceChoice) -> tuple[Device, str]:
    """Here "auto" means that the node has a GPU, so failing to use it is an error."""
    device = find_gpu() if choice == "auto" else find_devices(choice)[0]
    return device, hardware_name(device)


def _map_tasks(work: SharedWork, items: Sequence[Any]) -> Generator[tuple[int, Any], None, None]:
    task, shared, waiting = _task.options(**ON_CPU.options), ray.put(work), enumerate(items)
    running: dict[Any, int] = {}
    lost: list[int] = []
    ahead = _TASKS_A_CORE * max(ON_CPU.room(), 1)
    try:
        while True:
            for index, item in islice(waiting, max(ahead - len(running), 0)):
                running[task.remote(shared, item)] = index
            if not running:
                break
            done, _ = ray.wait(list(running), timeout=POLL_SECONDS)
            if not done:
                ON_CPU.await_room()
                ahead = _TASKS_A_CORE * max(ON_CPU.room(), 1)
            for call in done:
                index = running.pop(call)
                try:
                    yield index, ray.get(call)
                except ray.exceptions.RayError as error:
                    if not is_loss(error):
                        raise
                    lost.append(index)
    finally:
        for call in running:
            ray.cancel(call)
    if lost:
        raise WorkersLost(lost)
