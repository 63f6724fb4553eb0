"""All grids in one flat array, so that extending an occurrence is one look-up.

A *site* is an index into that array, and holds a *token*: a small number for a pair (node label, edge label), with 0
for nothing. A *place* is `4 * site + rotation`: where a pattern's first node lies, and how the pattern is turned.

Without edge labels a cell is one site. With them it is 3 x 3 sites: the node in the centre, and on each side a *port*
that holds the node's label with the label of the edge on that side.
"""

from typing import NamedTuple

import numpy as np

from mining.errors import InputError
from mining.grids.compiled import Integers, helper
from mining.grids.inputs import HOLE, Grid

# Directions and rotations go clockwise: right, down, left, up.
ROW_STEP = np.array([0, 1, 0, -1], np.int32)
COLUMN_STEP = np.array([1, 0, -1, 0], np.int32)
UNLABELLED = -2  # The edge label of a token that has none.
MAX_SITES = 2**25
BLOCK = 16  # Grids start at multiples of this many sites, which keeps the table of owners small.
DIRECT_LABELS = 2**13  # Smaller labels serve as their own tokens, which saves a sort.


class Lattice(NamedTuple):
    tokens: np.ndarray  # By site.
    owners: np.ndarray  # The grid of each block of sites.
    starts: np.ndarray  # Each grid's first site, and the end of the last.
    moves: np.ndarray  # By grid and direction: the distance to the next site. Direction 4 repeats direction 0.
    labels: np.ndarray  # By token, in ascending order.
    edges: np.ndarray  # By token.
    cell_size: int


def lay_out(grids: list[Grid]) -> Lattice:
    cell_size = 3 if grids[0].edge_labelled else 1
    shapes = np.array([grid.labels.shape for grid in grids]) * cell_size
    # An empty margin stops every pattern at the border. One column of it serves both sides.
    heights, strides = shapes[:, 0] + 2, shapes[:, 1] + 1
    blocks = -(-heights * strides // BLOCK)
    starts = np.append(0, np.cumsum(blocks) * BLOCK)
    if starts[-1] > MAX_SITES:
        raise InputError(
            f"The grids are too large: with their margins they may hold {MAX_SITES // cell_size**2:,} cells. "
            "Take fewer at a time."
        )
    sites = np.full(starts[-1], HOLE, np.int32 if cell_size == 1 else np.int64)
    for grid, start, height, stride in zip(grids, starts.tolist(), heights.tolist(), strides.tolist(), strict=False):
        inside = sites[start : start + height * stride].reshape(height, stride)[1:-1, 1:]
        inside[:] = grid.labels if cell_size == 1 else _with_ports(grid)
    tokens, labels, edges = _label_tokens(sites) if cell_size == 1 else _symbol_tokens(sites)
    moves = strides[:, None] * ROW_STEP[[0, 1, 2, 3, 0]] + COLUMN_STEP[[0, 1, 2, 3, 0]]
    owners = np.repeat(np.arange(len(grids), dtype=np.int32), blocks)
    return Lattice(tokens, owners, starts, moves, labels, edges, cell_size)


def symbols(labels: np.ndarray, edges: Integers) -> np.ndarray:
    """Pairs (node label, edge label) as single numbers that sort as the pairs do."""
    return np.where(labels == HOLE, HOLE, (labels.astype(np.int64) << 32) + edges - UNLABELLED)


def _with_ports(grid: Grid) -> np.ndarray:
    labels = grid.labels
    sites = np.full((3 * labels.shape[0], 3 * labels.shape[1]), HOLE, np.int64)
    sites[1::3, 1::3] = symbols(labels, UNLABELLED)
    sites[1::3, 2:-1:3] = symbols(labels[:, :-1], grid.horizontal)
    sites[1::3, 3::3] = symbols(labels[:, 1:], grid.horizontal)
    sites[2:-1:3, 1::3] = symbols(labels[:-1], grid.vertical)
    sites[3::3, 1::3] = symbols(labels[1:], grid.vertical)
    return sites


def _label_tokens(sites: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    largest = sites.max()
    if largest >= DIRECT_LABELS:
        return _symbol_tokens(symbols(sites, UNLABELLED))
    labels = np.arange(HOLE, largest + 1, dtype=np.int32)
    sites -= HOLE
    return sites, labels, np.full_like(labels, UNLABELLED)


def _symbol_tokens(sites: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    alphabet = np.unique(sites)
    labels, edges = alphabet >> 32, (alphabet & 0xFFFFFFFF) + UNLABELLED
    return np.searchsorted(alphabet, sites).astype(np.int32), labels.astype(np.int32), edges.astype(np.int32)


@helper
def probe_offset(row: Integers, column: Integers, direction: Integers, cell_size: int) -> tuple[Integers, Integers]:
    """The rows and columns of sites from a pattern's first node to the token of a step into (row, column)."""
    to_port = cell_size // 2
    return cell_size * row - to_port * ROW_STEP[direction], cell_size * column - to_port * COLUMN_STEP[direction]


@helper
def frame(lattice: Lattice, place: int) -> tuple[Integers, Integers, int, int]:
    """A place's grid and site, and the distances in sites of one row and one column of the pattern lying there."""
    # Unsigned indices spare numba its check for negative ones, here and in the other inner loops.
    site, rotation = np.uint32(place >> 2), np.uint32(place & 3)
    grid = np.uint32(lattice.owners[np.uint32(site // BLOCK)])
    return grid, site, lattice.moves[grid, np.uint32(rotation + 1)], lattice.moves[grid, rotation]
