"""Whether a spot's tight box holds all of it. Tokens cannot tell: around a speck they respond as on a logo's rim."""

from collections.abc import Sequence

import numpy as np

from mining.geometry.boxes import scaled
from mining.geometry.coverage import coverage
from mining.geometry.regions import peak_boxes
from mining.miners.base import Sample
from mining.selection.identical import fine_detail
from mining.settings import SelectionSettings

_MEASURED_IMAGES = 9
_SURROUNDINGS = 1.6  # times the wide box


def is_wider_than_its_peak(own: Sample, maps: Sequence[np.ndarray], level: float, settings: SelectionSettings) -> bool:
    """Whether the pixels have much more detail between the box at `level` and the wide box than around that.

    `maps` are one pattern's responses in the first images.
    """
    ratios = []
    for file, responses in zip(own.files[:_MEASURED_IMAGES], maps, strict=False):
        [inner], [outer] = (peak_boxes(responses[None], each) for each in (level, settings.wide_box_level))
        energy = fine_detail(file) ** 2
        core, whole, around = (
            coverage(box[None], *energy.shape) > 0.5 for box in (inner, outer, scaled(outer, _SURROUNDINGS))
        )
        between, beyond = (energy[zone].sum() / max(zone.sum(), 1) for zone in (whole & ~core, around & ~whole))
        ratios.append(between / max(beyond, 1e-6))
    return bool(np.median(ratios) >= settings.wide_spot_detail)
