"""Shards of images on Ray Data. A row names a shard's files; no pixels go through the object store."""

import logging
import pickle
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

import numpy as np
import ray.data

from mining.engine import WorkersLost
from ray_jobs.calls import ATTEMPTS, Outcome, SharedWork, is_loss
from ray_jobs.resources import POLL_SECONDS, Request


def map_shards(work: SharedWork, shards: Sequence[Any], request: Request) -> Iterator[Outcome]:
    """Ray Data stops at a lost actor, so the shards that are left start again on what is left of the cluster."""
    left, failures = dict(enumerate(shards)), 0
    while left:
        try:
            for index, result in _outcomes(_dataset(work, left, request), request):
                if left.pop(index, None) is not None:
                    failures = 0
                    yield index, result
        except ray.exceptions.RayError as error:
            if not is_loss(error):
                raise
            failures += 1
            if failures == ATTEMPTS:
                raise WorkersLost(list(left)) from error


class _OnGpu:
    def __call__(self, batch: dict[str, np.ndarray], work: SharedWork) -> dict[str, list[bytes]]:
        return _process(batch, work)


def _process(batch: dict[str, np.ndarray], work: SharedWork) -> dict[str, list[bytes]]:
    return {"outcome": [pickle.dumps(work(*pickle.loads(shard))) for shard in batch["shard"]]}


def _dataset(work: SharedWork, shards: Mapping[int, Any], request: Request) -> ray.data.Dataset:
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    rows = [{"shard": pickle.dumps(numbered)} for numbered in shards.items()]
    dataset = ray.data.from_items(rows, override_num_blocks=len(rows))
    dataset.context.enable_progress_bars = dataset.context.print_on_execution_start = False
    options = {"batch_size": None, "fn_args": [work], **request.options}
    if not request.gpus:
        # Tasks run in processes that earlier stages left warm, with torch imported and the backbone loaded.
        return dataset.map_batches(_process, max_retries=1, **options)
    size = min(max(request.room(), 1), len(rows))
    pool = ray.data.ActorPoolStrategy(min_size=1, initial_size=size, max_size=len(rows))
    return dataset.map_batches(_OnGpu, compute=pool, max_restarts=0, max_task_retries=0, **options)


def _outcomes(dataset: ray.data.Dataset, request: Request) -> Iterator[Outcome]:
    """Read in a thread, so that this one can notice that no node is left to do the work."""
    arrivals: SimpleQueue[bytes | Exception | None] = SimpleQueue()
    abandoned = threading.Event()

    def read() -> None:
        try:
            for batch in dataset.iter_batches(batch_size=None, prefetch_batches=0):
                if abandoned.is_set():
                    return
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

    threading.Thread(target=read, daemon=True).start()
    try:
        for arrived in iter(arrival, None):
            if isinstance(arrived, Exception):
                raise arrived
            yield pickle.loads(arrived)
    finally:
        abandoned.set()
