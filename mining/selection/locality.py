"""Whether a pattern's evidence is in its box.

A transformer's tokens of empty sky know which bird is in the picture. Cut out and embedded alone, they do not.
Crops score differently from whole images, so the test compares like with like: crops from the category against
crops from the reference. Real background, such as water or a watermark, passes.
"""

from typing import Any

import numpy as np

from mining.boxes import area, centres
from mining.features.embedder import View
from mining.features.maps import Features
from mining.miners.base import Arrays, Miner, Task
from mining.selection.evidence import Evidence

LEAST_LOCALITY = 0.4
_OWN_CROPS = 3
_REFERENCE_RANKS = np.array([0.2, 0.35, 0.5])  # shares of the way down the reference's scores
_PADDING = 1.1
_SMALLEST_WINDOW = 0.18
_CROP_SIDE = 3 / 8  # of the backbone's image size, so that a crop costs a seventh of an image
_SMALLEST_CROP_SIDE = 64


def locality(miner: Miner[Any], task: Task, detector: Arrays, evidence: Evidence, pattern: int) -> float:
    """The share of a pattern's lead over the reference that is left when its boxes are seen alone."""
    own_images = evidence.occurrences(pattern)[0][:_OWN_CROPS]
    ranked = np.argsort(-evidence.reference_scores[:, pattern], kind="stable")
    reference_images = ranked[(_REFERENCE_RANKS * len(ranked)).astype(int)]
    whole = Features.concatenate([task.own.features[own_images], task.reference.features[reference_images]])
    found = miner.detect(task.shared, detector, whole)
    boxes = found.boxes[:, 0]
    boxes = np.where(area(boxes)[:, None] > 0, boxes, boxes[0])  # a grid pattern has no box where it is absent

    image_size = task.own.embedder.backbone.settings.image_size
    side = max(round(_CROP_SIDE * image_size), min(_SMALLEST_CROP_SIDE, image_size))
    files = [task.own.files[i] for i in own_images] + [task.reference.files[i] for i in reference_images]
    crops = task.own.embedder.features(files, [_window(box, side) for box in boxes])
    alone = miner.detect(task.shared, detector | {"threshold": np.array([np.inf])}, crops)

    def lead(scores: np.ndarray) -> float:
        return float(scores[: len(own_images)].mean() - scores[len(own_images) :].mean())

    return round(lead(alone.scores) / max(lead(found.scores), 1e-9), 3)


def _window(box: np.ndarray, side: int) -> View:
    size = np.clip(_PADDING * (box[2:] - box[:2]), _SMALLEST_WINDOW, 1)
    start = np.clip(centres(box) - size / 2, 0, 1 - size)
    # Rounded, so that another seed or method often finds the same crop in the cache.
    left, top, right, bottom = (np.round(np.append(start, start + size) * 64) / 64).tolist()
    return View(left, top, right, bottom, side)
