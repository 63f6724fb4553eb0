"""An independent truth for the grid miner: list every connected subgraph, and name it by its smallest rotation."""

from collections import defaultdict

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from mining.grids import Grid


def graph_of(grid):
    """Node labels by cell, and edge labels by pair of cells."""
    nodes = {cell: int(label) for cell, label in np.ndenumerate(grid.labels) if label >= 0}
    edges = {}
    for y, x in nodes:
        for other, labels in [((y, x + 1), grid.horizontal), ((y + 1, x), grid.vertical)]:
            if other in nodes and (labels is None or labels[y, x] >= 0):
                edges[(y, x), other] = 0 if labels is None else int(labels[y, x])
    return nodes, edges


def name_of(nodes, edges):
    """The same for a subgraph wherever it lies and however it is turned."""
    # At double scale an edge is a point too: the middle of its two cells.
    points = {(2 * y, 2 * x): label for (y, x), label in nodes.items()}
    points |= {(a[0] + b[0], a[1] + b[1]): label for (a, b), label in edges.items()}
    turns = []
    for _ in range(4):
        points = {(x, -y): label for (y, x), label in points.items()}
        top, left = min(y for y, _ in points), min(x for _, x in points)
        turns.append(tuple(sorted((y - top, x - left, label) for (y, x), label in points.items())))
    return min(turns)


def names(patterns):
    return [name_of(*graph_of(pattern.grid)) for pattern in patterns]


def subgraphs(edges, induced):
    def closed(chosen):
        cells = {cell for edge in chosen for cell in edge}
        return frozenset(edge for edge in edges if cells.issuperset(edge)) if induced else frozenset(chosen)

    seen, level = set(), {frozenset([edge]) for edge in edges}
    while level:
        seen |= level
        cells = {chosen: {cell for edge in chosen for cell in edge} for chosen in level}
        level = {closed(chosen | {edge}) for chosen in level for edge in edges if cells[chosen] & set(edge)} - seen
    return seen


def all_occurrences(grids, induced):
    """By pattern name, a sorted list of (grid, top, left, height, width)."""
    found = defaultdict(list)
    for number, grid in enumerate(grids):
        nodes, edges = graph_of(grid)
        for chosen in subgraphs(edges, induced):
            cells = {cell for edge in chosen for cell in edge}
            ys, xs = zip(*cells, strict=True)
            name = name_of({cell: nodes[cell] for cell in cells}, {edge: edges[edge] for edge in chosen})
            found[name].append((number, min(ys), min(xs), max(ys) - min(ys) + 1, max(xs) - min(xs) + 1))
    return {name: sorted(boxes) for name, boxes in found.items()}


def all_supports(grids, induced):
    return {name: len({box[0] for box in boxes}) for name, boxes in all_occurrences(grids, induced).items()}


@st.composite
def small_grids(draw, min_size=1):
    """A few grids with few labels, so that patterns recur and many are symmetric."""
    labels = st.sampled_from(draw(st.sampled_from([[0], [3, 3, 3, -1], [0, 1], [0, 0, 1, 2, -1], [5, 2**31 - 2]])))
    edge_labels = draw(st.sampled_from([None, None, [0], [0, 0, 7], [1, 1, 1, -1], [0, 2**31 - 2, -1]]))
    grids = []
    for height, width in draw(
        st.lists(st.sampled_from([(3, 3), (2, 4), (3, 2), (2, 2), (5, 1), (1, 1)]), min_size=min_size, max_size=4)
    ):
        shapes = [(height, width - 1), (height - 1, width)] if edge_labels else []
        edges = [draw(arrays(int, shape, elements=st.sampled_from(edge_labels), fill=st.nothing())) for shape in shapes]
        grids.append(Grid(draw(arrays(int, (height, width), elements=labels, fill=st.nothing())), *edges))
    return grids
