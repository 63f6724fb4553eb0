"""Whether a pattern's evidence is in its box.

A transformer's tokens of empty sky know which bird is in the picture. Cut out and embedded alone, they do not.
Crops score differently from whole images, so like is compared with like: crops from the positives against crops from
the reference. Real background, such as water or a watermark, passes.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from mining.collection import ImageFile
from mining.features.maps import FeatureSet
from mining.features.views import View
from mining.geometry.boxes import area, around, centres, holds, intersection, scaled
from mining.geometry.cells import cell_size
from mining.io.digests import seed_for
from mining.miners.base import Miner, Task, pattern_count, take
from mining.selection.evidence import Evidence
from mining.settings import SelectionSettings

# Which occurrences are cropped, in turn, with 0 for the best. The best ones are those that happen to be on the object.
_QUANTILES = 0.5, 0.25, 0.75, 0
_SMALLEST_CROP_SIDE = 64  # pixels; a CNN has no map of less
_IMAGES_FOR_SIZE = 9
_WINDOW_STEPS = 64  # windows are rounded, so that another seed or method may find the same crop in the cache

LeftOut = Mapping[int, Sequence[int]]  # for each pattern to check, the patterns whose boxes its crops must leave out


class LocalityCheck:
    def __init__(self, miner: Miner[Any], task: Task, evidence: Evidence, settings: SelectionSettings) -> None:
        self._miner, self._task, self._evidence, self._settings = miner, task, evidence, settings
        plan, (rows, columns, _) = task.own.embedder.backbone.plan, task.own.features[:1].grids[0].shape
        pixels_a_cell = plan.image_size * plan.tiles * float(cell_size(rows, columns).prod()) ** 0.5
        self._crop_side = max(settings.crop_cells * round(pixels_a_cell), _SMALLEST_CROP_SIDE)
        # What looks the same in every image loses more to a crop's zoom.
        self.thresholds = np.where(evidence.is_rigid, settings.least_rigid_locality, settings.least_locality)

    def __call__(self, left_out: LeftOut) -> dict[int, float | None]:
        """The share of each pattern's lead over the reference that is left when its typical boxes are seen alone.

        Another box is cropped while the result is close to the threshold. None if crops would show nothing.
        """
        if not self._crops_show_something:
            return dict.fromkeys(left_out)
        patterns = np.array(list(left_out))
        threshold = self.thresholds[patterns]
        whole, alone, locality = np.zeros((3, len(patterns)))
        unclear = np.ones(len(patterns), bool)
        for crops, quantile in enumerate(_QUANTILES[: self._settings.most_crops], 1):
            if unclear.any():
                in_images, in_crops = self._leads(patterns[unclear], left_out, quantile)
                whole[unclear] += in_images
                alone[unclear] += in_crops
                locality = np.where(whole > 0, alone / np.maximum(whole, 1e-9), 0)
                unclear &= (abs(locality - threshold) < threshold / crops) | (locality == 0)
        return dict(zip(patterns.tolist(), locality.round(3).tolist(), strict=True))

    @cached_property
    def _crops_show_something(self) -> bool:
        """Not if the usual original has fewer pixels than one crop is embedded at."""
        facts = self._task.own.embedder.facts(self._task.own.files[:_IMAGES_FOR_SIZE])
        return bool(np.median([(each.width or 0) * (each.height or 0) for each in facts]) >= self._crop_side**2)

    def _leads(self, patterns: np.ndarray, left_out: LeftOut, quantile: float) -> tuple[np.ndarray, np.ndarray]:
        """How far each pattern's occurrence at this quantile scores above the reference: in its image, and cropped."""
        own, (image_baseline, crop_baseline) = self._task.own, self._baselines
        if self._task.images_are_alike:
            crop_baseline = crop_baseline.copy()
            crop_baseline[patterns] = np.maximum(crop_baseline[patterns], list(map(self._matched_baseline, patterns)))
        images = np.array([each[int(quantile * len(each))] for each in map(self._images_to_crop, patterns)])
        windows = np.array([self._window(i, p, left_out[p]) for i, p in zip(images, patterns, strict=True)])
        in_images = self._likeness(patterns, own.features[images]).diagonal() - image_baseline[patterns]
        in_crops = np.zeros(len(patterns))
        if (visible := area(windows) > 0).any():
            crops = self._crops([own.files[image] for image in images[visible]], windows[visible])
            in_crops[visible] = self._likeness(patterns[visible], crops).diagonal() - crop_baseline[patterns[visible]]
        return in_images, in_crops

    def _images_to_crop(self, pattern: int) -> np.ndarray:
        """Those that have the pattern, best first; and where possible, clear of overlays."""
        images = self._evidence.occurrences(pattern)[0]
        clear = images[~self._evidence.is_overlaid[images, pattern]]
        return clear if len(clear) else images

    @cached_property
    def _baselines(self) -> list[np.ndarray]:
        """For each candidate, a high score among the reference's images, and one among its crops."""
        return [np.quantile(scores, self._settings.reference_quantile, axis=0) for scores in self._reference_scores()]

    def _matched_baseline(self, pattern: int) -> float:
        """The best score among crops of what the pattern points at in a few of the reference's images.

        Where images are alike they all have that place, such as a blank area, and random crops would seldom show it.
        """
        some, one = self._task.reference.first(self._settings.matched_crops), np.array([pattern])
        detector = take(self._evidence.detectors, one) | {"threshold": np.array([-np.inf])}
        [boxes] = some.features.collect(lambda batch: [self._miner.detect(self._task.shared, detector, batch).boxes])
        windows = [self._grown(box, grid.shape[:2]) for [box], grid in zip(boxes, some.features.grids, strict=True)]
        return float(self._likeness(one, self._crops(some.files, np.array(windows))).max())

    def _reference_scores(self) -> list[np.ndarray]:
        """[images, candidates] in some of the reference's images, and in random crops of them.

        An image is always cropped alike, so that other targets, methods and seeds find the crop in the cache.
        """
        settings = self._settings
        some = self._task.reference.first(settings.reference_crops)
        files, windows, grids = [], [], some.features.grids
        for turn, image in (divmod(crop, len(some)) for crop in range(settings.reference_crops)):
            size = (settings.window_cells * cell_size(*grids[image].shape[:2])).clip(max=1)
            start = np.random.default_rng(seed_for(some.files[image].content_hash, turn)).uniform(0, 1 - size)
            files.append(some.files[image])
            windows.append([*start, *start + size])
        crops = self._crops(files, np.array(windows))
        patterns = np.arange(pattern_count(self._evidence.detectors))
        return [self._likeness(patterns, features) for features in (some.features, crops)]

    def _crops(self, files: Sequence[ImageFile], windows: np.ndarray) -> FeatureSet:
        corners = (np.round(windows * _WINDOW_STEPS) / _WINDOW_STEPS).tolist()
        views = [View(left, top, right, bottom, self._crop_side) for left, top, right, bottom in corners]
        return self._task.own.embedder.features(files, views)

    def _likeness(self, patterns: np.ndarray, features: FeatureSet) -> np.ndarray:
        shared, detectors = self._task.shared, take(self._evidence.detectors, patterns)
        return features.collect(lambda batch: [self._miner.likeness(shared, detectors, batch)])[0].astype(float)

    def _window(self, image: int, pattern: int, left_out: Sequence[int]) -> np.ndarray:
        """The pattern's box, grown to the smallest window, then cut back to leave out overlays and those patterns."""
        [(_, features)] = self._task.own.features[[image]].by_shape()
        box = self._evidence.boxes[image, pattern]
        window = self._grown(box, features.shape)
        others = list(self._task.overlays[image]) if self._task.overlays and not self._evidence.is_spot[pattern] else []
        if present := [other for other in left_out if self._evidence.occurs[image, other]]:
            detectors = take(self._evidence.detectors, present)
            others.extend(self._miner.instances(self._task.shared, detectors, features).box)
        for other in others:
            window = _without(window, scaled(other, self._settings.left_out_scale), centres(box))
        return window

    def _grown(self, box: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        smallest = self._settings.window_cells * cell_size(*shape)
        return around(centres(box), np.maximum(box[2:] - box[:2], smallest).clip(max=1))


def _without(window: np.ndarray, box: np.ndarray, point: np.ndarray) -> np.ndarray:
    """The largest part of `window` to one side of `box` that holds `point`; empty if the point is in the box."""
    if not intersection(window, box):
        return window
    sides = np.where(np.eye(4, dtype=bool), np.roll(box, 2), window)
    has_point = holds(sides, point)
    return sides[(area(sides) * has_point).argmax()] * has_point.any()
