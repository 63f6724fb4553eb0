"""From a response map to the box of the region around its peak."""

import numpy as np
from scipy import ndimage

HALF_HEIGHT = 0.5
_INSET_LEVEL = 0.75
_INSET = 0.25  # of a cell
_SMALLEST_INSET_BOX = 1.5  # cells
_WITHIN_EACH_MAP = np.pad(ndimage.generate_binary_structure(2, 1)[None], ((1, 1), (0, 0), (0, 0)))


def peak_boxes(maps: np.ndarray, levels: np.ndarray | float = HALF_HEIGHT) -> np.ndarray:
    """For each of [maps, rows, columns], the box of the connected cells around its peak, as shares of the map.

    A cell belongs if it is its map's level of the way from the map's median to its peak. Edges fall between cells,
    where the response crosses that height. From the level 0.75 up they are drawn in: a sharp mark fills any cell
    that it touches, so its true edge lies within the outermost cells.
    """
    count, rows, columns = maps.shape
    if count == 0:
        return np.zeros((0, 4), np.float32)
    flat = maps.reshape(count, -1)
    peaks, floors = flat.max(axis=1), np.median(flat, axis=1)
    heights = maps - np.minimum(floors + levels * (peaks - floors), peaks)[:, None, None]
    labels, _ = ndimage.label(heights >= 0, _WITHIN_EACH_MAP)
    region = labels == labels.reshape(count, -1)[np.arange(count), flat.argmax(axis=1)][:, None, None]
    left, right = _crossings(heights, region)
    top, bottom = _crossings(heights.transpose(0, 2, 1), region.transpose(0, 2, 1))
    starts, ends = np.column_stack([left, top]), np.column_stack([right, bottom])
    inset = np.clip((ends - starts - _SMALLEST_INSET_BOX) / 2, 0, _INSET) * (
        np.reshape(levels, (-1, 1)) >= _INSET_LEVEL
    )
    return (np.hstack([starts + inset, ends - inset]) / (2 * [columns, rows])).astype(np.float32)


def _crossings(heights: np.ndarray, region: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    columns = region.shape[2]
    return _first_crossing(heights, region), columns - _first_crossing(heights[..., ::-1], region[..., ::-1])


def _first_crossing(heights: np.ndarray, region: np.ndarray) -> np.ndarray:
    maps = np.arange(len(region))
    column = region.any(axis=1).argmax(axis=1)
    edge = np.where(region[maps, :, column], heights[maps, :, column], -np.inf)
    inside = edge.max(axis=1)
    outside = heights[maps, edge.argmax(axis=1), column - 1]
    # At least a quarter of a cell, so that a lone peak keeps a box that can be seen.
    reach = np.clip(inside / np.maximum(inside - outside, 1e-12), 0.25, 1)
    return np.where(column == 0, 0, column + 0.5 - reach)
