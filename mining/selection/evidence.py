"""What the fit images show of each candidate."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mining.features.maps import FeatureSet
from mining.features.tokens import mean_token
from mining.geometry.boxes import area, centres
from mining.geometry.regions import CRISP, peak_boxes
from mining.miners.base import Arrays, Detections, Miner, Task, pattern_count, take
from mining.validation.thresholds import best_thresholds

_IMAGES_FOR_MAPS = 32
# Levels at which a box is cut, from a map's median to its peak.
_TIGHT, WIDE = 0.6, 0.35
_LEVEL_STEP = 0.1
_LEAST_LEFT = 0.5  # of a box, by the crisp cut; less means that it has broken a stamp of several cells into pieces
_WANTED_AREA = 0.2  # a little under the largest that counts as local, since unseen images vary
_STAMP_COSINE = 0.85  # printed marks are near 0.95, and the most regular natural parts near 0.8
_NEIGHBOURHOOD = 0.2  # of the image's side, each way from a peak


@dataclass(frozen=True)
class Evidence:
    scores: np.ndarray  # [own images, patterns]
    boxes: np.ndarray  # [own images, patterns, 4]
    thresholds: np.ndarray
    levels: np.ndarray
    f1: np.ndarray  # zero if no threshold makes the pattern stand out
    is_mark: np.ndarray  # whether a wide gap parts some of the category's images from all others
    sameness: np.ndarray  # how alike its occurrences look, as a cosine
    focus: np.ndarray  # 1 if the pattern responds in one place only, and 0 if as strongly somewhere else

    @cached_property
    def occurs(self) -> np.ndarray:
        return self.scores >= self.thresholds

    @cached_property
    def is_crisp(self) -> np.ndarray:
        """Marks, and stamps: what looks more alike across images than natural parts do."""
        return self.is_mark | (self.sameness >= _STAMP_COSINE)

    def occurrences(self, pattern: int) -> tuple[np.ndarray, np.ndarray]:
        """The images that have the pattern, best first, and its boxes in them."""
        images = np.argsort(-self.scores[:, pattern], kind="stable")[: self.occurs[:, pattern].sum()]
        return images, self.boxes[images, pattern]


def gather_evidence(miner: Miner[Any], task: Task, detectors: Arrays, unseen_scores: np.ndarray | None) -> Evidence:
    maps = _maps(miner, task, detectors)
    levels = _levels(maps, _TIGHT)
    own = _detect(miner, task, detectors | {"level": levels}, task.own.features)
    if unseen_scores is None:
        without_boxes = detectors | {"threshold": np.full(pattern_count(detectors), np.inf)}
        scores, reference = own.scores, _detect(miner, task, without_boxes, task.reference.features).scores
    else:
        scores, reference = np.split(unseen_scores.T, [len(task.own)])
    thresholds, f1, is_mark = best_thresholds(scores, reference, task.share)
    occurs = scores[:_IMAGES_FOR_MAPS] >= thresholds
    focus = (np.stack([peak_focus(each) for each in maps]) * occurs).sum(axis=0) / np.maximum(occurs.sum(axis=0), 1)
    sameness = _sameness(task.own.features, own.boxes, scores >= thresholds)
    evidence = Evidence(scores, own.boxes, thresholds, levels, f1, is_mark, sameness, focus)
    if evidence.is_crisp.any():
        before = np.maximum(area(evidence.boxes), 1e-12)
        recut(miner, task, detectors, evidence, np.flatnonzero(evidence.is_crisp), CRISP)
        left = np.ma.median(np.ma.array(area(evidence.boxes) / before, mask=~evidence.occurs), axis=0).filled(1)
        if (broken := (left < _LEAST_LEFT) & ~is_mark).any():
            recut(miner, task, detectors, evidence, np.flatnonzero(broken), _TIGHT)
    return evidence


def recut(
    miner: Miner[Any], task: Task, detectors: Arrays, evidence: Evidence, patterns: np.ndarray, level: float
) -> np.ndarray:
    """Cut these patterns' boxes at another level, in place, and say which of them grew."""
    chosen, before = take(detectors, patterns), evidence.boxes[:, patterns]
    levels = _levels(_maps(miner, task, chosen), level)
    evidence.levels[patterns] = levels
    evidence.boxes[:, patterns] = _detect(miner, task, chosen | {"level": levels}, task.own.features).boxes
    return patterns[area(evidence.boxes[:, patterns]).sum(axis=0) > area(before).sum(axis=0)]


def _sameness(features: FeatureSet, boxes: np.ndarray, occurs: np.ndarray) -> np.ndarray:
    """For each pattern, the median cosine between the cells at the centres of its occurrences."""
    grids = features.grids
    places = ((centres(own) * grid.shape[1::-1]).astype(int).T for grid, own in zip(grids, boxes, strict=True))
    at_centres = [grid[row, column] for grid, (column, row) in zip(grids, places, strict=True)]
    cells = np.stack(at_centres, axis=1) - mean_token(grids[:_IMAGES_FOR_MAPS])
    cells /= np.maximum(np.linalg.norm(cells, axis=2, keepdims=True), 1e-6)
    found = (each[where] for each, where in zip(cells, occurs.T, strict=True))
    pairs = ((each @ each.T)[np.triu_indices(len(each), 1)] for each in found)
    return np.array([np.median(cosines) if len(cosines) > 1 else 0 for cosines in pairs])


def _maps(miner: Miner[Any], task: Task, detectors: Arrays) -> list[np.ndarray]:
    """For the first positives, each one's [patterns, rows, columns]."""
    return task.own.features[:_IMAGES_FOR_MAPS].each(lambda batch: miner.respond(task.shared, detectors, batch))


def _levels(maps: list[np.ndarray], lowest: float) -> np.ndarray:
    """A pattern that covers much of the image is cut higher, down to its core."""
    peaks = np.stack([each.max(axis=(1, 2)) for each in maps])
    best = np.argsort(-peaks, axis=0, kind="stable")[: (len(maps) + 1) // 2]
    levels, wide = np.zeros(peaks.shape[1], np.float32), np.arange(peaks.shape[1])
    for level in np.arange(lowest, 1, _LEVEL_STEP).tolist():
        levels[wide] = level
        areas = np.stack([area(peak_boxes(each[wide], level)) for each in maps])
        wide = wide[np.median(np.take_along_axis(areas, best[:, wide], axis=0), axis=0) > _WANTED_AREA]
    return levels


def peak_focus(maps: np.ndarray) -> np.ndarray:
    """How far each of [..., rows, columns] falls from its peak towards its median, outside the peak's neighbourhood."""
    rows, columns = maps.shape[-2:]
    flat = maps.reshape(*maps.shape[:-2], -1)
    row, column = np.divmod(flat.argmax(axis=-1)[..., None, None], columns)
    near = abs(np.arange(rows)[:, None] - row) <= _NEIGHBOURHOOD * rows
    near = near & (abs(np.arange(columns) - column) <= _NEIGHBOURHOOD * columns)
    peak, floor = flat.max(axis=-1), np.median(flat, axis=-1)
    rival = np.maximum(np.where(near, -np.inf, maps).max(axis=(-2, -1)), floor)
    return (peak - rival) / np.maximum(peak - floor, 1e-12)


def _detect(miner: Miner[Any], task: Task, detectors: Arrays, features: FeatureSet) -> Detections:
    return Detections(*features.collect(lambda batch: miner.detect(task.shared, detectors, batch)))
