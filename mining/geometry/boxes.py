"""Box arithmetic. A box is (left, top, right, bottom) on the last axis."""

import numpy as np


def area(boxes: np.ndarray) -> np.ndarray:
    return np.maximum(boxes[..., 2:] - boxes[..., :2], 0).prod(axis=-1)


def centres(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def are_scattered(boxes: np.ndarray) -> bool:
    """Whether most of these boxes, which are shares of their images, do not keep to a third of the frame."""
    low, high = np.quantile(centres(boxes), [0.1, 0.9], axis=0)
    return bool((high - low).max() > 1 / 3)


def around(points: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Boxes of these widths and heights, as near to centred on the points as the unit square allows."""
    starts = np.clip(points - sizes / 2, 0, 1 - sizes)
    return np.concatenate([starts, starts + sizes], axis=-1)


def holds(boxes: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Whether each (x, y) lies in its box."""
    return np.all((boxes[..., :2] <= points) & (points <= boxes[..., 2:]), axis=-1)


def scaled(boxes: np.ndarray, factor: float) -> np.ndarray:
    """About their centres."""
    middles = np.tile(centres(boxes), 2)
    return middles + factor * (boxes - middles)


def intersection(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    corners = np.maximum(first[..., :2], second[..., :2]), np.minimum(first[..., 2:], second[..., 2:])
    return area(np.concatenate(corners, axis=-1))


def iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    shared = intersection(first, second)
    return shared / np.maximum(area(first) + area(second) - shared, 1e-12)
