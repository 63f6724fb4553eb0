"""What the fit images show of each candidate."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mining.features.maps import FeatureSet
from mining.features.tokens import mean_token
from mining.geometry.boxes import are_scattered, area, centres, iou
from mining.geometry.cells import cell_size, cells_at
from mining.geometry.instances import Instances
from mining.geometry.regions import peak_boxes
from mining.geometry.repeats import is_repeat
from mining.miners.base import (
    MARKED_IMAGES,
    UNSEEN_SCORES,
    Arrays,
    Detections,
    Miner,
    Task,
    pattern_count,
    spots_among,
    take,
)
from mining.selection.extent import is_wider_than_its_peak
from mining.selection.overlays import at_overlays, owed_to_overlays
from mining.settings import SelectionSettings
from mining.validation.thresholds import best_thresholds, standing_out

_FEWEST_FOR_A_REPEAT = 4  # images, where only the first ones are compared


@dataclass(frozen=True)
class Evidence:
    """Of the target's positives. `scores` and `boxes` are by image and pattern, and the rest by pattern."""

    detectors: Arrays  # with the "threshold" of each, and the "level" at which its boxes are cut
    scores: np.ndarray
    boxes: np.ndarray
    f1: np.ndarray  # zero if no threshold makes the pattern stand out, or only overlays do
    is_mark: np.ndarray
    is_spot: np.ndarray
    is_rigid: np.ndarray  # a mark, a spot, or more alike across images than natural parts are
    sameness: np.ndarray  # how alike its occurrences look, as a cosine
    focus: np.ndarray  # 1 if the pattern responds in one place only, and 0 if as strongly somewhere else
    instances: Instances  # in the first images
    is_overlaid: np.ndarray  # by image and pattern: whether its box is at one of the task's overlays
    mean: np.ndarray  # of the tokens on both sides

    @cached_property
    def occurs(self) -> np.ndarray:
        return self.scores >= self.detectors["threshold"]

    def occurrences(self, pattern: int) -> tuple[np.ndarray, np.ndarray]:
        """The images that have the pattern, best first, and its boxes in them."""
        images = np.argsort(-self.scores[:, pattern], kind="stable")[: self.occurs[:, pattern].sum()]
        return images, self.boxes[images, pattern]

    def repeats(self, pattern: int, others: list[int]) -> bool:
        """Whether one of the others is in its place in most of its images, with its best box or with any instance."""
        images, boxes = self.occurrences(pattern)
        if is_repeat(boxes, self.boxes[images][:, others] * self.occurs[images][:, others, None]).any():
            return True
        found = self.instances
        overlaps = iou(self.boxes[found.image, pattern], found.box)
        nearest, order = np.zeros_like(self.boxes), np.argsort(overlaps, kind="stable")
        nearest[found.image[order], found.pattern[order]] = found.box[order]  # the last one stays
        searched = np.isin(images, found.image)
        return bool(
            searched.sum() >= _FEWEST_FOR_A_REPEAT
            and is_repeat(boxes[searched], nearest[images[searched]][:, others]).any()
        )


def gather_evidence(miner: Miner[Any], task: Task, candidates: Arrays, settings: SelectionSettings) -> Evidence:
    """Each candidate's threshold and boxes, and the measures that it is ranked by."""
    detectors = {name: array for name, array in candidates.items() if name not in (UNSEEN_SCORES, MARKED_IMAGES)}
    marked = candidates.get(MARKED_IMAGES, np.zeros((pattern_count(detectors), len(task.own)), bool)).T
    is_mark, is_spot = marked.sum(axis=0) > 0, spots_among(detectors)
    maps = _response_maps(miner, task, detectors, settings)
    detectors["level"] = _levels(maps, settings.box_level, settings)
    is_sharp = is_mark | is_spot
    detectors["level"][is_sharp] = detectors["level"][is_sharp].clip(min=settings.mark_box_level)
    for spot in np.flatnonzero(is_spot):
        if is_wider_than_its_peak(task.own, [each[spot] for each in maps], detectors["level"][spot], settings):
            detectors["level"][spot] = settings.wide_box_level
    found = _detect(miner, task, detectors, task.own.features)
    if UNSEEN_SCORES in candidates:
        all_scores = candidates[UNSEEN_SCORES].T
    else:
        without_boxes = detectors | {"threshold": np.full(pattern_count(detectors), np.inf)}
        all_scores = np.vstack([found.scores, _detect(miner, task, without_boxes, task.reference.features).scores])

    # A mark should fire on the images that have it. On its whole category it would gain F1 from look-alikes.
    scores, reference = np.split(all_scores, [len(task.own)])
    wanted = np.vstack([marked | ~is_mark, np.zeros(reference.shape, bool)])
    detectors["threshold"] = best_thresholds(all_scores, wanted, task.share)

    occurs, elsewhere = scores >= detectors["threshold"], reference >= detectors["threshold"]
    f1 = standing_out(occurs.mean(axis=0), elsewhere.mean(axis=0), task.share)
    is_overlaid = at_overlays(task, found.boxes, settings)
    # To the audit, defects that lie anywhere may pass for a stamp. They are still what sets their category apart.
    is_defect = np.array([spot and are_scattered(found.boxes[:, pattern]) for pattern, spot in enumerate(is_spot)])
    f1[owed_to_overlays(miner, task, detectors, all_scores, is_overlaid, settings) & ~is_defect] = 0
    focus = np.ma.array([peak_focus(each, settings.focus_cells) for each in maps], mask=~occurs[: len(maps)])
    own_mean = mean_token(task.own.features[: settings.mapped_images].grids)
    cells = cells_at(task.own.features.grids, centres(found.boxes)).swapaxes(0, 1)
    occurrences = [each[where] for each, where in zip(cells, occurs.T, strict=True)]
    sameness = np.array([_sameness(unit_length(each - own_mean)) for each in occurrences])
    others = task.reference.features[: settings.mapped_images].grids
    mean = (own_mean + mean_token(others)) / 2
    return Evidence(
        detectors=detectors,
        scores=scores,
        boxes=found.boxes,
        f1=f1,
        is_mark=is_mark,
        is_spot=is_spot,
        is_rigid=is_sharp | (sameness >= settings.rigid_sameness),
        sameness=sameness,
        focus=np.where(is_spot, 1, focus.mean(axis=0).filled(0)),  # a spot's other peaks are other spots
        instances=_instances(miner, task, detectors, settings),
        is_overlaid=is_overlaid,
        mean=mean,
    )


def widen(
    miner: Miner[Any], task: Task, evidence: Evidence, patterns: np.ndarray, settings: SelectionSettings
) -> np.ndarray:
    """Cut these patterns' boxes at the wide level, in place. Gives those whose boxes grew."""
    chosen, before = take(evidence.detectors, patterns), evidence.boxes[:, patterns]
    del chosen["threshold"]  # so that every image gets a box
    chosen["level"] = _levels(_response_maps(miner, task, chosen, settings), settings.wide_box_level, settings)
    evidence.detectors["level"][patterns] = chosen["level"]
    evidence.boxes[:, patterns] = _detect(miner, task, chosen, task.own.features).boxes
    return patterns[area(evidence.boxes[:, patterns]).sum(axis=0) > area(before).sum(axis=0)]


def peak_focus(maps: np.ndarray, reach: float) -> np.ndarray:
    """How far each of [..., rows, columns] falls from its peak towards its median, beyond `reach` cells of the peak."""
    rows, columns = maps.shape[-2:]
    flat = maps.reshape(*maps.shape[:-2], -1)
    row, column = np.divmod(flat.argmax(axis=-1)[..., None, None], columns)
    across, down = reach * cell_size(rows, columns) * [columns, rows]
    near = (abs(np.arange(rows)[:, None] - row) <= down) & (abs(np.arange(columns) - column) <= across)
    peak, floor = flat.max(axis=-1), np.median(flat, axis=-1)
    second = np.maximum(np.where(near, -np.inf, maps).max(axis=(-2, -1)), floor)
    return (peak - second) / np.maximum(peak - floor, 1e-12)


def unit_length(tokens: np.ndarray) -> np.ndarray:
    return tokens / np.linalg.norm(tokens, axis=-1, keepdims=True).clip(min=1e-6)


def _sameness(cells: np.ndarray) -> float:
    """The median cosine between these unit tokens."""
    return float(np.median((cells @ cells.T)[np.triu_indices(len(cells), 1)])) if len(cells) > 2 else 0.0


def _response_maps(miner: Miner[Any], task: Task, detectors: Arrays, settings: SelectionSettings) -> list[np.ndarray]:
    """For the first positives, each one's [patterns, rows, columns]."""
    first = task.own.features[: settings.mapped_images]
    return first.each(lambda batch: miner.respond(task.shared, detectors, batch))


def _instances(miner: Miner[Any], task: Task, detectors: Arrays, settings: SelectionSettings) -> Instances:
    parts = []
    for images, batch in task.own.features[: settings.mapped_images].by_shape():
        found = miner.instances(task.shared, detectors, batch)
        parts.append(found._replace(image=images[found.image]))
    return Instances.joined(parts)


def _levels(maps: list[np.ndarray], lowest: float, settings: SelectionSettings) -> np.ndarray:
    """For each pattern, the level from `lowest` up, in tenths, at which its boxes in its better images are local."""
    peaks = np.stack([each.max(axis=(1, 2)) for each in maps])
    better_half = np.argsort(-peaks, axis=0, kind="stable")[: (len(maps) + 1) // 2]
    levels, large = np.zeros(peaks.shape[1], np.float32), np.arange(peaks.shape[1])
    for level in np.arange(lowest, 1, 0.1).tolist():
        levels[large] = level
        areas = np.stack([area(peak_boxes(each[large], level)) for each in maps])
        large = large[np.median(np.take_along_axis(areas, better_half[:, large], 0), axis=0) > settings.largest_area]
    return levels


def _detect(miner: Miner[Any], task: Task, detectors: Arrays, features: FeatureSet) -> Detections:
    return Detections(*features.collect(lambda batch: miner.detect(task.shared, detectors, batch)))
