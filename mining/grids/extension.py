"""The miner's inner loops: count the extensions of patterns, then collect the occurrences of those worth growing."""

from typing import NamedTuple

import numpy as np

from mining.grids.compiled import helper, kernel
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
    """Working space for counting one pattern's extensions."""

    slots: np.ndarray
    tallies: np.ndarray  # Of TALLY, by token. All zero between slots.
    met: np.ndarray  # The distinct tokens of one slot.


def empty_counters(slots: int, tokens: int) -> Counters:
    return Counters(np.empty(slots, np.int32), np.zeros(tokens, TALLY), np.empty(tokens + 1, np.int32))


@helper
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


@helper
def _write_step(shape: Shape, lattice: Lattice, step: int, slot: int, token: int) -> None:
    shape.code[step, 0], shape.code[step, 1], shape.code[step, 2] = slot, lattice.labels[token], lattice.edges[token]


@helper
def _choose_slots(slots: np.ndarray, shape: Shape, form: int, frontier: Frontier, pattern: int) -> int:
    """Lists and counts the slots to try: the later ones that served the parent, and those of a newly added node."""
    if frontier.steps == 1:
        slots[0] = 0  # Any edge can be turned to point right.
        return 1
    last = frontier.tree[frontier.first + pattern]
    chosen = 0
    for slot in frontier.slots[frontier.slot_ranges[pattern, 0] : frontier.slot_ranges[pattern, 1]]:
        slots[chosen] = slot
        chosen += is_free(shape, form, slot)
    for slot in range(4 * frontier.tree[last.parent].nodes, 4 * last.nodes):
        slots[chosen] = slot
        chosen += is_free(shape, form, slot)
    return chosen


@helper
def _tally(counters: Counters, lattice: Lattice, places: np.ndarray, rows: int, columns: int) -> int:
    """Counts the tokens at one offset from all places, and returns how many are distinct."""
    distinct = 0
    # A branch here would often be mispredicted, so there is none.
    for place in places:
        grid, site, down, right = frame(lattice, place)
        token = np.uint32(lattice.tokens[np.uint32(site + rows * down + columns * right)])
        tally = counters.tallies[token]
        counters.met[np.uint32(distinct)] = token
        distinct += tally.places == 0
        tally.places += 1
        tally.support += tally.last_grid != grid + 1
        tally.last_grid = grid + 1
    return distinct


@helper
def _judge(child: np.record, shape: Shape, form: int, nodes: int, step: int) -> None:
    """Fills in what follows from the shape of a child, whose last step is already written in the code."""
    child.nodes = take_step(shape, form, nodes, step)
    deadline = closing_deadline(shape, child.nodes) if form == INDUCED else 0
    child.whole = deadline == 0
    disconnected = shape.code[step, 2] == NO_EDGE and (form != INDUCED or child.nodes > nodes)
    child.symmetry = 0 if disconnected or 0 < deadline < child.slot else symmetry(shape, form, child.nodes)
    undo_step(shape, nodes, child.slot)


@kernel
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
        for slot in counters.slots[: _choose_slots(counters.slots, shape, form, frontier, pattern)]:
            row, column = target(shape, slot)
            rows, columns = probe_offset(row, column, slot & 3, lattice.cell_size)
            distinct = _tally(counters, lattice, frontier.places[start : start + parent.places], rows, columns)
            for token in counters.met[:distinct]:
                tally = counters.tallies[token]
                # The first node has a pattern's smallest label. This test also rules out holes.
                if tally.support >= support and lattice.labels[token] >= shape.code[0, 1]:
                    child = out[found]
                    child.parent, child.length = frontier.first + pattern, frontier.steps + 1
                    child.slot, child.row, child.column, child.token = slot, row, column, token
                    child.support, child.places = tally.support, tally.places
                    _write_step(shape, lattice, frontier.steps, slot, token)
                    _judge(child, shape, form, parent.nodes, frontier.steps)
                    found += 1
                tally.support = tally.places = tally.last_grid = 0
    return found


@kernel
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


@kernel
def collect_roots(lattice: Lattice, cursors: np.ndarray, places: np.ndarray) -> None:
    """Writes each node's places at the cursor of its token: the rotations that face a label at least as large."""
    _, reach = probe_offset(0, 1, 0, lattice.cell_size)
    for grid in range(len(lattice.moves)):
        for site in range(lattice.starts[grid], lattice.starts[grid + 1]):
            token = np.uint32(lattice.tokens[site])
            if token and lattice.edges[token] == UNLABELLED:
                cursor = cursors[token]
                for rotation in range(4):
                    places[np.uint32(cursor)] = 4 * site + rotation
                    cursor += lattice.tokens[np.uint32(site + reach * lattice.moves[grid, rotation])] >= token
                cursors[token] = cursor
