"""What a process keeps of the containers that it has read."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

Value = TypeVar("Value")


class MemoryCache:
    """Drops the least recently used values above a total size. Threads that miss the same key load it only once."""

    def __init__(self, budget: int) -> None:
        self._budget, self._used = budget, 0
        self._values: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self._loading: dict[Hashable, threading.Lock] = {}
        self._lock = threading.Lock()

    def __contains__(self, key: Hashable) -> bool:
        return key in self._values or key in self._loading

    def peek(self, key: Hashable) -> Any:
        return self._values.get(key, (None,))[0]

    def get(self, key: Hashable, load: Callable[[], Value], size_of: Callable[[Value], int]) -> Value:
        while True:
            with self._lock:
                if key in self._values:
                    self._values.move_to_end(key)
                    return self._values[key][0]
                if (turn := self._loading.get(key)) is None:
                    turn = self._loading[key] = threading.Lock()
                    turn.acquire()
                    break
            with turn:  # Wait for the thread that loads it.
                pass
        try:
            value = load()
            self.put(key, value, size_of(value))
            return value
        finally:
            with self._lock:
                del self._loading[key]
            turn.release()

    def put(self, key: Hashable, value: object, size: int) -> None:
        with self._lock:
            self._used += size - self._values.pop(key, (None, 0))[1]
            self._values[key] = value, size
            while self._used > self._budget and len(self._values) > 1:
                self._used -= self._values.popitem(last=False)[1][1]

    def clear(self) -> None:
        with self._lock:
            self._values.clear()
            self._used = 0


BLOCKS = MemoryCache(256 * 2**20)  # downloaded or inflated parts of containers
INDEXES = MemoryCache(512 * 2**20)  # where each member lies
