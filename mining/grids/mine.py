"""The miner's front door."""

import math
from dataclasses import dataclass, field
from fractions import Fraction

import numpy as np
from numpy.typing import ArrayLike

from mining.errors import InputError
from mining.grids.batches import thread_count
from mining.grids.inputs import Grid, GridsLike, checked_grids
from mining.grids.lattice import Lattice, lay_out
from mining.grids.limits import Bounds, Limits
from mining.grids.matching import Matcher, Occurrences
from mining.grids.patterns import Patterns
from mining.grids.search import Search
from mining.grids.shape import CELLS, GENERAL, INDUCED

DEFAULT_BUDGET = 4000


@dataclass(frozen=True, eq=False)
class MinedGrids:
    """Frequent patterns, the most frequent first and the smallest first among equals."""

    patterns: Patterns
    supports: np.ndarray  # By pattern: the number of grids that hold it.
    counts: np.ndarray  # By pattern: the number of its occurrences.
    support: int  # Every pattern that is in this many grids is listed, unless a limit cut the search short.
    cut_by: tuple[str, ...]  # The fields of `Limits` that did.
    grids: list[Grid] = field(repr=False)

    def __len__(self) -> int:
        return len(self.patterns)

    @property
    def complete(self) -> bool:
        return not self.cut_by

    def occurrences(self, indices: ArrayLike | None = None) -> Occurrences:
        """Where the patterns with these indices (by default, all) lie in the mined grids."""
        chosen = np.arange(len(self)) if indices is None else np.unique(np.arange(len(self))[np.asarray(indices, int)])
        found = Matcher(self.patterns.take(chosen)).locate(self.grids)
        return found._replace(pattern=chosen[found.pattern])


def mine_grids(
    grids: GridsLike,
    support: int | float | None = None,
    *,
    budget: int | None = None,
    induced: bool = False,
    limits: Limits | None = None,
    threads: int | None = None,
) -> MinedGrids:
    """Finds every connected pattern that recurs in labelled 2-D grids, up to translation and rotation.

    Args:
        grids: 2-D integer arrays with -1 for a hole, or `Grid`s when edges have labels too.
        support: How many grids must hold a pattern: a number, or as a float their share.
        budget: Use the highest support that gives at least this many patterns, but none below `support`.
            With neither argument, the budget is 4,000.
        induced: Only patterns with every edge that lies between their nodes.
        limits: Bounds on time and memory. The result says when one cut the search short.
        threads: All cores by default. The result does not depend on it.
    """
    checked = checked_grids(grids)
    if support is None and budget is None:
        budget = DEFAULT_BUDGET
    if budget is not None and (not isinstance(budget, int | np.integer) or budget < 1):
        raise InputError(f"The budget must be a positive number of patterns, not {budget!r}.")
    bounds = Bounds(len(checked), _grid_count(support, len(checked)), budget, limits or Limits())
    form = GENERAL if not induced else INDUCED if checked[0].edge_labelled else CELLS
    lattice = lay_out(checked)
    found, tree = Search(lattice, form, bounds, thread_count(threads)).run()
    patterns = Patterns(*_codes(found, tree, lattice), found["symmetry"].astype(np.int32), induced)
    counts = found["places"] // found["symmetry"]
    return MinedGrids(patterns, found["support"].copy(), counts, bounds.support, bounds.cut_by, checked)


def _grid_count(support: int | float | None, grids: int) -> int:
    if support is None:
        return 1
    if isinstance(support, float | np.floating) and 0 < support <= 1:
        return math.ceil(Fraction(str(support)) * grids)  # In floating point, 0.07 * 100 is above 7.
    if isinstance(support, int | np.integer) and 1 <= support <= grids:
        return int(support)
    raise InputError(
        f"A support of {support!r} is impossible. It counts the grids that hold a pattern: give 1 to {grids}."
    )


def _codes(last_steps: np.ndarray, tree: np.ndarray, lattice: Lattice) -> tuple[np.ndarray, np.ndarray]:
    """The steps and starts of `Patterns`, by following each last step back to its root."""
    starts = np.append(0, np.cumsum(last_steps["length"]))
    rows = np.concatenate([_public_steps(tree, lattice), _public_steps(last_steps, lattice)])
    sources = np.empty(starts[-1], np.int32)
    ends, ancestors = starts[1:] - 1, last_steps["parent"]
    sources[ends] = np.arange(len(tree), len(rows))
    while len(ends):
        ends = ends - 1
        sources[ends] = ancestors
        ancestors = tree["parent"][ancestors]
        ends, ancestors = ends[ancestors >= 0], ancestors[ancestors >= 0]
    return rows.take(sources, axis=0), starts


def _public_steps(steps: np.ndarray, lattice: Lattice) -> np.ndarray:
    tokens = steps["token"]
    return np.column_stack(
        [steps["row"], steps["column"], steps["slot"] & 3, lattice.labels[tokens], lattice.edges[tokens]]
    )
