"""Sharing one job among threads. The compiled loops release the GIL, so plain threads use every core."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import TypeVar

import numba
import numpy as np

from mining.errors import InputError

Result = TypeVar("Result")

SMALLEST_BATCH = 200_000  # In look-ups. Less is not worth handing to a thread.
BATCHES_PER_THREAD = 4  # Costs are estimates, and spare batches even them out.


def thread_count(threads: int | None) -> int:
    """The number asked for, or every core that this process may use."""
    if threads is not None and threads < 1:
        raise InputError(f"The number of threads must be at least 1, not {threads}.")
    return threads or numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]


def even_ranges(costs: np.ndarray, parts: int) -> list[tuple[int, int]]:
    """At most `parts` consecutive ranges of about equal cost."""
    if parts <= 1:
        return [(0, len(costs))]
    totals = np.cumsum(costs)
    cuts = np.searchsorted(totals, np.arange(1, parts) * (totals[-1] / parts), side="right")
    return list(pairwise(sorted({0, *cuts.tolist(), len(costs)})))


def in_batches(job: Callable[[int, int], Result], costs: np.ndarray, threads: int) -> list[Result]:
    """The results, in order, of `job(start, stop)` over ranges that cover all items."""
    parts = 1 if threads == 1 else min(threads * BATCHES_PER_THREAD, int(costs.sum()) // SMALLEST_BATCH)
    ranges = even_ranges(costs, parts)
    if len(ranges) == 1:
        return [job(*ranges[0])]
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(lambda bounds: job(*bounds), ranges))
