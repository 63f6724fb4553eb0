"""The miner's inner loops: count the extensions of patterns, then collect the occurrences of those worth growing."""

from typing import NamedTuple

import numpy as np
from numba import njit
from numba.extending import register_jitable

from mining.grids.inputs import NO_EDGE
from mining.grids.lattice import UNLABELLED, Lattice, frame, probe_offset
from mining.grids.shape import (
    INDUCED,
    Shape,
    add_node,
    closing_deadline,
    is_free,
    symmetry,
    take_step,
    target,
    undo_step,
)

# A pattern, as the last step of its code. `symmetry` is 0 when the code is not canonical. `places` counts each
# occurrence once for each symmetry. A pattern is not `whole` while an induced edge is still to be added.
STEP = np.dtype(
    [(name, np.int32) for name in ("parent", "slot", "row", "column", "token", "length", "nodes", "support", "places")]
    + [("symmetry", np.int16), ("whole", np.int16)]
)
TALLY = np.dtype([("support", np.int32), ("places", np.int32), ("last_grid", np.int32)])


class Frontier(NamedTuple):
    """The patterns to extend next. Their codes are equally long, and they end the tree of all patterns so far."""

    tree: np.ndarray  # Of STEP.
    first: int  # The tree's index of the frontier's first pattern.
    steps: int
    places: np.ndarray
    starts: np.ndarray  # By pattern: where its places start. One spare element precedes each list.
    slots: np.ndarray  # The slots through which the patterns' parents had a frequent extension.
    slot_ranges: np.ndarray  # By pattern: the part of `slots` that comes after its own.


class Counters(NamedTuple):
    """Working space for counting one pattern's extensions, by probe: one probe for each slot to try."""

    probes: np.ndarray  # Slot, row offset, column offset, number of distinct tokens met.
    tallies: np.ndarray  # Of TALLY, by probe and token. All zero between patterns.
    met: np.ndarray  # The distinct tokens.


def empty_counters(probes: int, tokens: int) -> Counters:
    return Counters(
        np.empty((probes, 4), np.int32), np.zeros((probes, tokens), TALLY), np.empty((probes, tokens + 1), np.int32)
    )


@register_jitable
def _rebuild(shape: Shape, form: int, lattice: Lattice, frontier: Frontier, pattern: int) -> None:
    index = frontier.first + pattern
    for step in range(frontier.steps - 1, -1, -1):
        last = frontier.tree[index]
        _write_step(shape, lattice, step, last.slot, last.token)
        index = last.parent
    add_node(shape, 0, 0, 0, shape.code[0, 1])
    nodes = 1
    for step in range(1, frontier.steps):
        nodes = take_step(shape, form, nodes, step)


@register_jitable
def _write_step(shape: Shape, lattice: Lattice, step: int, slot: int, token: int) -> None:
    shape.code[step, 0], shape.code[step, 1], shape.code[step, 2] = slot, lattice.labels[token], lattice.edges[token]


@register_jitable
def _choose_slots(counters: Counters, shape: Shape, form: int, frontier: Frontier, pattern: int) -> int:
    """Sets the slots to try: the later ones that served the parent, and those of a node that the last step added."""
    if frontier.steps == 1:
        counters.probes[0, 0] = 0  # Any edge can be turned to point right.
        return 1
    last = frontier.tree[frontier.first + pattern]
    probes = 0
    for index in range(frontier.slot_ranges[pattern, 0], frontier.slot_ranges[pattern, 1]):
        counters.probes[probes, 0] = frontier.slots[index]
        probes += is_free(shape, form, last.nodes, frontier.slots[index])
    for slot in range(4 * frontier.tree[last.parent].nodes, 4 * last.nodes):
        counters.probes[probes, 0] = slot
        probes += is_free(shape, form, last.nodes, slot)
    return probes


@register_jitable
def _aim(counters: Counters, probes: int, shape: Shape, cell_size: int) -> None:
    for probe in range(probes):
        row, column = target(shape, counters.probes[probe, 0])
        offset = probe_offset(row, column, counters.probes[probe, 0] & 3, cell_size)
        counters.probes[probe, 1], counters.probes[probe, 2], counters.probes[probe, 3] = offset[0], offset[1], 0


@register_jitable
def _tally(counters: Counters, probes: int, lattice: Lattice, places: np.ndarray) -> None:
    """Counts the tokens under each probe over all places. Branches here would be mispredicted, so there are none."""
    for place in places:
        grid, site, down, right = frame(lattice, place)
        for probe in range(np.uint32(probes)):
            token = lattice.tokens[
                np.uint32(site + counters.probes[probe, 1] * down + counters.probes[probe, 2] * right)
            ]
            tally = counters.tallies[probe, np.uint32(token)]
            counters.met[probe, np.uint32(counters.probes[probe, 3])] = token
            counters.probes[probe, 3] += tally.places == 0
            tally.places += 1
            tally.support += tally.last_grid != grid + 1
            tally.last_grid = grid + 1


@register_jitable
def _judge(child: np.record, shape: Shape, form: int, nodes: int, step: int) -> None:
    """Fills in what follows from the shape of a child, whose last step is already written in the code."""
    child.row, child.column = target(shape, child.slot)
    child.length = step + 1
    child.nodes = take_step(shape, form, nodes, step)
    deadline = closing_deadline(shape, child.nodes) if form == INDUCED else 0
    child.whole = deadline == 0
    disconnected = shape.code[step, 2] == NO_EDGE and (form != INDUCED or child.nodes > nodes)
    child.symmetry = 0 if disconnected or 0 < deadline < child.slot else symmetry(shape, form, child.nodes)
    undo_step(shape, nodes, child.slot)


@njit(cache=True, nogil=True)
def find_extensions(
    lattice: Lattice,
    frontier: Frontier,
    form: int,
    support: int,
    patterns: tuple[int, int],
    shape: Shape,
    counters: Counters,
    out: np.ndarray,
) -> int:
    """Writes the frequent extensions of a range of the frontier to `out`, by parent and slot. Returns their number."""
    found = 0
    for pattern in range(patterns[0], patterns[1]):
        parent, start = frontier.tree[frontier.first + pattern], frontier.starts[pattern]
        if parent.support < support:
            continue
        _rebuild(shape, form, lattice, frontier, pattern)
        probes = _choose_slots(counters, shape, form, frontier, pattern)
        _aim(counters, probes, shape, lattice.cell_size)
        _tally(counters, probes, lattice, frontier.places[start : start + parent.places])
        for probe in range(probes):
            for index in range(counters.probes[probe, 3]):
                token = counters.met[probe, index]
                tally = counters.tallies[probe, token]
                # The first node has a pattern's smallest label. This test also rules out holes.
                if tally.support >= support and lattice.labels[token] >= shape.code[0, 1]:
                    child = out[found]
                    child.parent, child.slot, child.token = frontier.first + pattern, counters.probes[probe, 0], token
                    child.support, child.places = tally.support, tally.places
                    _write_step(shape, lattice, frontier.steps, child.slot, token)
                    _judge(child, shape, form, parent.nodes, frontier.steps)
                    found += 1
                tally.support = tally.places = tally.last_grid = 0
    return found


@njit(cache=True, nogil=True)
def collect_places(
    lattice: Lattice, parents: Frontier, children: Frontier, groups: np.ndarray, cursors: np.ndarray
) -> None:
    """Fills in the places of some children. `groups` bounds their runs that share a parent and a slot."""
    # Unwanted tokens have cursor 0, and overwrite a spare element: that is cheaper than a branch.
    spare = children.starts[groups[0]] - 1
    out = children.places[spare:]
    for group in range(len(groups) - 1):
        for child in range(groups[group], groups[group + 1]):
            cursors[children.tree[children.first + child].token] = children.starts[child] - spare
        step = children.tree[children.first + groups[group]]
        rows, columns = probe_offset(step.row, step.column, step.slot & 3, lattice.cell_size)
        start = parents.starts[step.parent - parents.first]
        for place in parents.places[start : start + parents.tree[step.parent].places]:
            _, site, down, right = frame(lattice, place)
            token = np.uint32(lattice.tokens[np.uint32(site + rows * down + columns * right)])
            out[cursors[token]] = place
            cursors[token] += cursors[token] != 0
        for child in range(groups[group], groups[group + 1]):
            cursors[children.tree[children.first + child].token] = 0


@njit(cache=True, nogil=True)
def collect_roots(lattice: Lattice, cursors: np.ndarray, places: np.ndarray) -> None:
    """Writes the four places of every node at the cursor of its token."""
    for site, token in enumerate(lattice.tokens):
        if token and lattice.edges[token] == UNLABELLED:
            for rotation in range(4):
                places[cursors[token] + rotation] = 4 * site + rotation
            cursors[token] += 4
