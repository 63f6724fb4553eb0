"""Whether a pattern's evidence is in its box.

A transformer's tokens of empty sky know which bird is in the picture. Cut out and embedded alone, they do not.
Real background, such as water or a watermark, passes.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mining.boxes import centres
from mining.features.embedder import View
from mining.miners.base import Arrays, Miner, Task, take
from mining.selection.evidence import Evidence

LEAST_LOCALITY = 0.4
_CROPS_A_ROUND = 2
_CLEAR_MARGIN = 0.2  # a first round this far from the bar needs no second
_REFERENCE_IMAGES = 24
_PADDING = 1.1
_SMALLEST_WINDOW = 0.28
_CROP_SIDE = 7 / 16  # of the backbone's image size, so that a crop costs a fifth of an image
_SMALLEST_CROP_SIDE = 64


class LocalityCheck:
    def __init__(self, miner: Miner[Any], task: Task, detectors: Arrays) -> None:
        self._miner, self._task, self._detectors = miner, task, detectors
        reference = task.reference.features[:: max(len(task.reference) // _REFERENCE_IMAGES, 1)]
        self._usual = np.median(miner.likeness(task.shared, detectors, reference), axis=0)
        image_size = task.own.embedder.backbone.settings.image_size
        self._side = max(round(_CROP_SIDE * image_size), min(_SMALLEST_CROP_SIDE, image_size))

    def __call__(self, evidence: Evidence, patterns: np.ndarray) -> np.ndarray:
        """The share of each pattern's lead over the reference that is left when its best boxes are seen alone."""
        found = self._round(evidence, patterns, 0)
        if (unclear := abs(found - LEAST_LOCALITY) < _CLEAR_MARGIN).any():
            found[unclear] = (found[unclear] + self._round(evidence, patterns[unclear], _CROPS_A_ROUND)) / 2
        return found.round(3)

    def _round(self, evidence: Evidence, patterns: np.ndarray, first_rank: int) -> np.ndarray:
        ranks = first_rank + np.arange(_CROPS_A_ROUND)
        images = np.concatenate([evidence.occurrences(pattern)[0].take(ranks, mode="wrap") for pattern in patterns])
        boxes = evidence.boxes[images, patterns.repeat(_CROPS_A_ROUND)]
        own, detectors = self._task.own, take(self._detectors, patterns)
        leads = []
        for features in own.features[images], own.views(images.tolist(), _windows(boxes, self._side)):
            scores = self._miner.likeness(self._task.shared, detectors, features)
            scores = scores.reshape(len(patterns), _CROPS_A_ROUND, -1).mean(axis=1).diagonal()
            leads.append(scores - self._usual[patterns])
        return np.where(leads[0] > 0, leads[1] / np.maximum(leads[0], 1e-9), 0).astype(float)


def _windows(boxes: np.ndarray, side: int) -> Sequence[View]:
    size = np.clip(_PADDING * (boxes[:, 2:] - boxes[:, :2]), _SMALLEST_WINDOW, 1)
    start = np.clip(centres(boxes) - size / 2, 0, 1 - size)
    # Rounded, so that another seed or method may find the same crop in the cache.
    corners = np.round(np.hstack([start, start + size]) * 32) / 32
    return [View(left, top, right, bottom, side) for left, top, right, bottom in corners.tolist()]
