"""One list of overlays for a job, although each target is searched on its own."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mining.audit.detail import Picture
from mining.audit.overlay import Overlay
from mining.audit.search import Found
from mining.audit.template import cut
from mining.features.maps import Arrays

_LARGEST_RATIO = 2.0  # between the scales at which two templates show one mark


class Sighting(NamedTuple):
    """An overlay as one target showed it."""

    overlay: Overlay
    images: int
    example: np.ndarray  # the pixels around its best fit
    scale: float  # of that fit

    @staticmethod
    def of(found: Found, pictures: Sequence[Picture]) -> "Sighting":
        picture, fit = max(found.fits.items(), key=lambda item: item[1].score)
        reach = np.ceil(0.75 * fit.scale * found.overlay.template.size).astype(int)
        example = cut(pictures[picture].pixels, fit.centre.astype(int) - reach, fit.centre.astype(int) + reach)
        return Sighting(found.overlay, len(found.fits), example, fit.scale)

    @staticmethod
    def from_arrays(arrays: Arrays) -> "Sighting":
        return Sighting(Overlay.from_arrays(arrays), arrays["images"].item(), arrays["example"], arrays["scale"].item())

    def as_arrays(self) -> Arrays:
        return self.overlay.as_arrays() | {name: np.asarray(getattr(self, name)) for name in self._fields[1:]}


def merged(sightings: Sequence[Sighting], most: int) -> list[Overlay]:
    """The distinct overlays, most frequent first."""
    overlays: list[Overlay] = []
    for sighting in sorted(sightings, key=lambda each: -each.images):
        example = Picture(sighting.example, *sighting.example.shape[1::-1])
        for number, overlay in enumerate(overlays):
            scales = overlay.template.scales_between(1 / _LARGEST_RATIO, _LARGEST_RATIO)
            fit = overlay.template.fits(example, np.append([0, 0], example.size), scales)[0]
            covered = (fit.scale * overlay.template.size / (sighting.scale * sighting.overlay.template.size)).prod()
            if fit.score >= overlay.threshold and covered > 0.5:
                overlays[number] = overlay.also_where(sighting.overlay, fit.scale / sighting.scale)
                break
        else:
            overlays += [sighting.overlay] * (len(overlays) < most)
    return overlays
