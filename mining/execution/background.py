"""Threads that decode and write while the calling thread computes."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

from joblib import cpu_count

REQUESTS_AT_ONCE = 32  # to an object store, from one process
_MOST_WAITING_BYTES = 64 * 2**20

_writes: ContextVar[deque[tuple[Future[None], int]] | None] = ContextVar("writes", default=None)


@cache
def helper_threads() -> ThreadPoolExecutor:
    """One pool a process. What runs there has no device, and must not wait for the pool."""
    return ThreadPoolExecutor(max(cpu_count(), REQUESTS_AT_ONCE))


def write_behind(write: Callable[[], None], size: int) -> None:
    """Within `writing_behind`, start a write of `size` bytes and return. Elsewhere, just write."""
    if (writes := _writes.get()) is None:
        return write()
    while writes and (writes[0][0].done() or sum(waiting for _, waiting in writes) + size > _MOST_WAITING_BYTES):
        writes.popleft()[0].result()
    writes.append((helper_threads().submit(write), size))


@contextmanager
def writing_behind() -> Iterator[None]:
    """At the end this thread's writes are complete, and one that failed has raised."""
    token = _writes.set(writes := deque[tuple[Future[None], int]]())
    try:
        yield
    finally:
        _writes.reset(token)
        wait([future for future, _ in writes])
    for future, _ in writes:
        future.result()
