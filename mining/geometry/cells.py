"""Lengths in cells, which mean the same in a panorama as in a square."""

import numpy as np

_FEWEST_CELLS_A_SIDE = 16  # a CNN's few cells are too large a unit, so its grid counts as this fine


def cell_size(rows: int, columns: int) -> np.ndarray:
    """The width and height of a cell, as shares of the image."""
    return min((rows * columns) ** 0.5 / _FEWEST_CELLS_A_SIDE, 1) / np.array([columns, rows])
