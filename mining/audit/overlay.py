"""An overlay: something with the same pixels in many images, such as a watermark, a logo or a date stamp."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mining.audit.detail import Picture
from mining.audit.template import Fit, Template

_PLACE_MARGIN = 0.04  # of the picture's side
_SCALE_TOLERANCE, _MOST_SCALE_SLACK = 0.035, 0.08  # logarithms. Font sizes are whole numbers, so text strays a little


@dataclass(frozen=True)
class Overlay:
    template: Template
    centres: np.ndarray  # the box in which its centre may lie, as shares of the picture
    sizes: np.ndarray  # [units, 2]: its lowest and highest scale for each of `_units`; NaN if it does not follow that
    threshold: float = np.inf

    @staticmethod
    def around(template: Template, pictures: Sequence[Picture], fits: Mapping[int, Fit]) -> "Overlay":
        """One that is looked for in places and sizes like those of the fits. Fewer fits leave more room."""
        room = max(2 / len(fits), 0.1)
        places = np.array([fit.centre / pictures[picture].size for picture, fit in fits.items()])
        margin = _PLACE_MARGIN + 4 * room * np.ptp(places, axis=0)
        centres = np.concatenate([places.min(axis=0) - margin, places.max(axis=0) + margin]).clip(0, 1)

        ratios = np.log([fit.scale / _units(pictures[picture]) for picture, fit in fits.items()])
        low, high = np.quantile(ratios, [0.1, 0.9], axis=0)
        slack = _SCALE_TOLERANCE + np.minimum(2 * room * (high - low), _MOST_SCALE_SLACK)
        follows = high - low <= 1.2 * (high - low).min() + _SCALE_TOLERANCE
        return Overlay(template, centres, np.where(follows, np.exp([low - slack, high + slack]), np.nan).T)

    @staticmethod
    def from_arrays(arrays: Mapping[str, np.ndarray]) -> "Overlay":
        template = Template(arrays["weights"], arrays["colour"], arrays["zoom"].item(), arrays["extent"])
        return Overlay(template, arrays["centres"], arrays["sizes"], arrays["threshold"].item())

    def as_arrays(self) -> dict[str, np.ndarray]:
        look = {name: np.asarray(getattr(self.template, name)) for name in ("weights", "colour", "zoom", "extent")}
        return look | {"centres": self.centres, "sizes": self.sizes, "threshold": np.array(self.threshold)}

    def fits(self, picture: Picture) -> list[Fit]:
        """The best, whatever its score, and then any others that reach the threshold."""
        ranges = (self.sizes * _units(picture)[:, None])[~np.isnan(self.sizes[:, 0])].clip(1 / 3, 8)
        scales = self.template.scales_between(*ranges.T)
        return self.template.fits(picture, self.centres * np.tile(picture.size, 2), scales, self.threshold)

    def box(self, picture: Picture, fit: Fit) -> np.ndarray:
        """As shares of the picture."""
        return (self.template.box(fit) / np.tile(picture.size, 2)).clip(0, 1)

    def also_where(self, other: "Overlay", scale: float) -> "Overlay":
        """Looked for in the other's places and sizes too. The other's template shows the mark at this `scale`."""
        centres = np.append(np.minimum(self.centres, other.centres)[:2], np.maximum(self.centres, other.centres)[2:])
        lowest, highest = np.fmin(self.sizes, scale * other.sizes), np.fmax(self.sizes, scale * other.sizes)
        return replace(self, centres=centres, sizes=np.column_stack([lowest[:, 0], highest[:, 1]]))


def _units(picture: Picture) -> np.ndarray:
    """What a mark's size may follow, in the picture's pixels: an original pixel, or one of the sides."""
    width, height = picture.size
    return np.array([width / picture.width, width, height, min(width, height), max(width, height)])
