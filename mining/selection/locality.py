"""Whether a pattern's evidence is in its box.

A transformer's tokens of empty sky know which bird is in the picture. Cut out and embedded alone, they do not.
Crops score differently from whole images, so like is compared with like: crops from the category against crops from
the reference. Real background, such as water or a watermark, passes.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mining.boxes import area, centres, intersection, scaled
from mining.features.embedder import View
from mining.features.maps import Features
from mining.miners.base import Arrays, Miner, Task, take
from mining.selection.evidence import Evidence

_LEAST_LOCALITY = 0.35
_LEAST_IF_CRISP = 0.25  # what looks the same in every image loses more to the crop's zoom
_CLEAR_MARGIN = 0.2  # a first round this far from the bar needs no second
# Each round crops two of the best occurrences, and a reference image this share of the way down its scores.
_ROUNDS = ([0, 1], 0.3), ([2, 3], 0.5)
_RIVAL_QUANTILE = 0.75
_PADDING = 1.1
_HIDING_PADDING = 1.5
_SMALLEST_WINDOW = 0.28
_CROP_SIDE = 7 / 16  # of the backbone's image size, so that a crop costs a fifth of an image
_SMALLEST_CROP_SIDE = 64
_FEWEST_PIXELS = 100**2  # in a smaller original, a crop is a blur in which no part can be told
_IMAGES_FOR_SIZE = 9
_GRID = 32  # windows are rounded to it, so that another seed or method may find the same crop in the cache

Hidden = Mapping[int, Sequence[int]]  # for each pattern to check, the patterns whose boxes its crops must leave out


class LocalityCheck:
    def __init__(self, miner: Miner[Any], task: Task, detectors: Arrays, evidence: Evidence) -> None:
        self._miner, self._task, self._detectors, self._evidence = miner, task, detectors, evidence
        self.bars = np.where(evidence.is_crisp, _LEAST_IF_CRISP, _LEAST_LOCALITY)
        facts = task.own.embedder.facts(task.own.files[:_IMAGES_FOR_SIZE])
        self._can_judge = np.median([(each.width or 0) * (each.height or 0) for each in facts]) >= _FEWEST_PIXELS
        image_size = task.own.embedder.backbone.settings.image_size
        self._side = max(round(_CROP_SIDE * image_size), min(_SMALLEST_CROP_SIDE, image_size))

    def __call__(self, hidden: Hidden) -> dict[int, float | None]:
        """The share of each pattern's lead over the reference that is left when its best boxes are seen alone."""
        if not self._can_judge:
            return dict.fromkeys(hidden)
        patterns = np.array(list(hidden))
        found = self._round(patterns, hidden, *_ROUNDS[0])
        if (unclear := abs(found - self.bars[patterns]) < _CLEAR_MARGIN).any():
            found[unclear] = (found[unclear] + self._round(patterns[unclear], hidden, *_ROUNDS[1])) / 2
        return dict(zip(hidden, found.round(3).tolist(), strict=True))

    def _round(self, patterns: np.ndarray, hidden: Hidden, ranks: list[int], way_down: float) -> np.ndarray:
        evidence, task = self._evidence, self._task
        detectors, each = take(self._detectors | {"level": evidence.levels}, patterns), np.arange(len(patterns))
        images = np.stack([evidence.occurrences(pattern)[0].take(ranks, mode="wrap") for pattern in patterns], axis=1)
        windows = np.array(
            [[self._window(i, p, hidden[p]) for i, p in zip(row, patterns, strict=True)] for row in images]
        )
        visible = area(windows) > 0

        ranked = np.argsort(-evidence.reference_scores[:, patterns], axis=0, kind="stable")
        others = ranked[int(way_down * len(ranked))]
        other_features = task.reference.subset(others).features
        other_boxes = self._miner.detect(task.shared, detectors, other_features).boxes[each, each]
        # A grid pattern has no box where it is absent.
        other_boxes = np.where(area(other_boxes)[:, None] > 0, other_boxes, evidence.boxes[images[0], patterns])

        windows[~visible] = 0, 0, 1, 1
        corners = np.round(np.vstack([*windows, _padded(other_boxes)]) * _GRID) / _GRID
        files = [task.own.files[i] for i in images.flat] + [task.reference.files[i] for i in others]
        views = [View(left, top, right, bottom, self._side) for left, top, right, bottom in corners.tolist()]
        crops = task.own.embedder.features(files, views)
        whole = self._leads(detectors, Features.concatenate([task.own.features[images.ravel()], other_features]))
        whole, alone = whole.mean(axis=0), (self._leads(detectors, crops) * visible).mean(axis=0)
        return np.where(whole > 0, alone / np.maximum(whole, 1e-9), 0)

    def _leads(self, detectors: Arrays, features: Features) -> np.ndarray:
        """`features` are rows of one image a pattern. Gives each row's lead over the last, which is the reference.

        A pattern's own reference crop may show what speaks against the category, and even a blank would lead that.
        So it must also lead most of those of the other patterns.
        """
        scores = self._miner.likeness(self._task.shared, detectors, features).astype(float)
        scores = scores.reshape(-1, scores.shape[1], scores.shape[1])
        rows = scores.diagonal(axis1=1, axis2=2)
        return rows[:-1] - np.maximum(rows[-1], np.quantile(scores[-1], _RIVAL_QUANTILE, axis=0))

    def _window(self, image: int, pattern: int, hidden: Sequence[int]) -> np.ndarray:
        boxes = self._evidence.boxes[image]
        window = _padded(boxes[pattern])
        for other in hidden:
            if self._evidence.occurs[image, other]:
                window = _without(window, scaled(boxes[other], _HIDING_PADDING), centres(boxes[pattern]))
        return window


def _padded(boxes: np.ndarray) -> np.ndarray:
    size = np.clip(_PADDING * (boxes[..., 2:] - boxes[..., :2]), _SMALLEST_WINDOW, 1)
    start = np.clip(centres(boxes) - size / 2, 0, 1 - size)
    return np.concatenate([start, start + size], axis=-1)


def _without(window: np.ndarray, box: np.ndarray, point: np.ndarray) -> np.ndarray:
    """The largest part of `window` to one side of `box` that holds `point`; empty if the point is in the box."""
    if not intersection(window, box):
        return window
    sides = np.where(np.eye(4, dtype=bool), np.roll(box, 2), window)
    holds = ((sides[:, :2] <= point) & (point <= sides[:, 2:])).all(axis=1)
    return sides[(area(sides) * holds).argmax()] * holds.any()
