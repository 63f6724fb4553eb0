"""Whether a pattern shows the subject, its background, or a mark that was put on the picture."""

from typing import Literal, NamedTuple

import numpy as np

from mining.geometry.boxes import centres
from mining.geometry.cells import cells_at
from mining.miners.base import Task
from mining.selection.evidence import Evidence, unit_length
from mining.selection.identical import COMPARED_IMAGES, is_identical
from mining.settings import SelectionSettings


class Role(NamedTuple):
    name: Literal["subject", "background", "mark"]
    reason: str | None = None  # why it is a likely shortcut

    @property
    def columns(self) -> dict[str, object]:
        """Of the patterns table."""
        return {"role": self.name, "likely_shortcut": self.name != "subject", "shortcut_reason": self.reason}


def is_background(task: Task, evidence: Evidence, pattern: int) -> bool:
    """Whether the pattern lies beside the subject, on the whole. A defect is the subject, wherever it lies."""
    if not task.prominence or evidence.is_spot[pattern]:
        return False
    images, boxes = evidence.occurrences(pattern)
    return bool(cells_at([task.prominence[image] for image in images], centres(boxes)).mean() < 0)


def role_of(task: Task, evidence: Evidence, pattern: int, settings: SelectionSettings) -> Role:
    """To recur in a part of the images does not make a mark: so do the males of a species."""
    images, boxes = evidence.occurrences(pattern)
    if len(images) >= COMPARED_IMAGES:
        if evidence.is_rigid[pattern] and is_identical(task.own, images, boxes, settings):
            return Role("mark", "nearly identical in every image")
        points = centres(boxes)
        at_edge = np.minimum(points, 1 - points).min(axis=1) < settings.edge_margin
        if at_edge.mean() >= settings.nearly_all and _is_foreign(task, images, points, evidence.mean, settings):
            return Role("mark", "tied to the frame's edge, and unlike the rest of its pictures")
    if is_background(task, evidence, pattern):
        return Role("background", "lies beside the subject, in the surroundings")
    return Role("subject")


def _is_foreign(
    task: Task, images: np.ndarray, points: np.ndarray, mean: np.ndarray, settings: SelectionSettings
) -> bool:
    """Sky and floors are at the edge too, but their tokens resemble much else in the image."""
    units = [unit_length(grid - mean) for grid in task.own.features[images[: settings.mapped_images]].grids]
    likeness = [grid @ grid.mean(axis=(0, 1)) for grid in units]
    return bool(np.median(cells_at(likeness, points[: len(units)])) < settings.foreign_likeness)
