"""One pattern's geometry, and the test of whether its code is the canonical one.

A code lists a breadth-first walk. Nodes are numbered as they are reached, and each tries its four directions in turn.
A step is (slot, node label, edge label), where the slot is `4 * source node + direction`. Of the walks from every
node in every rotation, the smallest is canonical. A prefix of a canonical code is canonical, so growing only
canonical codes reaches every pattern once.
"""

from typing import NamedTuple

import numpy as np

from mining.grids.compiled import helper
from mining.grids.inputs import NO_EDGE
from mining.grids.lattice import COLUMN_STEP, ROW_STEP

# The forms of the search.
GENERAL = 0  # Every edge is a step.
CELLS = 1  # Node-induced without edge labels: the nodes imply the edges, so only reaching a node is a step.
INDUCED = 2  # Node-induced with edge labels: every two neighbouring nodes need a step, if only to say NO_EDGE.

NOBODY = -1
REACHED = 1 << 4


class Shape(NamedTuple):
    """Working space for one pattern."""

    code: np.ndarray  # By step: slot, node label, edge label. Step 0 is the first node.
    nodes: np.ndarray  # By node: row, column, label.
    links: np.ndarray  # By slot: the node that it is joined to, and the edge's label.
    queue: np.ndarray
    marks: np.ndarray  # By node, during a walk: REACHED, and a bit for each direction that has been walked.


def empty_shape(steps: int) -> Shape:
    return Shape(*(np.empty(size, np.int32) for size in [(steps, 3), (steps, 3), (4 * steps, 2), steps, steps]))


@helper
def node_at(shape: Shape, nodes: int, row: int, column: int) -> int:
    found = NOBODY
    for node in range(nodes):
        if (shape.nodes[node, 0] == row) & (shape.nodes[node, 1] == column):
            found = node
    return found


@helper
def target(shape: Shape, slot: int) -> tuple[int, int]:
    """The cell that a slot points at."""
    return shape.nodes[slot >> 2, 0] + ROW_STEP[slot & 3], shape.nodes[slot >> 2, 1] + COLUMN_STEP[slot & 3]


@helper
def facing(slot: int, node: int) -> int:
    """The slot of `node` that points back along `slot`."""
    return 4 * node + ((slot + 2) & 3)


@helper
def add_node(shape: Shape, node: int, row: int, column: int, label: int) -> None:
    shape.nodes[node, 0], shape.nodes[node, 1], shape.nodes[node, 2] = row, column, label
    for slot in range(4 * node, 4 * node + 4):
        shape.links[slot, 0] = NOBODY


@helper
def join(shape: Shape, slot: int, node: int, edge: int) -> None:
    shape.links[slot, 0], shape.links[slot, 1] = node, edge
    back = facing(slot, node)
    shape.links[back, 0], shape.links[back, 1] = slot >> 2, edge


@helper
def take_step(shape: Shape, form: int, nodes: int, step: int) -> int:
    """Adds step number `step` of the code to a shape of `nodes` nodes, and returns the new number of nodes."""
    slot, label, edge = shape.code[step, 0], shape.code[step, 1], shape.code[step, 2]
    row, column = target(shape, slot)
    node = NOBODY if form == CELLS else node_at(shape, nodes, row, column)
    if node != NOBODY:
        join(shape, slot, node, edge)
        return nodes
    add_node(shape, nodes, row, column, label)
    join(shape, slot, nodes, edge)
    if form == CELLS:
        for side in range(4 * nodes, 4 * nodes + 4):
            row, column = target(shape, side)
            neighbour = node_at(shape, nodes, row, column)
            if neighbour != NOBODY:
                join(shape, side, neighbour, edge)
    return nodes + 1


@helper
def undo_step(shape: Shape, nodes: int, slot: int) -> None:
    """Takes back the last step, which went through `slot` of a shape that had `nodes` nodes."""
    node = shape.links[slot, 0]
    first, last = (4 * node, 4 * node + 4) if node == nodes else (facing(slot, node), facing(slot, node) + 1)
    for side in range(first, last):
        if shape.links[side, 0] != NOBODY:
            shape.links[facing(side, shape.links[side, 0]), 0] = NOBODY
            shape.links[side, 0] = NOBODY


@helper
def is_free(shape: Shape, form: int, slot: int) -> bool:
    """Whether a canonical code could take a step through this slot."""
    if shape.links[slot, 0] != NOBODY:
        return False
    row, column = target(shape, slot)
    # A walk takes an edge from its earlier end, and reaches a cell from its earliest neighbour.
    for earlier in range(slot >> 2):
        distance = abs(shape.nodes[earlier, 0] - row) + abs(shape.nodes[earlier, 1] - column)
        if (form == GENERAL and distance == 0) or (form == CELLS and distance == 1):
            return False
    return True


@helper
def closing_deadline(shape: Shape, nodes: int) -> int:
    """The last slot that can still join the most urgent pair of unjoined neighbours. 0 if there is no such pair."""
    for slot in range(4 * nodes):
        row, column = target(shape, slot)
        if shape.links[slot, 0] == NOBODY and node_at(shape, slot >> 2, row, column) != NOBODY:
            return slot
    return 0


@helper
def compare_walk(shape: Shape, form: int, nodes: int, start: int, rotation: int) -> int:
    """Negative, zero or positive as the walk from `start` is smaller than, equal to or larger than the code."""
    for node in range(nodes):
        shape.marks[node] = 0
    shape.queue[0], shape.marks[start] = start, REACHED
    reached, step = 1, 1
    for slot in range(4 * nodes):
        node, direction = shape.queue[slot >> 2], (slot + rotation) & 3
        other, edge = shape.links[4 * node + direction, 0], shape.links[4 * node + direction, 1]
        if other == NOBODY or shape.marks[node] & (1 << direction):
            continue
        if not shape.marks[other]:
            if edge == NO_EDGE:
                continue
            shape.queue[reached] = other
            reached += 1
        elif form == CELLS:
            continue
        shape.marks[other] |= REACHED | (1 << (direction ^ 2))
        if slot != shape.code[step, 0]:
            return slot - shape.code[step, 0]
        if shape.nodes[other, 2] != shape.code[step, 1]:
            return shape.nodes[other, 2] - shape.code[step, 1]
        if edge != shape.code[step, 2]:
            return edge - shape.code[step, 2]
        step += 1
    return 0


@helper
def symmetry(shape: Shape, form: int, nodes: int) -> int:
    """How many rotations map the shape onto itself (1, 2 or 4), or 0 if its code is not canonical."""
    equal_walks = 0
    for slot in range(4 * nodes - 1, -1, -1):
        other = shape.links[slot, 0]
        if other == NOBODY or shape.nodes[slot >> 2, 2] != shape.code[0, 1] or shape.nodes[other, 2] > shape.code[1, 1]:
            continue
        order = compare_walk(shape, form, nodes, slot >> 2, slot & 3)
        if order < 0:
            return 0
        equal_walks += order == 0
    return equal_walks
