"""Taking a long list in batches."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Any, TypeVar

from joblib import cpu_count

Item = TypeVar("Item")
Result = TypeVar("Result")
Rows = TypeVar("Rows", bound=Any)  # a list, a range, an array, a table or features

BATCH = 16  # images that meet the detectors together; fixed, so that rounding is the same on every engine
_ITEMS_AT_ONCE = 1024


def chunks(rows: Rows, size: int) -> list[Rows]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def in_threads(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Results in order. Pillow decodes and encodes without the interpreter's lock."""
    remaining = iter(items)
    with ThreadPoolExecutor(cpu_count()) as pool:
        while batch := list(islice(remaining, _ITEMS_AT_ONCE)):
            yield from pool.map(work, batch)
