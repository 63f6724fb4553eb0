"""Shards of images on Ray Data. A row names a shard's files; no pixels go through the object store."""

import logging
import pickle
import threading
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, suppress
from itertools import takewhile
from queue import Empty, SimpleQueue
from typing import Any

import numpy as np
import ray.data

from mining.errors import InputError
from mining.execution.engine import WorkersLost
from ray_jobs.calls import ATTEMPTS, Outcome, SharedWork
from ray_jobs.resources import POLL_SECONDS, Request

_SECONDS_TO_CANCEL = 5
_SHARDS_A_CORE = 8  # also how far an autoscaler can grow the cluster within a stage


def map_shards(tally: Any, work: SharedWork, shards: Sequence[Any], request: Request) -> Iterator[Outcome]:
    left = set(range(len(shards)))
    with closing(_outcomes(_dataset(work, tally, shards, request), request)) as outcomes:
        for index, result in outcomes:
            if index in left:
                left.remove(index)
                yield index, result


class _OnGpu:
    def __call__(self, batch: dict[str, np.ndarray], work: SharedWork, tally: Any) -> dict[str, list[bytes]]:
        return _process(batch, work, tally)


def _process(batch: dict[str, np.ndarray], work: SharedWork, tally: Any) -> dict[str, list[bytes]]:
    [(index, shard)] = map(pickle.loads, batch["shard"])
    attempt = tally.begin.remote(work.name, index).future().result()  # `ray.get` would lend this core to the next shard
    if attempt > ATTEMPTS:
        return {"outcome": [pickle.dumps((index, InputError(f"A shard of images cannot finish. {WorkersLost([])}")))]}
    return {"outcome": [pickle.dumps(work(index, shard))]}


def _dataset(work: SharedWork, tally: Any, shards: Sequence[Any], request: Request) -> ray.data.Dataset:
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    rows = [{"shard": pickle.dumps(numbered)} for numbered in enumerate(shards)]
    dataset = ray.data.from_items(rows, override_num_blocks=len(rows))
    dataset.context.enable_progress_bars = dataset.context.print_on_execution_start = False
    dataset.context.execution_no_progress_timeout_s = -1  # other jobs may hold the cluster for hours
    options, room = {"batch_size": 1, "fn_args": [work, tally], **request.options}, max(request.room(), 1)
    if request.gpus:
        pool = ray.data.ActorPoolStrategy(min_size=1, initial_size=min(room, len(rows)), max_size=len(rows))
        return dataset.map_batches(_OnGpu, compute=pool, **options)  # type: ignore[arg-type]
    # Tasks run in processes that earlier stages left warm, with torch imported and the backbone loaded.
    # They are submitted ahead: left to itself, Ray Data waits until it has seen a core idle, up to 0.2 s later.
    dataset.context.op_resource_reservation_enabled = False
    ahead = ray.data.TaskPoolStrategy(size=min(_SHARDS_A_CORE * room, len(rows)))
    return dataset.map_batches(_process, compute=ahead, **options)  # type: ignore[arg-type]


def _outcomes(dataset: ray.data.Dataset, request: Request) -> Generator[Outcome, None, None]:
    """Read in a thread, so that this one can notice that no node is left to do the work."""
    arrivals: SimpleQueue[bytes | Exception | None] = SimpleQueue()
    abandoned = threading.Event()

    def read() -> None:
        try:
            batches: Any = iter(dataset.iter_batches(batch_size=None, prefetch_batches=0))
            with closing(batches):  # which cancels the shards that are left
                for batch in takewhile(lambda _: not abandoned.is_set(), batches):
                    for outcome in batch["outcome"]:
                        arrivals.put(outcome)
            arrivals.put(None)
        except Exception as error:
            arrivals.put(error)

    def arrival() -> bytes | Exception | None:
        while True:
            with suppress(Empty):
                return arrivals.get(timeout=POLL_SECONDS)
            request.await_room()

    (reader := threading.Thread(target=read, daemon=True)).start()
    try:
        for arrived in iter(arrival, None):
            if isinstance(arrived, Exception):
                raise arrived
            yield pickle.loads(arrived)
    finally:
        abandoned.set()
        reader.join(_SECONDS_TO_CANCEL)
