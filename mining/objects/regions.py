"""From one category's map to its regions, and from those to scored boxes."""

from collections.abc import Sequence

import cv2
import numpy as np
from scipy import ndimage

from mining.geometry.trimming import trimmed_boxes

_LEVEL = 0.5  # of the map's peak
_STEPS_A_CELL = 4
_STRAY_SHARE = 0.01  # of a region may lie beyond each edge of its box
_DOUBTFUL_CELLS = 4  # a region of this size has half the score


def regions(heat: np.ndarray) -> list[np.ndarray]:
    """The flat indices of each connected group of high cells in [rows, columns]."""
    numbers, count = ndimage.label(heat > _LEVEL * heat.max())
    return [np.flatnonzero(numbers == number) for number in range(1, count + 1)]


def region_boxes(heat: np.ndarray, found: Sequence[np.ndarray]) -> np.ndarray:
    """[regions, 4], as shares of the map. Edges fall within cells, where the interpolated map crosses the level."""
    numbers = np.zeros(heat.shape, np.intp)
    for number, cells in enumerate(found, 1):
        numbers.flat[cells] = number
    nearest = np.where(numbers, numbers, ndimage.grey_dilation(numbers, 3))
    fine = cv2.resize(heat, None, fx=_STEPS_A_CELL, fy=_STEPS_A_CELL)
    owners = np.kron(nearest, np.ones((_STEPS_A_CELL,) * 2, np.intp))
    masks = owners == np.arange(1, len(found) + 1)[:, None, None]
    # Interpolation lowers a lone cell, which must keep a box.
    levels = np.minimum(_LEVEL * heat.max(), 0.9 * (masks * fine).max(axis=(1, 2), keepdims=True))
    return trimmed_boxes((masks & (fine > levels)).astype(np.float32), _STRAY_SHARE)


def region_scores(heat: np.ndarray, found: Sequence[np.ndarray]) -> np.ndarray:
    """Each region's peak, lowered if it is small, or much smaller than the largest: fragments are both."""
    sizes = np.array(list(map(len, found)))
    peaks = np.array([heat.flat[cells].max() for cells in found])
    return peaks * sizes / (sizes + _DOUBTFUL_CELLS) * (sizes / sizes.max()) ** 0.3
