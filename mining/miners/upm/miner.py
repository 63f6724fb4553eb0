"""The UPM miner: one `object` pattern and K `part` patterns for the whole collection."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch
from torch.nn.functional import interpolate

from mining.features.maps import Features
from mining.geometry.instances import Instances, suppressed
from mining.miners.base import Arrays, Description, Detections, Miner, Sample, Task
from mining.miners.upm.objects import LEAST_CONTRAST, Objects, each_object, find_objects, fit_objects, object_scores
from mining.miners.upm.options import UpmOptions
from mining.miners.upm.parts import UNSEEN, detect_parts, find_parts, fit_parts

_MOST_SAMPLE_CELLS = 100_000
_FEWEST_SAMPLE_IMAGES = 16
_BACKGROUND_WEIGHT = 0.2  # part maps fade off the object, but still say which part is nearest


class Upm(Miner[UpmOptions]):
    """A detector is a number: 0 for the object, and from 1 for the parts. They share all that is learnt."""

    options_type = UpmOptions

    def prepare(self, sample: Sample, seed: int) -> Arrays:
        rows, columns, _ = sample.first(1).features.grids[0].shape
        grids = sample.first(max(_MOST_SAMPLE_CELLS // (rows * columns), _FEWEST_SAMPLE_IMAGES)).features.grids
        return self.learn(_in_one_shape(grids), seed)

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
        return self._detect(shared, detectors, features.derived(find_objects, shared))

    def instances(self, shared: Arrays, detectors: Arrays, features: Features) -> Instances:
        """Each object with its parts, the largest first. A later one scores no more than those before it."""
        found, ceiling = [], None
        for objects in each_object(features.maps, shared, features.derived(find_objects, shared)):
            scores, boxes = self._detect(shared, detectors, objects)
            ceiling = scores = scores if ceiling is None else np.minimum(scores, ceiling)
            image, pattern = np.nonzero(scores >= detectors["threshold"])
            found.append(
                Instances(image, pattern, scores[image, pattern].astype("f"), boxes[image, pattern].astype("f"))
            )
        return suppressed(Instances.joined(found))

    def _detect(self, shared: Arrays, detectors: Arrays, objects: Objects) -> Detections:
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


def _in_one_shape(grids: Sequence[np.ndarray]) -> np.ndarray:
    """All grids, interpolated to the commonest shape. What is learnt from them holds for any shape."""
    [(shape, _)] = Counter(grid.shape[:2] for grid in grids).most_common(1)
    channels_first = (torch.from_numpy(grid).permute(2, 0, 1)[None] for grid in grids)
    resized = [interpolate(grid.float(), shape, mode="bilinear").to(grid.dtype) for grid in channels_first]
    return torch.cat(resized).permute(0, 2, 3, 1).contiguous().numpy()
