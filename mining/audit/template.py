"""A mark's look, and where it best fits in a picture."""

from dataclasses import dataclass, field
from typing import NamedTuple

import cv2
import numpy as np

from mining.audit.detail import Picture, detail_of, zoomed

_SLIP = 3.0  # pixels by which a template's length grows from one scale to the next
_LARGEST_STEP = 0.1
_HALO, _OVERHANG = 3, 6  # template pixels: around the mark, and those that may lie outside the picture


class Fit(NamedTuple):
    score: float  # about 1 for a bold mark on a smooth ground, and 0 for no likeness
    centre: np.ndarray  # in the picture's pixels
    scale: float


@dataclass(frozen=True)
class Template:
    weights: np.ndarray  # float32 [height, width] of detail
    colour: np.ndarray  # the direction in the space of colours along which the mark shows best
    zoom: float  # template pixels for each pixel of a picture in which the mark has the scale 1
    _scaled: dict[float, np.ndarray] = field(default_factory=dict, init=False, repr=False, compare=False)

    @property
    def size(self) -> np.ndarray:
        """Width and height in a picture's pixels, at the scale 1."""
        return np.array(self.weights.shape[::-1]) / self.zoom

    def scales_between(self, lowest: np.ndarray | float, highest: np.ndarray | float) -> np.ndarray:
        """Enough scales to fit any in these ranges. They lie on one grid, so that each is resized only once."""
        step = min(_SLIP / max(self.weights.shape), _LARGEST_STEP)
        first, last = (np.rint(np.log(np.atleast_1d(bound)) / step) for bound in (lowest, highest))
        return np.exp(step * np.unique(np.concatenate([np.arange(a, b + 1) for a, b in zip(first, last, strict=True)])))

    def box(self, fit: Fit) -> np.ndarray:
        """Of the mark itself, without the halo that it leaves in the detail."""
        reach = fit.scale * np.maximum(self.size / 2 - _HALO / self.zoom, self.size / 4)
        return np.concatenate([fit.centre - reach, fit.centre + reach])

    def best_fit(self, picture: Picture, centres: np.ndarray, scales: np.ndarray) -> Fit:
        """Among those with a centre in the box `centres`."""
        best = Fit(0.0, (centres[:2] + centres[2:]) / 2, 1.0)
        reach = scales.max() * self.size / 2 + 2 / self.zoom
        start = np.floor(np.maximum(centres[:2] - reach, -_OVERHANG / self.zoom)).astype(int)
        stop = np.ceil(np.minimum(centres[2:] + reach, picture.size + _OVERHANG / self.zoom)).astype(int)
        if (stop <= start).any():
            return best
        detail = detail_of(zoomed(cut(picture.pixels, start, stop), self.zoom), self.colour)
        for scale in scales.tolist():
            weights = self._at(scale)
            if weights.shape[0] <= detail.shape[0] and weights.shape[1] <= detail.shape[1]:
                _, score, _, corner = cv2.minMaxLoc(cv2.matchTemplate(detail, weights, cv2.TM_CCORR))
                if score > best.score:
                    middle = (np.add(corner, np.divide(weights.shape[::-1], 2))) / detail.shape[::-1]
                    best = Fit(score, start + middle * (stop - start), scale)
        return best

    def _at(self, scale: float) -> np.ndarray:
        if scale not in self._scaled:
            weights = zoomed(self.weights, scale, cv2.INTER_CUBIC)
            self._scaled[scale] = weights / (abs(weights).sum() + 1e-6)
        return self._scaled[scale]


def cut(pixels: np.ndarray, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
    """The pixels between two corners (x, y). Beyond the picture, its edge is repeated."""
    size = stop - start
    return cv2.getRectSubPix(pixels, size.tolist(), (start + (size - 1) / 2).tolist())
