"""Lengths in cells, which mean the same in a panorama as in a square."""

from collections.abc import Sequence

import numpy as np

_FEWEST_CELLS_A_SIDE = 16  # a CNN's few cells are too large a unit, so its grid counts as this fine


def cell_size(rows: int, columns: int) -> np.ndarray:
    """The width and height of a cell, as shares of the image."""
    return min((rows * columns) ** 0.5 / _FEWEST_CELLS_A_SIDE, 1) / np.array([columns, rows])


def cells_at(grids: Sequence[np.ndarray], points: np.ndarray) -> np.ndarray:
    """What each of [rows, columns, ...] holds at its own points. These are [grids, ..., 2]: x and y as shares."""
    places = ((own * grid.shape[1::-1]).astype(int).T for grid, own in zip(grids, points, strict=True))
    return np.stack([grid[row, column] for grid, (column, row) in zip(grids, places, strict=True)])
