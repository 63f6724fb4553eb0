"""The unit of work of both `mine` and the paper's experiment: one class, without one of its folds."""

from collections.abc import Sequence

import numpy as np

from mining.grids import Limits, MinedGrids, mine_grids

# A unit may take about a second and 130 MB. Real classes need a tenth of that.
_WORK = 5 * 10**8
_OCCURRENCES = 2**24


def outside_fold(images: int, fold: int, folds: int) -> np.ndarray:
    """A mask of a class's training images. They come in a shuffled order, so the folds are dealt in turn."""
    return np.arange(images) % folds != fold


def mine_fold(grids: Sequence[np.ndarray], budget: int, most_nodes: int = Limits.nodes) -> MinedGrids:
    """The node-induced patterns of the highest support that meets the budget. A pattern of one image is none."""
    limits = Limits(nodes=most_nodes, occurrences=_OCCURRENCES, work=_WORK)
    return mine_grids(grids, min(2, len(grids)), budget=budget, induced=True, limits=limits, threads=1)
