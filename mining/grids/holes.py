"""Cutting the inside out of uniform regions, where patterns multiply and say nothing."""

import numpy as np
from numpy.typing import ArrayLike

from mining.grids.inputs import HOLE, checked_grid


def cut_holes(labels: ArrayLike) -> np.ndarray:
    """A copy of a grid with a hole wherever all eight neighbours share a node's label. The border is never cut."""
    return hollowed(checked_grid(labels, "The grid").labels)


def hollowed(grids: np.ndarray) -> np.ndarray:
    """The same for [..., rows, columns] of labels that need no check."""
    across = (grids[..., :-2] == grids[..., 1:-1]) & (grids[..., 1:-1] == grids[..., 2:])
    down = (grids[..., :-2, :] == grids[..., 1:-1, :]) & (grids[..., 1:-1, :] == grids[..., 2:, :])
    cut = grids.astype(np.int32)
    cut[..., 1:-1, 1:-1][across[..., :-2, :] & across[..., 1:-1, :] & across[..., 2:, :] & down[..., 1:-1]] = HOLE
    return cut
