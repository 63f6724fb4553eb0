"""What a backbone makes of images."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

import numpy as np

Arrays = dict[str, np.ndarray]
Derived = TypeVar("Derived")
Images = slice | np.ndarray | list[int]


@dataclass(frozen=True)
class Features:
    """A batch of images in float16. Cell (row, column) covers that share of the whole, uncropped image."""

    maps: np.ndarray  # [images, rows, columns, channels]
    pooled: np.ndarray  # [images, channels]: the class token, or the map's mean
    _taken_from: tuple["Features", Images] | None = field(default=None, repr=False, compare=False)
    _derived: dict[object, Any] = field(default_factory=dict, init=False, repr=False, compare=False)
    _deriving: Any = field(default_factory=threading.RLock, init=False, repr=False, compare=False)

    def __len__(self) -> int:
        return len(self.maps)

    def __getitem__(self, images: Images) -> "Features":
        return Features(self.maps[images], self.pooled[images], (self, images))

    def __reduce__(self) -> tuple[Any, ...]:
        return Features, (self.maps, self.pooled)

    def derived(self, derive: Callable[[np.ndarray, Arrays], Derived], shared: Arrays) -> Derived:
        """`derive(maps, shared)`, which has a row an image. It is computed once, so do not change it in place.

        Images that were taken from a batch take their rows from that batch's result.
        """
        if self._taken_from is not None:
            whole, images = self._taken_from
            return whole.derived(derive, shared)[images]  # type: ignore[index]
        with self._deriving:
            if (key := (derive, id(shared))) not in self._derived:
                self._derived[key] = derive(self.maps, shared), shared  # held, so that nothing else gets its id
        return self._derived[key][0]

    @staticmethod
    def concatenate(batches: Sequence["Features"]) -> "Features":
        return Features(np.concatenate([b.maps for b in batches]), np.concatenate([b.pooled for b in batches]))


class Extractor(Protocol):
    """Safe to call from several threads at once."""

    batch_size: int

    def __call__(self, pixels: np.ndarray) -> Features:
        """Embed uint8 RGB squares, [images, side, side, 3]."""
