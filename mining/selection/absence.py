"""Whether a pattern only tells that the reference's overlay is missing.

A transformer's tokens of a blank wall know whether there is a logo in the picture. With the logo painted out, the
reference has the pattern too.
"""

from typing import Any

import cv2
import numpy as np

from mining.collection import read_image_bytes
from mining.features.maps import FeatureSet
from mining.features.views import in_tiles
from mining.geometry.boxes import scaled
from mining.geometry.coverage import coverage
from mining.miners.base import Arrays, Miner, Sample, Task
from mining.settings import SelectionSettings
from mining.validation.statistics import LEAST_RATE_RATIO


def shows_absence(
    miner: Miner[Any],
    task: Task,
    detectors: Arrays,
    frequency: np.ndarray,
    reference_scores: np.ndarray,
    settings: SelectionSettings,
) -> np.ndarray:
    """For each pattern of this `frequency` among the positives, whether it stands out only while the overlays are there.

    `reference_scores` are [images, patterns], and may be out-of-fold. So what painting changes is added to them.
    """
    overlaid = [image for image, boxes in enumerate(task.reference_overlays) if len(boxes)]
    if len(task.reference) > LEAST_RATE_RATIO * len(overlaid):  # the lack of an overlay could not stand out
        return np.zeros(len(frequency), bool)
    images = overlaid[: settings.painted_images]
    boxes = [scaled(task.reference_overlays[image], settings.left_out_scale) for image in images]
    before, after = (
        features.collect(lambda batch: miner.detect(task.shared, detectors, batch))[0]
        for features in (task.reference.features[images], _painted_out(task.reference.subset(images), boxes))
    )
    occurs = reference_scores[images] + after - before >= detectors["threshold"]
    return frequency < LEAST_RATE_RATIO * occurs.mean(axis=0)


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
