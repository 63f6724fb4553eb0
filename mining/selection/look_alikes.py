"""Places in the reference that look like a pattern's occurrences."""

import numpy as np

from mining.features.maps import FeatureSet
from mining.geometry.boxes import centres
from mining.geometry.cells import cells_at
from mining.selection.evidence import unit_length


def look_alikes(
    own: FeatureSet, boxes: np.ndarray, reference: FeatureSet, mean: np.ndarray
) -> tuple[float, np.ndarray]:
    """How well the usual reference image matches the cells at `boxes`, as a share of how well they match each other.

    Also gives each reference image's best match, [images, 2]: x and y as shares.
    """
    cells = unit_length(cells_at(own.grids, centres(boxes)) - mean)
    total = cells.sum(axis=0)
    among_themselves = np.median(cells @ total - 1) / max(len(cells) - 1, 1)
    best, points = [], []
    for grid in reference.grids:
        cosines = unit_length(grid - mean) @ (total / len(cells))
        best.append(cosines.max())
        points.append((np.array(np.unravel_index(cosines.argmax(), cosines.shape)) + 0.5)[::-1] / grid.shape[1::-1])
    return float(np.median(best) / max(among_themselves, 1e-6)), np.array(points)
