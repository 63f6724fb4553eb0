"""Whether a pattern's evidence is in its box.

A transformer's tokens of empty sky know which bird is in the picture. Cut out and embedded alone, they do not.
Crops score differently from whole images, so like is compared with like: crops from the category against crops from
the reference. Real background, such as water or a watermark, passes.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from mining.collection import ImageFile
from mining.features.maps import Features, FeatureSet
from mining.features.views import View
from mining.geometry.boxes import area, centres, intersection, scaled
from mining.io.digests import seed_for
from mining.miners.base import Arrays, Miner, Task, pattern_count, take
from mining.selection.evidence import Evidence

_LEAST_LOCALITY = 0.35
_LEAST_IF_CRISP = 0.25  # what looks the same in every image loses more to the crop's zoom
# The best occurrences are cropped one after another, while the result so far is this near to its bar.
_UNCLEAR_MARGINS = 0.3, 0.17, 0.1, 0
_REFERENCE_CROPS = 48
_REFERENCE_WINDOW = 0.35
_SHARED = 0.2  # of the way from a usual crop's score to the category's best
_WELL_INSIDE = 0.4  # of a window's side, from its centre
_RIVAL_IMAGE, _RIVAL_CROP = 0.7, 0.8  # quantiles of the reference's scores; many random crops show nothing
_PADDING = 1.1
_HIDING_PADDING = 1.5
_SMALLEST_WINDOW = 0.28
_CROP_SIDE = 7 / 16  # of the backbone's image size, so that a crop costs a fifth of an image
_SMALLEST_CROP_SIDE = 64
_FEWEST_PIXELS = 100**2  # in a smaller original, a crop is a blur in which no part can be told
_IMAGES_FOR_SIZE = 9
_GRID = 32  # windows are rounded to it, so that another seed or method may find the same crop in the cache

Hidden = Mapping[int, Sequence[int]]  # for each pattern to check, the patterns whose boxes its crops must leave out


class _Rivals(NamedTuple):
    """Scores in the reference, one for each candidate."""

    image: np.ndarray
    crop: np.ndarray
    usual_crop: np.ndarray


class LocalityCheck:
    def __init__(self, miner: Miner[Any], task: Task, detectors: Arrays, evidence: Evidence) -> None:
        self._miner, self._task, self._detectors, self._evidence = miner, task, detectors, evidence
        self.bars = np.full(pattern_count(detectors), _LEAST_LOCALITY)
        facts = task.own.embedder.facts(task.own.files[:_IMAGES_FOR_SIZE])
        can_judge = np.median([(each.width or 0) * (each.height or 0) for each in facts]) >= _FEWEST_PIXELS
        image_size = task.own.embedder.backbone.settings.image_size
        self._side = max(round(_CROP_SIDE * image_size), min(_SMALLEST_CROP_SIDE, image_size))
        self._rivals = self._measure_rivals() if can_judge else None
        if self._rivals and len(crisp := np.flatnonzero(evidence.is_crisp)):
            self.bars[crisp[~self._is_shared(crisp, self._rivals)]] = _LEAST_IF_CRISP

    def __call__(self, hidden: Hidden) -> dict[int, float | None]:
        """The share of each pattern's lead over the reference that is left when its best boxes are seen alone."""
        if self._rivals is None:
            return dict.fromkeys(hidden)
        patterns = np.array(list(hidden))
        whole, alone, found = np.zeros((3, len(patterns)))
        unclear = np.ones(len(patterns), bool)
        for rank, margin in enumerate(_UNCLEAR_MARGINS):
            if unclear.any():
                in_images, in_crops = self._leads(patterns[unclear], hidden, rank, self._rivals)
                whole[unclear] += in_images
                alone[unclear] += in_crops
                found = np.where(whole > 0, alone / np.maximum(whole, 1e-9), 0)
                unclear &= (abs(found - self.bars[patterns]) < margin) | (found == 0)  # a hidden box says nothing
        return dict(zip(hidden, found.round(3).tolist(), strict=True))

    def _leads(self, patterns: np.ndarray, hidden: Hidden, rank: int, rivals: _Rivals) -> tuple[np.ndarray, np.ndarray]:
        """Over the reference, of each pattern's occurrence of this rank: in its image, and cropped."""
        own = self._task.own
        images = np.array([self._evidence.occurrences(pattern)[0].take(rank, mode="wrap") for pattern in patterns])
        windows = np.array([self._window(i, p, hidden[p]) for i, p in zip(images, patterns, strict=True)])
        in_images = self._likeness(patterns, own.features[images]).diagonal() - rivals.image[patterns]
        in_crops = np.zeros(len(patterns))
        if (visible := area(windows) > 0).any():
            crops = self._crops([own.files[image] for image in images[visible]], windows[visible])
            in_crops[visible] = self._likeness(patterns[visible], crops).diagonal() - rivals.crop[patterns[visible]]
        return in_images, in_crops

    def _is_shared(self, patterns: np.ndarray, rivals: _Rivals) -> np.ndarray:
        """Whether the reference has much the same thing. Then a low locality is no effect of the zoom."""
        best_images = self._task.own.features[self._evidence.scores[:, patterns].argmax(axis=0)]
        best, floor = self._likeness(patterns, best_images).diagonal(), rivals.usual_crop[patterns]
        return rivals.crop[patterns] - floor > _SHARED * (best - floor)

    def _measure_rivals(self) -> _Rivals:
        """An image is always cropped alike, so that other categories, methods and seeds find it in the cache."""
        some = self._task.reference.first(_REFERENCE_CROPS)
        turns = [divmod(crop, len(some)) for crop in range(_REFERENCE_CROPS)]
        files = [some.files[image] for _, image in turns]
        seeds = (seed_for(some.files[image].content_hash, turn) for turn, image in turns)
        starts = np.array([np.random.default_rng(seed).uniform(0, 1 - _REFERENCE_WINDOW, 2) for seed in seeds])
        crops = self._crops(files, np.hstack([starts, starts + _REFERENCE_WINDOW]))
        patterns = np.arange(pattern_count(self._detectors))
        in_images, in_crops = self._likeness(patterns, some.features), self._likeness(patterns, crops)
        # Where the reference has the same thing, few random crops show it, and those are the ones to beat.
        offsets = (
            some.features.collect(self._peaks)[0][[image for _, image in turns]]
            - starts[:, None]
            - _REFERENCE_WINDOW / 2
        )
        at_peak = np.ma.array(in_crops, mask=abs(offsets).max(axis=2) > _WELL_INSIDE * _REFERENCE_WINDOW)
        rival_crop = np.maximum(np.quantile(in_crops, _RIVAL_CROP, axis=0), np.ma.median(at_peak, 0).filled(-np.inf))
        return _Rivals(np.quantile(in_images, _RIVAL_IMAGE, axis=0), rival_crop, np.median(in_crops, axis=0))

    def _peaks(self, features: Features) -> list[np.ndarray]:
        """[images, patterns, 2]: x and y, as shares of the image."""
        maps = self._miner.respond(self._task.shared, self._detectors, features)
        row, column = np.divmod(maps.reshape(*maps.shape[:2], -1).argmax(axis=2), maps.shape[3])
        return [(np.stack([column, row], axis=2) + 0.5) / maps.shape[:1:-1]]

    def _crops(self, files: Sequence[ImageFile], windows: np.ndarray) -> FeatureSet:
        corners = (np.round(windows * _GRID) / _GRID).tolist()
        views = [View(left, top, right, bottom, self._side) for left, top, right, bottom in corners]
        return self._task.own.embedder.features(files, views)

    def _likeness(self, patterns: np.ndarray, features: FeatureSet) -> np.ndarray:
        shared, detectors = self._task.shared, take(self._detectors, patterns)
        return features.collect(lambda batch: [self._miner.likeness(shared, detectors, batch)])[0].astype(float)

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
