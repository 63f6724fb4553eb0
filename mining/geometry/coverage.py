"""Boxes on a grid. Apart from `boxes`, because that module's import of scipy would slow the report."""

import numpy as np


def coverage(boxes: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """[rows, columns]: how many of the boxes (left, top, right, bottom as shares) cover a cell, counting parts."""
    return _spans(boxes[:, 1::2], rows).T @ _spans(boxes[:, ::2], columns)


def _spans(ends: np.ndarray, cells: int) -> np.ndarray:
    covered_before = np.clip(ends[:, :, None] * cells - np.arange(cells), 0, 1)
    return covered_before[:, 1] - covered_before[:, 0]
