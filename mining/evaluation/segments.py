"""From patterns, which are parts, to boxes of whole objects: segments of the image, ranked by the patterns in them."""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax
from sklearn.cluster import ward_tree
from sklearn.feature_extraction.image import grid_to_graph
from sklearn.preprocessing import normalize

from mining.geometry.boxes import iou
from mining.geometry.trimming import trimmed_boxes

_TEMPERATURE = 0.2
_FEWEST_CELLS = 3
_STRAY_SHARE = 0.02  # of a segment's cells may lie beyond each edge of its box
_HOT = 0.6  # of the way from a heat map's lowest value to its highest
_COVERAGE_WEIGHT = 0.35  # patterns fire on parts, so filling a segment says more than being contained in it


class Segments(NamedTuple):
    cells: np.ndarray  # [segments, places], 1 where a cell belongs
    boxes: np.ndarray
    separation: np.ndarray  # how clearly each stands apart from its surroundings


def segment(tokens: np.ndarray) -> Segments:
    """Every node of Ward's hierarchy of neighbouring cells, for unit tokens of [rows, columns, channels]."""
    shape, flat = tokens.shape[:2], tokens.reshape(-1, tokens.shape[2])
    smooth = normalize(softmax(flat @ flat.T / _TEMPERATURE, axis=1) @ flat)
    children, _, leaves, parents, costs = ward_tree(smooth, connectivity=grid_to_graph(*shape), return_distance=True)
    cells = np.eye(len(parents), leaves, dtype=np.float32)
    for node, pair in enumerate(children, leaves):
        cells[node] = cells[pair].sum(axis=0)
    costs = np.concatenate([np.zeros(leaves), costs]) + 1e-9
    separation = np.sqrt(costs[parents] * np.maximum(costs[parents] - costs, 0.05 * costs[parents]))
    kept = cells.sum(axis=1) >= min(_FEWEST_CELLS, leaves)
    return Segments(cells[kept], trimmed_boxes(cells[kept].reshape(-1, *shape), _STRAY_SHARE), separation[kept])


def pattern_support(segments: Segments, heat: np.ndarray, presence: np.ndarray) -> np.ndarray:
    """How well each segment fits the hot cells of some category, for [categories, places] of heat."""
    heat = (heat - heat.min(axis=1, keepdims=True)) / np.maximum(np.ptp(heat, axis=1, keepdims=True), 1e-9)
    hot = np.clip(0.5 + 3 * (heat - _HOT), 0, 1)
    sizes = (1 - _COVERAGE_WEIGHT) * segments.cells.sum(axis=1, keepdims=True) + _COVERAGE_WEIGHT * hot.sum(axis=1)
    return (segments.cells @ hot.T / sizes * presence).max(axis=1) ** 2


def best_boxes(boxes: np.ndarray, merits: np.ndarray, count: int) -> np.ndarray:
    """Soft non-maximum suppression. With fewer than `count` boxes, some come twice."""
    chosen = []
    for _ in range(count):
        chosen.append(boxes[merits.argmax()])
        merits = merits * (1 - iou(chosen[-1], boxes) ** 2)
    return np.stack(chosen)
