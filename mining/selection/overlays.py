"""Which candidates owe their lead to the audit's overlays, which have patterns of their own.

One may lie on an overlay. Or it may lie anywhere: a transformer's tokens of a blank wall know whether there is a logo
in the picture. That shows when the logo is painted out.
"""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from mining.collection import read_image_bytes
from mining.features.maps import FeatureSet
from mining.features.views import in_tiles
from mining.geometry.boxes import centres, holds, scaled
from mining.geometry.coverage import coverage
from mining.miners.base import Arrays, Miner, Sample, Task
from mining.settings import SelectionSettings
from mining.validation.statistics import LEAST_RATE_RATIO


def at_overlays(task: Task, boxes: np.ndarray, settings: SelectionSettings) -> np.ndarray:
    """For boxes of [own images, patterns, 4], whether each one's centre is on or beside an overlay."""
    overlaid = np.zeros(boxes.shape[:2], bool)
    for image, overlays in enumerate(task.overlays):
        overlaid[image] = holds(scaled(overlays, settings.left_out_scale)[:, None], centres(boxes[image])).any(axis=0)
    return overlaid


def owed_to_overlays(
    miner: Miner[Any],
    task: Task,
    detectors: Arrays,
    all_scores: np.ndarray,
    is_overlaid: np.ndarray,
    settings: SelectionSettings,
) -> np.ndarray:
    """A mask of the patterns. `all_scores` are [own images and then reference images, patterns]."""
    scores, reference_scores = np.split(all_scores, [len(task.own)])
    occurs, elsewhere = scores >= detectors["threshold"], reference_scores >= detectors["threshold"]

    def change(sample: Sample, overlays: Sequence[np.ndarray], scores: np.ndarray) -> np.ndarray:
        return _change_when_painted_out(miner, task.shared, detectors, sample, overlays, scores, settings)

    lost = -(change(task.own, task.overlays, scores) * ~is_overlaid).mean(axis=0)
    # The lack of an overlay can stand out only if most of the reference has one.
    if LEAST_RATE_RATIO * sum(len(boxes) > 0 for boxes in task.reference_overlays) >= len(task.reference):
        lost += change(task.reference, task.reference_overlays, reference_scores).mean(axis=0)
    lead = occurs.mean(axis=0) - elsewhere.mean(axis=0)
    return _lies_on_overlays(occurs, is_overlaid) | (lost > settings.overlay_share * lead)


def _lies_on_overlays(occurs: np.ndarray, is_overlaid: np.ndarray) -> np.ndarray:
    """A part of the subject may be under a watermark in most images, but it is as frequent where it is clear."""
    covered, clear = ((occurs & where).sum(axis=0) for where in (is_overlaid, ~is_overlaid))
    rate_when_covered = covered / is_overlaid.sum(axis=0).clip(min=1)
    rate_when_clear = clear / (~is_overlaid).sum(axis=0).clip(min=1)
    return (covered > clear) & (rate_when_covered >= LEAST_RATE_RATIO * rate_when_clear)


def _change_when_painted_out(
    miner: Miner[Any],
    shared: Arrays,
    detectors: Arrays,
    sample: Sample,
    overlays: Sequence[np.ndarray],
    scores: np.ndarray,
    settings: SelectionSettings,
) -> np.ndarray:
    """[images, patterns]: above zero where an occurrence appears, and below it where one goes.

    Only the first images with overlays are painted, and they are weighted to stand for all. The `scores` may be
    out-of-fold, so it is the difference that painting makes which is added to them.
    """
    change = np.zeros(scores.shape)
    if overlaid := [image for image, boxes in enumerate(overlays) if len(boxes)]:
        images, threshold = overlaid[: settings.painted_images], detectors["threshold"]
        painted = _painted_out(sample.subset(images), [scaled(overlays[i], settings.left_out_scale) for i in images])
        before, after = (
            features.collect(lambda batch: miner.detect(shared, detectors, batch))[0]
            for features in (sample.features[images], painted)
        )
        occurred, occurs = scores[images] >= threshold, scores[images] + (after - before) >= threshold
        change[images] = (occurs.astype(int) - occurred) * len(overlaid) / len(images)
    return change


def _painted_out(sample: Sample, boxes: list[np.ndarray]) -> FeatureSet:
    """The features of the images, with each one's boxes filled in from their surroundings."""
    backbone, grids, pooled = sample.embedder.backbone, [], []
    for file, own in zip(sample.files, boxes, strict=True):
        pixels, _, _ = backbone.plan.render(read_image_bytes(file.root, file.path))
        mask = coverage(own, *pixels.shape[:2]) > 0
        painted = cv2.inpaint(pixels, mask.astype(np.uint8), 3, cv2.INPAINT_TELEA)
        [grid], [vector] = in_tiles(backbone.extractor(), backbone.plan.tiles, painted[None])
        grids.append(grid)
        pooled.append(vector)
    return FeatureSet.of(grids, pooled)
