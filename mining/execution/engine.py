"""Where work runs. An engine only places calls; what they do is written once, in the stages."""

import copy
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import cycle, islice
from queue import SimpleQueue
from typing import Any, Literal, Protocol, Self, TypeVar

import pyarrow as pa
from joblib import cpu_count
from threadpoolctl import threadpool_limits
from upath import UPath

from mining.errors import InputError
from mining.execution.background import writing_behind
from mining.execution.devices import (
    CALLS_PER_GPU,
    Device,
    DeviceChoice,
    call_on,
    device_choice,
    find_devices,
    hardware_name,
    native_cpu,
    using_device,
)
from mining.execution.progress import Progress
from mining.execution.team import Team

Item = TypeVar("Item")
Result = TypeVar("Result")
Transform = Callable[[pa.Table], pa.Table]  # gives a row for each row

# "actors" compute on the job's device, and "tasks" on a CPU.
Placement = Literal["actors", "tasks"]


class WorkersLost(InputError):
    """Raised last, for the items whose worker died at every attempt."""

    def __init__(self, indices: Sequence[int]) -> None:
        super().__init__("Its worker died at every attempt. A node may have too little memory for each of its cores.")
        self.indices = indices


class Engine(Protocol):
    distributed: bool  # whether work runs in other processes, which may see other disks

    @property
    def workers(self) -> int:
        """How many calls can run at once."""

    @property
    def device(self) -> Device:
        """What the workers compute on; with several GPUs, the first."""

    def on_device(self, choice: DeviceChoice) -> Self:
        """This engine, for a job with that choice of device."""

    def hardware(self) -> list[str]:
        """The name of each GPU, or ["CPU"]."""

    def map(
        self, work: Callable[[Item], Result], items: Sequence[Item], placement: Placement
    ) -> Iterable[tuple[int, Result]]:
        """Yield (index, work(item)) in any order. `work` must be picklable, and harmless to repeat."""

    def map_shards(
        self, decode: Transform, work: Transform, shards: Sequence[pa.Table]
    ) -> Iterable[tuple[int, pa.Table]]:
        """As `map`, on the job's device. `work` gives the same with or without `decode`, which needs only a CPU."""

    def on_every_node(self, work: Callable[[], Result]) -> list[Result]:
        """Call `work` once on each machine that takes work."""

    def train(self, work: Callable[[Team], None], workers: int, folder: UPath, note: Callable[[str], None]) -> bytes:
        """Run `work` on each of a team of up to `workers`, and return its last checkpoint. `folder` is scratch."""


class LocalEngine:
    """One thread a core, each computing on that core alone: faster than splitting every operation, and repeatable.

    With GPUs, a few threads for each.
    """

    distributed = False

    def __init__(self, workers: int | None = None) -> None:
        self.workers = workers or cpu_count()
        self._choice: DeviceChoice = "auto"

    @property
    def device(self) -> Device:
        return find_devices(self._choice)[0]

    def on_device(self, choice: DeviceChoice) -> Self:
        engine = copy.copy(self)
        engine._choice = choice
        return engine

    def hardware(self) -> list[str]:
        return [hardware_name(device) for device in find_devices(self._choice)]

    def map(
        self, work: Callable[[Item], Result], items: Sequence[Item], placement: Placement
    ) -> Iterator[tuple[int, Result]]:
        free: SimpleQueue[Device] = SimpleQueue()
        for device in self._thread_devices(placement):
            free.put(device)

        def call(item: Item) -> Result:
            device = free.get()
            try:
                return run_call(device, work, item)
            finally:
                free.put(device)

        with single_threaded_maths():
            pool = ThreadPoolExecutor(free.qsize(), initializer=threadpool_limits, initargs=(1, "openmp"))
            try:
                indices = {pool.submit(call, item): index for index, item in enumerate(items)}
                for future in as_completed(indices):
                    yield indices[future], future.result()
            finally:
                pool.shutdown(cancel_futures=True)

    def map_shards(
        self, decode: Transform, work: Transform, shards: Sequence[pa.Table]
    ) -> Iterator[tuple[int, pa.Table]]:
        return self.map(work, shards, "actors")

    def on_every_node(self, work: Callable[[], Result]) -> list[Result]:
        return [work()]

    def train(self, work: Callable[[Team], None], workers: int, folder: UPath, note: Callable[[str], None]) -> bytes:
        """A team of one, with all of torch's threads."""
        with using_device(self.device), writing_behind():
            work(team := Team(note))
        return team.saved

    def _thread_devices(self, placement: Placement) -> list[Device]:
        devices = find_devices(self._choice)
        if not devices[0].is_gpu:
            return devices * self.workers
        if placement == "tasks" or devices[0].backbone_only:
            return [replace(device, backbone_only=True) for device in islice(cycle(devices), self.workers)]
        return devices * min(CALLS_PER_GPU, self.workers)


def run_call(device: Device, work: Callable[[Item], Result], item: Item) -> Result:
    """`work(item)` as every engine runs it: on `device`, and with its writes complete at the end."""
    with writing_behind():
        return call_on(device, partial(work, item))


@contextmanager
def single_threaded_maths() -> Iterator[None]:
    """Sums split over threads round differently for each number of threads, and so would the catalog."""
    import cv2
    import torch

    threads, opencv_threads = torch.get_num_threads(), cv2.getNumThreads()
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    try:
        with threadpool_limits(1):
            yield
    finally:
        torch.set_num_threads(threads)
        cv2.setNumThreads(opencv_threads)


class Runner:
    """An engine, a choice of device and a progress display: what the stages call to fan work out."""

    def __init__(self, engine: Engine | None = None, progress: Progress | None = None, device: str = "auto") -> None:
        self.engine = (engine or LocalEngine()).on_device(device_choice(device))
        self.progress = progress or Progress()
        self._checks: tuple[Callable[[], None], ...] = ()

    @contextmanager
    def computing(self) -> Iterator[None]:
        """Put this around all that runs a backbone. It names the device, and has the calling thread use it too."""
        device, names = self.engine.device, Counter(self.engine.hardware())
        listed = ", ".join(name if count == 1 else f"{count} x {name}" for name, count in names.items())
        self.progress.note(f"device: {listed}, in {device.precision.removeprefix('torch.')}")
        with using_device(native_cpu() if self.engine.distributed else device):  # a driver is given no GPU
            yield

    def checking(self, check: Callable[[], None]) -> "Runner":
        """A runner whose workers also call `check` before each item."""
        runner = copy.copy(self)
        runner._checks = *self._checks, check
        return runner

    def map(
        self,
        title: str,
        work: Callable[[Item], Result],
        items: Sequence[Item],
        placement: Placement,
        unit: str = "units",
        if_lost: Callable[[WorkersLost], Result] | None = None,
    ) -> list[Result]:
        """Results in the order of `items`, so that scheduling cannot matter."""
        outcomes = partial(self.engine.map, self._checked(work), items, placement)
        return self._in_order(title, outcomes, [1] * len(items), unit, if_lost)

    def map_shards(self, title: str, decode: Transform, work: Transform, shards: Sequence[pa.Table]) -> list[pa.Table]:
        """Likewise for `Engine.map_shards`, on tables with a row an image."""
        outcomes = partial(self.engine.map_shards, self._checked(decode), self._checked(work), shards)
        return self._in_order(title, outcomes, [len(shard) for shard in shards], "images")

    def _checked(self, work: Callable[[Item], Result]) -> Callable[[Item], Result]:
        return partial(_after, self._checks, work) if self._checks else work

    def _in_order(
        self,
        title: str,
        outcomes: Callable[[], Iterable[tuple[int, Result]]],
        sizes: Sequence[int],
        unit: str,
        if_lost: Callable[[WorkersLost], Result] | None = None,
    ) -> list[Result]:
        if not sizes:
            return []
        results: list[Any] = [None] * len(sizes)
        with self.progress.stage(title, sum(sizes), unit) as advance:
            try:
                for index, result in outcomes():
                    results[index] = result
                    advance(sizes[index])
            except WorkersLost as lost:
                if if_lost is None:
                    raise InputError(f"The stage {title!r} cannot finish. {lost}") from lost
                for index in lost.indices:
                    results[index] = if_lost(lost)
        return results


def _after(checks: Sequence[Callable[[], None]], work: Callable[[Item], Result], item: Item) -> Result:
    for check in checks:
        check()
    return work(item)
