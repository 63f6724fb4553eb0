"""What the training loop needs from the place where it runs."""

from collections.abc import Callable, Generator, Iterable, Sequence
from typing import Any, TypeVar

Value = TypeVar("Value")


class Team:
    """The workers that share each batch. This one is a single process; an engine may lend a larger one."""

    rank = 0
    size = 1
    saved = b""

    def __init__(self, note: Callable[[str], None]) -> None:
        self.note = note

    def feed(self, load: Callable[[int], Iterable[Value]], epochs: Sequence[int]) -> Generator[Value, None, None]:
        """All that `load` gives for each of the epochs, in order. `load` must be picklable."""
        for epoch in epochs:
            yield from load(epoch)

    def gather(self, value: Value) -> list[Value]:
        """Every worker's value, by rank."""
        return [value]

    def synchronised(self, module: Any) -> Any:
        """The torch module, with gradients that are averaged over the workers."""
        return module

    def save(self, checkpoint: bytes | None) -> None:
        """Called by every worker after each epoch. The first one has the checkpoint."""
        self.saved = checkpoint or b""

    def restore(self) -> bytes | None:
        """The last checkpoint, if this worker replaces one that was lost."""
        return None
