"""How a job says where it is. `mining.progress` has the display for a terminal."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Progress:
    """Shows nothing: the default of the Python API."""

    @contextmanager
    def stage(self, title: str, total: int, unit: str) -> Iterator[Callable[[int], None]]:
        yield lambda count: None

    def note(self, text: str) -> None:
        pass
