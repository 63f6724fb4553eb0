"""Timing a call or a command. It imports no library, so that it does not count in a benchmark of memory."""

import subprocess
import sys
import time
import timeit
from collections.abc import Callable
from functools import partial
from typing import Any


def seconds(work: Callable[[], object], tries: int = 1, clock: Callable[[], float] = time.perf_counter) -> float:
    """The best of the tries."""
    return min(timeit.repeat(work, "gc.enable()", clock, tries, number=1))


def timed(work: Callable[..., Any], *arguments: object) -> tuple[float, Any]:
    """One try, and its result."""
    results = []
    return seconds(lambda: results.append(work(*arguments))), results[0]


def cpu_seconds(work: Callable[..., object], *arguments: object) -> float:
    return seconds(partial(work, *arguments), clock=time.process_time)


def command(*words: object) -> Callable[[], object]:
    """`fieldmark WORDS`, ready to be timed."""
    line = [sys.executable, "-m", "ray_jobs", *map(str, words)]
    return partial(subprocess.run, line, check=True, capture_output=True)
