"""Where work runs. An engine only places calls; what they do is written once, in the stages."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from functools import partial
from typing import Any, Literal, Protocol, TypeVar

from joblib import cpu_count
from threadpoolctl import threadpool_limits
from upath import UPath

from mining.errors import InputError
from mining.execution.batching import BATCH, chunks
from mining.execution.progress import Progress
from mining.execution.team import Team

Item = TypeVar("Item")
Result = TypeVar("Result")

# "shards" of images go through the backbone; "actors" keep torch loaded between units; "tasks" need only a CPU.
Placement = Literal["shards", "actors", "tasks"]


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

    def map(
        self, work: Callable[[Item], Result], items: Sequence[Item], placement: Placement
    ) -> Iterable[tuple[int, Result]]:
        """Yield (index, work(item)) in any order. `work` must be picklable, and harmless to repeat."""

    def on_every_node(self, work: Callable[[], Result]) -> list[Result]:
        """Call `work` once on each machine that takes work."""

    def train(self, work: Callable[[Team], None], workers: int, folder: UPath, note: Callable[[str], None]) -> bytes:
        """Run `work` on each of a team of up to `workers`, and return its last checkpoint. `folder` is scratch."""


class LocalEngine:
    """One thread a core, each computing on that core alone: faster than splitting every operation, and repeatable."""

    distributed = False

    def __init__(self, workers: int | None = None) -> None:
        self.workers = workers or cpu_count()

    def map(
        self, work: Callable[[Item], Result], items: Sequence[Item], placement: Placement
    ) -> Iterator[tuple[int, Result]]:
        with single_threaded_maths():
            pool = ThreadPoolExecutor(self.workers, initializer=threadpool_limits, initargs=(1, "openmp"))
            try:
                indices = {pool.submit(work, item): index for index, item in enumerate(items)}
                for future in as_completed(indices):
                    yield indices[future], future.result()
            finally:
                pool.shutdown(cancel_futures=True)

    def on_every_node(self, work: Callable[[], Result]) -> list[Result]:
        return [work()]

    def train(self, work: Callable[[Team], None], workers: int, folder: UPath, note: Callable[[str], None]) -> bytes:
        """A team of one, with all of torch's threads."""
        work(team := Team(note))
        return team.saved


@contextmanager
def single_threaded_maths() -> Iterator[None]:
    """Sums split over threads round differently for each number of threads, and so would the catalog."""
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with threadpool_limits(1):
            yield
    finally:
        torch.set_num_threads(threads)


class Runner:
    """An engine and a progress display: what the stages call to fan work out."""

    def __init__(self, engine: Engine | None = None, progress: Progress | None = None) -> None:
        self.engine = engine or LocalEngine()
        self.progress = progress or Progress()
        self._check: Callable[[], None] | None = None

    def checking(self, check: Callable[[], None]) -> "Runner":
        """A runner whose workers call `check` before each item."""
        runner = Runner(self.engine, self.progress)
        runner._check = check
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
        """Results in the order of `items`, so that scheduling cannot matter. Shards are counted by their length."""
        if not items:
            return []
        sizes = [len(item) if placement == "shards" else 1 for item in items]  # type: ignore[arg-type]
        results: list[Any] = [None] * len(items)
        checked = partial(_after, self._check, work) if self._check else work
        with self.progress.stage(title, sum(sizes), "images" if placement == "shards" else unit) as advance:
            try:
                for index, result in self.engine.map(checked, items, placement):
                    results[index] = result
                    advance(sizes[index])
            except WorkersLost as lost:
                if if_lost is None:
                    raise InputError(f"The stage {title!r} cannot finish. {lost}") from lost
                for index in lost.indices:
                    results[index] = if_lost(lost)
        return results

    def shards(self, rows: Sequence[Item]) -> list[Sequence[Item]]:
        """Whole numbers of batches. The same on any engine, so that a job can resume on another cluster."""
        batches = min(max(len(rows) // (BATCH * _SHARDS), 1), _MOST_BATCHES_A_SHARD)
        return chunks(rows, BATCH * batches)


def _after(check: Callable[[], None], work: Callable[[Item], Result], item: Item) -> Result:
    check()
    return work(item)


_SHARDS = 64  # enough to keep the workers busy to the end; a large collection has more
_MOST_BATCHES_A_SHARD = 32
