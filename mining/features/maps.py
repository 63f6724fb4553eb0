"""What a backbone makes of images."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np


@dataclass(frozen=True)
class Features:
    """A batch of images in float16. Cell (row, column) covers that share of the whole, uncropped image."""

    maps: np.ndarray  # [images, rows, columns, channels]
    pooled: np.ndarray  # [images, channels]: the class token, or the map's mean

    def __len__(self) -> int:
        return len(self.maps)

    def __getitem__(self, images: slice | np.ndarray | list[int]) -> "Features":
        return Features(self.maps[images], self.pooled[images])

    @staticmethod
    def concatenate(batches: Sequence["Features"]) -> "Features":
        return Features(np.concatenate([b.maps for b in batches]), np.concatenate([b.pooled for b in batches]))


class Extractor(Protocol):
    """Safe to call from several threads at once."""

    batch_size: int

    def __call__(self, pixels: np.ndarray) -> Features:
        """Embed uint8 RGB squares, [images, side, side, 3]."""
