"""The UPM miner: one `object` pattern and K `part` patterns for the whole collection."""

import numpy as np
import torch

from mining.features.maps import Features
from mining.miners.base import Arrays, Description, Detections, Miner, Sample, Task
from mining.miners.upm.objects import LEAST_CONTRAST, find_objects, fit_objects, object_scores
from mining.miners.upm.options import UpmOptions
from mining.miners.upm.parts import UNSEEN, detect_parts, find_parts, fit_parts

_MOST_SAMPLE_CELLS = 100_000
_FEWEST_SAMPLE_IMAGES = 16
_BACKGROUND_WEIGHT = 0.2  # part maps fade off the object, but still say which part is nearest


class Upm(Miner[UpmOptions]):
    """A detector is a number: 0 for the object, and from 1 for the parts. They share all that is learnt."""

    options_type = UpmOptions
    collection_wide = True

    def prepare(self, sample: Sample, seed: int) -> Arrays:
        rows, columns = sample.subset([0]).features.maps.shape[1:3]
        count = min(len(sample), max(_MOST_SAMPLE_CELLS // (rows * columns), _FEWEST_SAMPLE_IMAGES))
        return self.learn(sample.subset(range(count)).features.maps, seed)

    def learn(self, maps: np.ndarray, seed: int) -> Arrays:
        shared, objects = fit_objects(maps, self.options)
        return shared | fit_parts(shared, objects, self.options, seed)

    def fit(self, task: Task) -> Arrays:
        return self.detectors(task.shared)

    def detectors(self, shared: Arrays) -> Arrays:
        thresholds = np.array([LEAST_CONTRAST, *shared.get("part_thresholds", ())], np.float32)
        return {
            "number": np.arange(len(thresholds)),
            "threshold": thresholds,
            "min_support": np.repeat(shared["min_support"], len(thresholds)),
        }

    def respond(self, shared: Arrays, detectors: Arrays, features: Features) -> np.ndarray:
        """The support map for the object. For a part, its affinity, which is the greatest of all on its own cells."""
        objects = features.derived(find_objects, shared)
        maps = objects.support[:, None]
        if detectors["number"].any():
            weight = (maps / float(shared["min_support"][0] + 1e-9)).clamp(_BACKGROUND_WEIGHT, 1)
            maps = torch.cat([maps, find_parts(shared, objects, self.options).affinities * weight], dim=1)
        return maps.unflatten(2, objects.shape).cpu().numpy()[:, detectors["number"]]

    def detect(self, shared: Arrays, detectors: Arrays, features: Features) -> Detections:
        objects = features.derived(find_objects, shared)
        scores, boxes = object_scores(shared, objects).cpu().numpy()[:, None], objects.boxes[:, None]
        if detectors["number"].any():
            part_scores, part_boxes = detect_parts(shared, objects, self.options)
            scores = np.hstack([scores, np.where(scores >= LEAST_CONTRAST, part_scores, UNSEEN)])
            boxes = np.hstack([boxes, part_boxes])
        return Detections(scores[:, detectors["number"]], boxes[:, detectors["number"]])

    def describe(self, detector: Arrays) -> Description:
        if number := int(detector["number"]):
            return Description("part", {"part": number})
        return Description("object", {"min_support": float(detector["min_support"])})
