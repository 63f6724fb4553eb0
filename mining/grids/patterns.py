"""Patterns as plain arrays: to store, select, merge and draw."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from mining.errors import InputError
from mining.grids.inputs import HOLE, NO_EDGE, Grid
from mining.grids.lattice import COLUMN_STEP, ROW_STEP, UNLABELLED

# The columns of a step: the cell that it enters, counted from the first node, the way it goes, and the labels there.
ROW, COLUMN, DIRECTION, LABEL, EDGE = range(5)
DIRECTION_LETTERS = "RDLU"


@dataclass(frozen=True)
class Pattern:
    """One pattern. Two are equal exactly when one is a translated or rotated copy of the other."""

    steps: tuple[tuple[int, ...], ...]
    induced: bool

    @property
    def code(self) -> str:
        """The canonical code: the first label, then each step as source node, direction, label and any `/edge`."""
        numbers = {(0, 0): 0}
        words = [str(self.steps[0][LABEL])]
        for row, column, direction, label, edge in self.steps[1:]:
            source = numbers[row - ROW_STEP.item(direction), column - COLUMN_STEP.item(direction)]
            numbers.setdefault((row, column), len(numbers))
            words.append(f"{source}{DIRECTION_LETTERS[direction]}{label}" + ("" if edge == UNLABELLED else f"/{edge}"))
        return " ".join(words)

    @property
    def rows(self) -> str:
        """The node labels on one line, such as `2 5 / 7 .`."""
        cells = {(step[ROW], step[COLUMN]): str(step[LABEL]) for step in self.steps}
        rows, columns = (range(min(axis), max(axis) + 1) for axis in zip(*cells, strict=True))
        return " / ".join(" ".join(cells.get((row, column), ".") for column in columns) for row in rows)

    @property
    def labels(self) -> np.ndarray:
        """The nodes, drawn in the pattern's bounding box."""
        rows, columns = ([step[axis] for step in self.steps] for axis in (ROW, COLUMN))
        top, left = min(rows), min(columns)
        labels = np.full((max(rows) - top + 1, max(columns) - left + 1), HOLE)
        for step in self.steps:
            labels[step[ROW] - top, step[COLUMN] - left] = step[LABEL]
        return labels

    @property
    def grid(self) -> Grid:
        """The pattern drawn in its bounding box. An unlabelled edge shows as 0, and a missing one as -1."""
        steps, labels = np.array(self.steps), self.labels
        steps[:, [ROW, COLUMN]] -= steps[:, [ROW, COLUMN]].min(axis=0)
        implied = (labels != HOLE) & self.induced
        horizontal = np.where(implied[:, :-1] & implied[:, 1:], 0, NO_EDGE)
        vertical = np.where(implied[:-1] & implied[1:], 0, NO_EDGE)
        for row, column, direction, _, edge in steps[1:]:
            top, left = min(row, row - ROW_STEP[direction]), min(column, column - COLUMN_STEP[direction])
            (vertical if direction % 2 else horizontal)[top, left] = 0 if edge == UNLABELLED else edge
        return Grid(labels, horizontal, vertical)


@dataclass(frozen=True, eq=False)
class Patterns:
    """A sequence of distinct patterns of one form."""

    steps: np.ndarray  # The canonical codes, end to end.
    starts: np.ndarray  # Where each code starts, and the end of the last.
    symmetries: np.ndarray  # How many of the four rotations map each pattern onto itself.
    induced: bool

    def __len__(self) -> int:
        return len(self.symmetries)

    def __getitem__(self, index: int) -> Pattern:
        index = range(len(self))[index]
        steps = self.steps[self.starts[index] : self.starts[index + 1]]
        return Pattern(tuple(map(tuple, steps.tolist())), self.induced)

    def __iter__(self) -> Iterator[Pattern]:
        return map(self.__getitem__, range(len(self)))

    @property
    def edge_labelled(self) -> bool:
        return bool((self.steps[:, EDGE] != UNLABELLED).any())

    def take(self, indices: ArrayLike) -> "Patterns":
        chosen = np.asarray(indices, np.int64)
        lengths = np.diff(self.starts)[chosen]
        starts = np.append(0, np.cumsum(lengths))
        rows = np.arange(starts[-1]) + np.repeat(self.starts[:-1][chosen] - starts[:-1], lengths)
        return Patterns(self.steps[rows], starts, self.symmetries[chosen], self.induced)

    def extents(self) -> tuple[np.ndarray, np.ndarray]:
        """Each pattern's smallest and largest (row, column), counted from its first node."""
        cells = self.steps[:, [ROW, COLUMN]]
        return np.minimum.reduceat(cells, self.starts[:-1]), np.maximum.reduceat(cells, self.starts[:-1])


def merge_patterns(parts: Sequence[Patterns]) -> tuple[Patterns, list[np.ndarray]]:
    """The union by canonical code, and for each part the indices of its patterns in the union."""
    if len({(part.induced, part.edge_labelled) for part in parts if len(part)}) > 1:
        raise InputError("These patterns were mined in different forms, or with and without edge labels.")
    numbers: dict[bytes, int] = {}
    indices = []
    for part in parts:
        codes = (part.steps[start:stop].tobytes() for start, stop in pairwise(part.starts.tolist()))
        indices.append(np.array([numbers.setdefault(code, len(numbers)) for code in codes], np.int64))
    everything = Patterns(
        np.concatenate([part.steps for part in parts]),
        np.append(0, np.cumsum(np.concatenate([np.diff(part.starts) for part in parts]))),
        np.concatenate([part.symmetries for part in parts]),
        max(parts, key=len).induced,
    )
    return everything.take(np.unique(np.concatenate(indices), return_index=True)[1]), indices
