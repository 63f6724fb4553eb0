"""An overlay: something with the same pixels in many images, such as a watermark, a logo or a date stamp."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from mining.audit.detail import Picture
from mining.audit.template import Fit, Template

_PLACE_MARGIN = 0.04  # of the picture's side
_SCALE_TOLERANCE = 0.035


@dataclass(frozen=True)
class Overlay:
    template: Template
    centres: np.ndarray  # the box in which its centre may lie, as shares of the picture
    sizes: np.ndarray  # [units, 2]: its lowest and highest scale for each of `_units`; zero if it does not follow that
    threshold: float = np.inf

    @staticmethod
    def around(template: Template, pictures: Sequence[Picture], fits: Mapping[int, Fit]) -> "Overlay":
        """One that is looked for in places and sizes like those of the fits. Fewer fits leave more room."""
        room = 2 / len(fits)
        places = np.array([fit.centre / pictures[picture].size for picture, fit in fits.items()])
        margin = _PLACE_MARGIN + max(4 * room, 0.2) * np.ptp(places, axis=0)
        centres = np.concatenate([places.min(axis=0) - margin, places.max(axis=0) + margin]).clip(0, 1)

        ratios = np.log([fit.scale / _units(pictures[picture]) for picture, fit in fits.items()])
        low, high = np.quantile(ratios, [0.1, 0.9], axis=0)
        slack = _SCALE_TOLERANCE + np.minimum(max(room, 0.2) * (high - low), 0.08)
        fitting = high - low <= 1.2 * (high - low).min() + _SCALE_TOLERANCE
        return Overlay(template, centres, np.exp([low - slack, high + slack]).T * fitting[:, None])

    def best_fit(self, picture: Picture) -> Fit:
        ranges = (self.sizes * _units(picture)[:, None])[self.sizes[:, 0] > 0].clip(1 / 8, 8)
        scales = self.template.scales_between(*ranges.T)
        return self.template.best_fit(picture, self.centres * np.tile(picture.size, 2), scales)

    def box(self, picture: Picture, fit: Fit) -> np.ndarray:
        """As shares of the picture."""
        return (self.template.box(fit) / np.tile(picture.size, 2)).clip(0, 1)


def _units(picture: Picture) -> np.ndarray:
    """What a mark's size may follow, in the picture's pixels: an original pixel, or one of the sides."""
    width, height = picture.size
    return np.array([width / picture.width, width, height, min(width, height), max(width, height)])
