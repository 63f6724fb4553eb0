"""What a backbone makes of images: a grid of tokens for each, in batches of one shape."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
import torch

from mining.execution.batching import chunks
from mining.features.device import best_device

Arrays = dict[str, np.ndarray]
Derived = TypeVar("Derived")
Images = slice | np.ndarray | list[int]

TOKENS_A_BATCH = 2**14  # bounds the memory of what is computed from a batch, such as response maps


def ungrouped_arrays(groups: Sequence[Arrays]) -> Arrays:
    """As one flat file can hold them."""
    return {f"{number}/{name}": array for number, group in enumerate(groups) for name, array in group.items()}


def grouped_arrays(arrays: Arrays) -> list[Arrays]:
    groups: dict[int, Arrays] = defaultdict(dict)
    for key, array in arrays.items():
        number, name = key.split("/")
        groups[int(number)][name] = array
    return [groups[number] for number in sorted(groups)]


@dataclass(frozen=True)
class Features:
    """Images whose grids have one shape. Cell (row, column) covers that share of the image's view."""

    maps: np.ndarray  # [images, rows, columns, channels], in float16 unless that cannot hold them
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

    @property
    def shape(self) -> tuple[int, int]:
        """Rows and columns."""
        return self.maps.shape[1], self.maps.shape[2]

    @property
    def cells(self) -> int:
        return self.shape[0] * self.shape[1]

    def derived(self, derive: Callable[[np.ndarray, Arrays], Derived], shared: Arrays) -> Derived:
        """`derive(maps, shared)`, which has a row an image. It is computed once a device: do not change it.

        Images that were taken from a batch take their rows from that batch's result.
        """
        if self._taken_from is not None:
            whole, images = self._taken_from
            return whole.derived(derive, shared)[images]  # type: ignore[index]
        with self._deriving:
            if (key := (derive, id(shared), best_device())) not in self._derived:
                self._derived[key] = derive(self.maps, shared), shared  # held, so that nothing else gets its id
        return self._derived[key][0]


@dataclass(frozen=True)
class FeatureSet:
    """Images of any shapes, in order. Taking some of them copies nothing, and shares what is derived from them."""

    batches: Sequence[Features]
    batch_of: np.ndarray  # for each image, its batch
    row_of: np.ndarray  # and its row there

    @staticmethod
    def of(grids: Sequence[np.ndarray] | np.ndarray, pooled: Sequence[np.ndarray] | np.ndarray) -> "FeatureSet":
        """From each image's [rows, columns, channels] and [channels]."""
        by_shape = defaultdict(list)
        for image, grid in enumerate(grids):
            by_shape[grid.shape].append(image)
        batches: list[Features] = []
        batch_of, row_of = np.zeros((2, len(grids)), np.intp)
        for alike in by_shape.values():
            rows, columns = grids[alike[0]].shape[:2]
            for images in chunks(alike, max(TOKENS_A_BATCH // (rows * columns), 1)):
                batch_of[images], row_of[images] = len(batches), np.arange(len(images))
                batches.append(Features(np.stack([grids[i] for i in images]), np.stack([pooled[i] for i in images])))
        return FeatureSet(batches, batch_of, row_of)

    def __len__(self) -> int:
        return len(self.batch_of)

    def __getitem__(self, images: Images) -> "FeatureSet":
        return FeatureSet(self.batches, self.batch_of[images], self.row_of[images])

    @property
    def grids(self) -> list[np.ndarray]:
        """Each image's [rows, columns, channels]."""
        return [self.batches[batch].maps[row] for batch, row in zip(self.batch_of, self.row_of, strict=True)]

    @property
    def pooled(self) -> np.ndarray:
        """[images, channels]"""
        return self.collect(lambda batch: [batch.pooled])[0]

    def tokens(self) -> np.ndarray:
        """[tokens, channels]: the cells of all images, one image after another."""
        return np.concatenate([grid.reshape(-1, grid.shape[-1]) for grid in self.grids])

    def by_shape(self) -> Iterator[tuple[np.ndarray, Features]]:
        """Batches of one shape, each with the indices of its images."""
        for images, batch, rows in self._groups():
            yield images, batch if np.array_equal(rows, np.arange(len(batch))) else batch[rows]

    def collect(self, work: Callable[[Features], Sequence[Any]]) -> list[Any]:
        """Call `work` on each batch. It gives arrays or tensors with a row an image, which are joined in order."""
        indices, results = zip(*self._results(work), strict=True)
        order = np.argsort(np.concatenate(indices))
        return [_joined(parts)[order] for parts in zip(*results, strict=True)]

    def each(self, work: Callable[[Features], Any]) -> list[Any]:
        """Each image's row of what `work` gives for its batch. Unlike in `collect`, the rows may differ in shape."""
        found: dict[int, Any] = {}
        for images, batch, rows in self._groups():
            if _is_most_of(batch, rows):
                result = work(batch)
                found.update((image, result[row]) for image, row in zip(images.tolist(), rows.tolist(), strict=True))
            else:
                found.update(zip(images.tolist(), work(batch[rows]), strict=True))
        return [found[image] for image in range(len(self))]

    def without_derived(self) -> "FeatureSet":
        """The same images. What is derived from them is freed with the returned set."""
        return FeatureSet([Features(batch.maps, batch.pooled) for batch in self.batches], self.batch_of, self.row_of)

    def _results(self, work: Callable[[Features], Sequence[Any]]) -> Iterator[tuple[np.ndarray, Sequence[Any]]]:
        for images, batch, rows in self._groups():
            yield images, [part[rows] for part in work(batch)] if _is_most_of(batch, rows) else work(batch[rows])

    def _groups(self) -> Iterator[tuple[np.ndarray, Features, np.ndarray]]:
        for number in np.unique(self.batch_of).tolist():
            images = np.flatnonzero(self.batch_of == number)
            yield images, self.batches[number], self.row_of[images]


def _joined(parts: Any) -> Any:
    return torch.cat(parts) if torch.is_tensor(parts[0]) else np.concatenate(parts)


def _is_most_of(batch: Features, rows: np.ndarray) -> bool:
    """Then working on the whole batch costs less than copying those rows out of it."""
    return len(rows) > 0.75 * len(batch)


class Layout(NamedTuple):
    """How a backbone's grids follow from the pixels."""

    stride: float  # pixels from one cell to the next
    channels: int
    cell: int | None  # the same in whole pixels, if pictures of any shape give a map; None if only squares do


class Extractor(Protocol):
    """Safe to call from several threads at once."""

    batch_pixels: int  # a batch is full at this many
    layout: Layout

    def __call__(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The maps and the pooled vectors of uint8 RGB pixels, [images, height, width, 3]."""
