"""A mark's look, and where it fits in a picture."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np
from scipy import ndimage

from mining.audit.detail import Picture, detail_of, zoomed
from mining.geometry.boxes import area, iou

_SLIP = 4.0  # pixels by which a template's length grows from one scale to the next
_LARGEST_STEP, _WIDEST_GROUP = 0.11, 0.3  # logarithms of scales
_OVERHANG = 6  # template pixels that may lie outside the picture
_MANY_PLACES = 10_000  # so many are first searched at half the resolution
_STRIPS = 8
_MOST_FITS = 32  # at one scale
_SAME_FIT = 0.1  # an IoU


class Fit(NamedTuple):
    score: float  # about 1 for a bold mark on a smooth ground, and 0 for no likeness
    centre: np.ndarray  # in the picture's pixels
    scale: float


@dataclass(frozen=True)
class Template:
    weights: np.ndarray  # float32 [height, width] of detail
    colour: np.ndarray  # the direction in the space of colours along which the mark shows best
    zoom: float  # template pixels for each pixel of a picture in which the mark has the scale 1
    extent: np.ndarray  # the mark's box around a fit's centre, at the scale 1
    _scaled: dict[float, np.ndarray] = field(default_factory=dict, init=False, repr=False, compare=False)

    @property
    def size(self) -> np.ndarray:
        """Width and height in a picture's pixels, at the scale 1."""
        return np.array(self.weights.shape[::-1]) / self.zoom

    def scales_between(self, lowest: np.ndarray | float, highest: np.ndarray | float, finer: int = 1) -> np.ndarray:
        """Enough scales to fit any in these ranges. They lie on one grid, so that each is resized only once."""
        step = min(_SLIP / max(self.weights.shape), _LARGEST_STEP) / finer
        first, last = (np.rint(np.log(np.atleast_1d(bound)) / step) for bound in (lowest, highest))
        return np.exp(step * np.unique(np.concatenate([np.arange(a, b + 1) for a, b in zip(first, last, strict=True)])))

    def box(self, fit: Fit) -> np.ndarray:
        return np.tile(fit.centre, 2) + fit.scale * self.extent

    @cached_property
    def isotropy(self) -> float:
        """0 where the detail runs one way at each place, as along an outline. Letters and logos are near 0.5."""
        x, y = cv2.Sobel(self.weights, -1, 1, 0), cv2.Sobel(self.weights, -1, 0, 1)
        xx, yy, xy = (cv2.blur(product, (9, 9)) for product in (x * x, y * y, x * y))
        return float(1 - np.hypot(xx - yy, 2 * xy).sum() / ((xx + yy).sum() + 1e-6))

    @cached_property
    def strips(self) -> np.ndarray:
        """[strips, 4]: boxes that cover the mark, as shares of its box, most of which slanting text leaves free."""
        height, width = self.weights.shape
        strips = []
        for left, right in pairwise(np.linspace(0, width, _STRIPS + 1).astype(int).tolist()):
            if len(rows := np.flatnonzero(self.weights[:, left:right].any(axis=1))):
                strips.append([left / width, rows[0] / height, right / width, (rows[-1] + 1) / height])
        return np.array(strips if strips and area(np.array(strips)).sum() < 0.5 else [[0, 0, 1, 1]])

    def turned(self, degrees: float) -> "Template":
        return replace(self, weights=ndimage.rotate(self.weights, degrees, order=1))

    def fits(self, picture: Picture, centres: np.ndarray, scales: np.ndarray, least: float = np.inf) -> list[Fit]:
        """Among those with a centre in the box `centres`: the best, and then any elsewhere that score `least`."""
        found = [Fit(0.0, (centres[:2] + centres[2:]) / 2, 1.0)]
        # The picture is zoomed to near each scale, since detail does not scale. The template makes up the rest.
        for group in np.array_split(scales, int(np.log(scales[-1] / scales[0]) / _WIDEST_GROUP) + 1):
            if len(group):
                found += self._fits_near(picture, centres, float(group[len(group) // 2]), group, least)
        best, *others = sorted(found, key=lambda fit: -fit.score)
        kept = [best]
        for fit in others:
            if fit.score >= least and all(iou(self.box(fit), self.box(each)) < _SAME_FIT for each in kept):
                kept.append(fit)
        return kept

    def _fits_near(
        self, picture: Picture, centres: np.ndarray, middle: float, scales: np.ndarray, least: float
    ) -> Iterator[Fit]:
        zoom = self.zoom / middle
        reach, overhang = scales[-1] * self.size / 2 + 2 / zoom, _OVERHANG / zoom
        start = np.floor(np.maximum(centres[:2] - reach, -overhang)).astype(int)
        stop = np.ceil(np.minimum(centres[2:] + reach, picture.size + overhang)).astype(int)
        if (stop > start).all():
            detail = detail_of(zoomed(cut(picture.pixels, start, stop), zoom), self.colour)
            for scale in scales.tolist():
                for score, centre in _peaks(detail, self._at(round(scale / middle, 3)), least):
                    yield Fit(score, start + centre / detail.shape[::-1] * (stop - start), scale)

    def _at(self, scale: float) -> np.ndarray:
        if scale not in self._scaled:
            weights = zoomed(self.weights, scale, cv2.INTER_CUBIC)
            self._scaled[scale] = weights / (abs(weights).sum() + 1e-6)
        return self._scaled[scale]


def cut(pixels: np.ndarray, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
    """The pixels between two corners (x, y). Beyond the picture, its edge is repeated."""
    size = stop - start
    return cv2.getRectSubPix(pixels, size.tolist(), (start + (size - 1) / 2).tolist())


def _peaks(detail: np.ndarray, weights: np.ndarray, least: float) -> list[tuple[float, np.ndarray]]:
    """The score and the centre of the best places for the weights, and of all others that score `least`."""
    height, width = weights.shape
    places = np.subtract(detail.shape, weights.shape) + 1
    if (places < 1).any():
        return []
    step = 2 if places.prod() > _MANY_PLACES and min(places.min(), height, width) > 4 else 1
    rough = cv2.matchTemplate(*((_halved(detail), _halved(weights)) if step > 1 else (detail, weights)), cv2.TM_CCORR)
    peaks: list[tuple[float, np.ndarray]] = []
    while len(peaks) < step or (len(peaks) < _MOST_FITS and peaks[-1][0] >= least):
        _, score, _, (x, y) = cv2.minMaxLoc(rough)
        rough[max(y - height // step, 0) : y + height // step, max(x - width // step, 0) : x + width // step] = -1
        if step > 1:
            left, top = max(2 * x - 2, 0), max(2 * y - 2, 0)
            near = detail[top : 2 * y + height + 3, left : 2 * x + width + 3]
            _, score, _, (x, y) = cv2.minMaxLoc(cv2.matchTemplate(near, weights, cv2.TM_CCORR))
            x, y = left + x, top + y
        peaks.append((score, np.array([x + width / 2, y + height / 2])))
    return peaks


def _halved(image: np.ndarray) -> np.ndarray:
    height, width = (side // 2 for side in image.shape)
    return cv2.resize(image[: 2 * height, : 2 * width], (width, height), interpolation=cv2.INTER_AREA)
