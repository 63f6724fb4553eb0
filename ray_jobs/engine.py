"""The Ray engine: Ray Data for shards of images, actors for categories, and tasks for the rest."""

import logging
import pickle
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import ray
import ray.data
from ray.util import ActorPool
from upath import UPath

from mining.engine import Item, Placement, Result, single_threaded_maths
from mining.errors import InputError
from mining.finetuning.team import Team

_UNITS_A_GPU = 4  # a category's fit is far too small to fill one


def _call(work: Callable[[Item], Result], index: int, item: Item) -> tuple[int, Result | InputError]:
    """The user's mistakes come back as values, so that Ray does not wrap their message in a traceback."""
    try:
        with single_threaded_maths():
            return index, work(item)
    except InputError as error:
        return index, error


class _ShardWorker:
    def __init__(self, work: "list[ray.ObjectRef[Any]]") -> None:
        self._work = ray.get(work[0])

    def __call__(self, batch: dict[str, np.ndarray]) -> dict[str, list[bytes]]:
        return {"result": [pickle.dumps(_call(self._work, *pickle.loads(shard))) for shard in batch["shard"]]}


class _UnitWorker:
    def call(self, work: Callable[[Item], Result], index: int, item: Item) -> tuple[int, Result | InputError]:
        return _call(work, index, item)


class RayEngine:
    """Runs on the cluster that this process is connected to."""

    def __init__(self) -> None:
        self._actors: list[Any] = []
        context = ray.data.DataContext.get_current()
        context.enable_progress_bars = context.print_on_execution_start = False
        logging.getLogger("ray.data").setLevel(logging.ERROR)

    @property
    def workers(self) -> int:
        return self._gpus or self._cpus

    def map(
        self, work: Callable[[Item], Result], items: Sequence[Item], placement: Placement
    ) -> Iterator[tuple[int, Result]]:
        if placement != "actors":
            self.release()  # idle actors would hold the CPUs that this stage needs
        run = {"shards": self._on_ray_data, "actors": self._on_actors, "tasks": self._on_tasks}[placement]
        for index, result in run(ray.put(work), items):
            if isinstance(result, InputError):
                raise result
            yield index, result

    def train(self, work: Callable[[Team], None], workers: int, folder: UPath, note: Callable[[str], None]) -> bytes:
        from ray_jobs.train import train  # Ray Train takes seconds to import

        self.release()
        return train(work, workers, folder, note)

    def release(self) -> None:
        while self._actors:
            ray.kill(self._actors.pop())

    @property
    def _cpus(self) -> int:
        return max(int(ray.cluster_resources().get("CPU", 0)), 1)

    @property
    def _gpus(self) -> int:
        return int(ray.cluster_resources().get("GPU", 0))

    def _on_ray_data(self, work: "ray.ObjectRef[Any]", shards: Sequence[Any]) -> Iterator[tuple[int, Any]]:
        rows = [{"shard": pickle.dumps(numbered)} for numbered in enumerate(shards)]
        pool_size = min(self.workers, len(rows))
        results = ray.data.from_items(rows, override_num_blocks=len(rows)).map_batches(
            _ShardWorker,  # type: ignore[arg-type]
            fn_constructor_args=([work],),
            batch_size=None,
            compute=ray.data.ActorPoolStrategy(min_size=1, max_size=pool_size, initial_size=pool_size),
            num_cpus=1,
            num_gpus=1 if self._gpus else 0,
        )
        for batch in results.iter_batches(batch_size=None, prefetch_batches=0):
            yield from map(pickle.loads, batch["result"])

    def _on_actors(self, work: "ray.ObjectRef[Any]", units: Sequence[Any]) -> Iterator[tuple[int, Any]]:
        """The pool outlives the call, since an actor takes seconds to import torch."""
        size = min(len(units), self._cpus, self._gpus * _UNITS_A_GPU or self._cpus)
        # A finite number of retries runs out before Ray declares a lost node dead.
        worker = ray.remote(
            num_cpus=1, num_gpus=1 / _UNITS_A_GPU if self._gpus else 0, max_restarts=3, max_task_retries=-1
        )(_UnitWorker)
        self._actors += [worker.remote() for _ in range(size - len(self._actors))]
        return ActorPool(self._actors).map_unordered(
            lambda actor, numbered: actor.call.remote(work, *numbered), list(enumerate(units))
        )

    def _on_tasks(self, work: "ray.ObjectRef[Any]", units: Sequence[Any]) -> Iterator[tuple[int, Any]]:
        task = ray.remote(num_cpus=1)(_call)
        return ray.util.as_completed([task.remote(work, index, unit) for index, unit in enumerate(units)])
