"""Finding many known patterns in new grids. Their codes form a prefix tree, so a shared prefix is tested once."""

from typing import NamedTuple

import numpy as np

from mining.errors import InputError
from mining.grids.batches import in_batches, thread_count
from mining.grids.compiled import helper, kernel
from mining.grids.inputs import GridsLike, checked_grids
from mining.grids.lattice import Lattice, lay_out, symbols
from mining.grids.patterns import EDGE, LABEL, Patterns
from mining.grids.trie import Trie, build_trie, find_entry

MAX_OCCURRENCES = 20_000_000
LOOK_UPS_PER_SITE = 16  # Typical; it only decides whether threads are worth starting.


class Occurrences(NamedTuple):
    """Parallel arrays, ordered by grid. Each occurrence is listed once, however symmetric its pattern."""

    pattern: np.ndarray
    grid: np.ndarray
    rotation: np.ndarray  # Clockwise quarter turns of the pattern.
    top: np.ndarray  # The bounding box in cells.
    left: np.ndarray
    height: np.ndarray
    width: np.ndarray


class Matcher:
    """Counts and locates a fixed set of patterns. Build it once; threads may share it."""

    def __init__(self, patterns: Patterns) -> None:
        self.patterns = patterns
        self._edge_labelled = patterns.edge_labelled
        self._alphabet, tokens = np.unique(
            symbols(patterns.steps[:, LABEL], patterns.steps[:, EDGE]), return_inverse=True
        )
        self._trie = build_trie(patterns, tokens + 1, cell_size=3 if self._edge_labelled else 1)
        self._extents = patterns.extents()

    def count(self, grids: GridsLike, threads: int | None = None) -> np.ndarray:
        """The number of occurrences, by grid and pattern."""
        lattice = self._lay_out(grids)
        counts = np.zeros((len(lattice.moves), len(self.patterns)), np.int32)

        def count_batch(start: int, stop: int) -> None:
            _count(lattice, self._trie, (start, stop), *self._working_space(), counts)

        in_batches(count_batch, np.diff(lattice.starts) * LOOK_UPS_PER_SITE, thread_count(threads))
        return counts

    def locate(self, grids: GridsLike) -> Occurrences:
        lattice = self._lay_out(grids)
        found = np.empty((min(4 * len(lattice.tokens), MAX_OCCURRENCES), 2), np.int32)
        total = _locate(lattice, self._trie, *self._working_space(), found, MAX_OCCURRENCES)
        if total > MAX_OCCURRENCES:
            raise InputError(f"There are over {MAX_OCCURRENCES:,} occurrences. Take fewer patterns or grids at a time.")
        if total > len(found):
            found = np.empty((total, 2), np.int32)
            _locate(lattice, self._trie, *self._working_space(), found, MAX_OCCURRENCES)
        return self._boxes(lattice, *found[:total].T)

    def _lay_out(self, grids: GridsLike) -> Lattice:
        """The grids in the tokens of the patterns, with 0 for whatever no pattern holds."""
        checked = checked_grids(grids)
        if len(self.patterns) and checked[0].edge_labelled != self._edge_labelled:
            raise InputError("The patterns and the grids must both have edge labels, or neither.")
        lattice = lay_out(checked)
        present = symbols(lattice.labels, lattice.edges)
        after = np.searchsorted(self._alphabet, present, side="right")
        known = after > np.searchsorted(self._alphabet, present)
        return lattice._replace(tokens=(after * known).astype(np.int32).take(lattice.tokens))

    def _working_space(self) -> tuple[np.ndarray, np.ndarray]:
        return np.empty(4 * len(self._trie.probes) + 1, np.uint32), np.empty(4 * len(self.patterns) + 1, np.uint32)

    def _boxes(self, lattice: Lattice, pattern: np.ndarray, place: np.ndarray) -> Occurrences:
        site, rotation = np.divmod(place, 4)
        grid = np.searchsorted(lattice.starts, site, side="right") - 1
        row, column = (
            np.array(np.divmod(site - lattice.starts[grid], lattice.moves[grid, 1])) - 1
        ) // lattice.cell_size
        low, high = self._extents
        reach = np.column_stack([high[:, 1], high[:, 0], -low[:, 1], -low[:, 0]])
        right, down, left, up = (reach[pattern, (direction - rotation) % 4] for direction in range(4))
        return Occurrences(pattern, grid, rotation, row - up, column - left, up + down + 1, left + right + 1)


@helper
def _match_site(lattice: Lattice, trie: Trie, grid: int, site: int, queue: np.ndarray, hits: np.ndarray) -> int:
    """Writes `4 * pattern + rotation` for each pattern whose first node lies on the site, and returns their number."""
    first = find_entry(trie, 0, lattice.tokens[site]).probe
    if not first:
        return 0
    for turn in range(4):
        queue[turn] = 4 * first + turn
    done, queued, found = 0, 4, 0
    # Every write is made, and only the wanted ones are kept: that is cheaper than a branch.
    while done < queued:
        index, rotation = np.uint32(queue[np.uint32(done)] >> 2), np.uint32(queue[np.uint32(done)] & 3)
        probe = trie.probes[index]
        down, right = lattice.moves[np.uint32(grid), np.uint32(rotation + 1)], lattice.moves[np.uint32(grid), rotation]
        entry = find_entry(trie, index, lattice.tokens[np.uint32(site + probe.rows * down + probe.columns * right)])
        queue[np.uint32(queued)] = 4 * (index + 1) + rotation
        queued += probe.has_sibling
        queue[np.uint32(queued)] = 4 * entry.probe + rotation
        queued += entry.probe != 0
        hits[np.uint32(found)] = 4 * entry.pattern + rotation
        found += rotation < entry.rotations
        done += 1
    return found


@kernel
def _count(
    lattice: Lattice, trie: Trie, grids: tuple[int, int], queue: np.ndarray, hits: np.ndarray, counts: np.ndarray
) -> None:
    for grid in range(grids[0], grids[1]):
        for site in range(lattice.starts[grid], lattice.starts[grid + 1]):
            for hit in range(_match_site(lattice, trie, grid, site, queue, hits)):
                counts[grid, hits[hit] >> 2] += 1


@kernel
def _locate(lattice: Lattice, trie: Trie, queue: np.ndarray, hits: np.ndarray, out: np.ndarray, most: int) -> int:
    """Writes as many (pattern, place) as fit, and returns how many there are, giving up past `most`."""
    total = 0
    for grid in range(len(lattice.moves)):
        for site in range(lattice.starts[grid], lattice.starts[grid + 1]):
            for hit in range(_match_site(lattice, trie, grid, site, queue, hits)):
                if total < len(out):
                    out[total, 0], out[total, 1] = hits[hit] >> 2, 4 * site + (hits[hit] & 3)
                total += 1
            if total > most:
                return total
    return total
