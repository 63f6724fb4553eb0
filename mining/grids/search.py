"""The search: all codes of one length are extended together, so small patterns come before large ones."""

from functools import partial

import numpy as np

from mining.grids.batches import even_ranges, in_batches
from mining.grids.extension import STEP, Frontier, collect_places, collect_roots, empty_counters, find_extensions
from mining.grids.lattice import UNLABELLED, Lattice
from mining.grids.limits import Bounds
from mining.grids.shape import empty_shape

NEW_SLOTS = 4  # What a new node adds to the slots that a pattern inherits.
WORK_PER_STEP = 16  # A slot's canonicity tests take about as long as this many look-ups for each step of the code.
CHUNK = 2**20  # Roughly the most extensions that are found before the support can rise again.


class Search:
    def __init__(self, lattice: Lattice, form: int, bounds: Bounds, threads: int) -> None:
        self.lattice, self.form, self.bounds, self.threads = lattice, form, bounds, threads
        self.found: list[np.ndarray] = [np.empty(0, STEP)]

    def run(self) -> tuple[np.ndarray, np.ndarray]:
        """The last steps of the frequent patterns, most frequent first, and the tree that holds their prefixes."""
        frontier = self._single_nodes()
        while len(frontier.starts):
            frontier = self._grow(frontier, self._extensions(frontier))
        found = np.concatenate(self.found, dtype=STEP)
        found = found.compress(found["support"] >= self.bounds.support)
        order = np.argsort(-found["support"], kind="stable")
        return found.take(order[: self.bounds.most_patterns]), frontier.tree

    def _single_nodes(self) -> Frontier:
        lattice = self.lattice
        places = 4 * np.bincount(lattice.tokens, minlength=len(lattice.labels)) * (lattice.edges == UNLABELLED)
        places[0] = 0
        roots = np.zeros(len(places), STEP)
        roots["parent"], roots["nodes"], roots["token"], roots["places"] = -1, 1, np.arange(len(places)), places
        roots["support"] = places // 4  # An upper bound is enough.
        frontier = _frontier(roots, 0, 1, np.empty(0, np.int32), np.zeros((len(roots), 2), np.int64))
        ends = frontier.starts.copy()
        collect_roots(lattice, ends, frontier.places)
        roots["places"] = ends - frontier.starts
        return frontier

    def _extensions(self, frontier: Frontier) -> np.ndarray:
        """Every frequent extension of the frontier, canonical or not. The patterns among them are recorded."""
        probes = _probes(frontier.slot_ranges)
        places = frontier.tree["places"][frontier.first :]
        capacity = probes * np.minimum(places // self.bounds.floor, len(self.lattice.labels))
        chunks = []
        # Chunks are cut whatever the number of threads, so that it cannot change the result.
        for first, last in even_ranges(capacity, int(capacity.sum()) // CHUNK + 1):
            job = partial(self._extend, frontier, probes, capacity, first)
            chunk = np.concatenate(in_batches(job, (probes * places)[first:last], self.threads), dtype=STEP)
            chunk = chunk.compress(self.bounds.small_enough(chunk))
            patterns = chunk.compress((chunk["symmetry"] > 0) & (chunk["whole"] > 0))
            self.bounds.record(patterns["support"])
            self.found.append(patterns.compress(patterns["support"] >= self.bounds.floor - 1))
            chunks.append(chunk.compress(chunk["support"] >= self.bounds.floor))
        return np.concatenate(chunks, dtype=STEP)

    def _extend(
        self, frontier: Frontier, probes: np.ndarray, capacity: np.ndarray, offset: int, start: int, stop: int
    ) -> np.ndarray:
        start, stop = offset + start, offset + stop
        shape = empty_shape(frontier.steps + 1)
        counters = empty_counters(probes[start:stop].max(), len(self.lattice.labels))
        out = np.empty(capacity[start:stop].sum(), STEP)
        found = find_extensions(
            self.lattice, frontier, self.form, self.bounds.floor, (start, stop), shape, counters, out
        )
        return out[:found]

    def _grow(self, parents: Frontier, extensions: np.ndarray) -> Frontier:
        """The next frontier: the canonical extensions, with their places."""
        extensions = extensions.compress(extensions["support"] >= self.bounds.floor)
        canonical = np.flatnonzero(extensions["symmetry"])
        slots, slot_ranges = _inherited_slots(extensions, canonical, parents.steps)
        children = extensions.take(canonical)
        chosen = self.bounds.affordable(
            children, _probes(slot_ranges) * (children["places"] + WORK_PER_STEP * (parents.steps + 1))
        )
        children = children[chosen]
        tree = np.concatenate([parents.tree, children], dtype=STEP)
        frontier = _frontier(tree, len(parents.tree), parents.steps + 1, slots, slot_ranges[chosen])
        groups = np.append(np.flatnonzero(_opens_group(children)), len(children))

        def collect(start: int, stop: int) -> None:
            cursors = np.zeros(len(self.lattice.labels), np.uint32)
            collect_places(self.lattice, parents, frontier, groups[start : stop + 1], cursors)

        if len(children):
            in_batches(collect, tree["places"][children["parent"][groups[:-1]]], self.threads)
        return frontier


def _frontier(tree: np.ndarray, first: int, steps: int, slots: np.ndarray, slot_ranges: np.ndarray) -> Frontier:
    """A frontier with room for its places."""
    sizes = tree["places"][first:]
    ends = np.cumsum(sizes + 1)
    places = np.empty(ends[-1] if len(ends) else 0, np.int32)
    return Frontier(tree, first, steps, places, ends - sizes, slots, slot_ranges)


def _probes(slot_ranges: np.ndarray) -> np.ndarray:
    """The most slots that each pattern will try."""
    return slot_ranges[:, 1] - slot_ranges[:, 0] + NEW_SLOTS


def _opens_group(steps: np.ndarray) -> np.ndarray:
    """Which steps differ in parent or slot from the one before."""
    parents, slots = steps["parent"], steps["slot"]
    opens = np.ones(len(steps), bool)
    opens[1:] = (parents[1:] != parents[:-1]) | (slots[1:] != slots[:-1])
    return opens


def _inherited_slots(extensions: np.ndarray, children: np.ndarray, parent_steps: int) -> tuple[np.ndarray, np.ndarray]:
    """A slot that gave the parent nothing frequent gives the child nothing, so a child inherits only the others."""
    if parent_steps == 1:  # A single node tries only its first slot.
        return np.arange(1, 4, dtype=np.int32), np.tile([0, 3], (len(children), 1))
    opens = _opens_group(extensions)
    slot_ranges = np.empty((len(children), 2), np.int64)
    slot_ranges[:, 0] = opens.cumsum()[children]
    slot_ranges[:, 1] = extensions["parent"][opens].searchsorted(extensions["parent"][children], side="right")
    return extensions["slot"][opens], slot_ranges
