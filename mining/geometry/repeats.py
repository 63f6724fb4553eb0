"""The one test of whether two patterns are the same: their boxes are in the same place in most images."""

import numpy as np

from mining.geometry.boxes import iou

_SAME_PLACE = 0.5  # IoU
MOST_IMAGES = 0.5  # as a share of a pattern's

# `_SAME_PLACE` for SQL, where the boxes are the rows `a` and `b`.
SHARED_AREA_SQL = """
    greatest(least(a.x + a.width, b.x + b.width) - greatest(a.x, b.x), 0)
    * greatest(least(a.y + a.height, b.y + b.height) - greatest(a.y, b.y), 0)
"""
SAME_PLACE_SQL = f"{1 + 1 / _SAME_PLACE:g} * {SHARED_AREA_SQL} > a.width * a.height + b.width * b.height"


def is_repeat(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """For each other pattern, whether it is in the same place in most of one pattern's images.

    `boxes` is [images, 4], and `others` is [images, patterns, 4] with an empty box where one does not occur.
    """
    return (iou(boxes[:, None], others) > _SAME_PLACE).mean(axis=0) > MOST_IMAGES
