"""Cutting the inside out of uniform regions, where patterns multiply and say nothing."""

import numpy as np
from numpy.typing import ArrayLike

from mining.grids.inputs import HOLE, checked_grid


def cut_holes(labels: ArrayLike) -> np.ndarray:
    """A copy of a grid with a hole wherever all eight neighbours share a node's label. The border is never cut."""
    grid = checked_grid(labels, "The grid").labels
    uniform_across = (grid[:, :-2] == grid[:, 1:-1]) & (grid[:, 1:-1] == grid[:, 2:])
    uniform_down = (grid[:-2] == grid[1:-1]) & (grid[1:-1] == grid[2:])
    cut = grid.copy()
    cut[1:-1, 1:-1][uniform_across[:-2] & uniform_across[1:-1] & uniform_across[2:] & uniform_down[:, 1:-1]] = HOLE
    return cut
