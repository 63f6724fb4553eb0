"""A target: some images, and those that they are to be told from. Images are rows of a job's population."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

WHOLE_COLLECTION = ""  # the name of the target that has no negatives; the catalog gives its patterns no category


@dataclass(frozen=True, eq=False)
class Target:
    name: str
    positives: np.ndarray  # rows, ascending
    # A mask of the rows that are negatives unless they are positives or left out. Many targets share one.
    # With None, nothing is contrasted: the question is what recurs in the positives.
    eligible: np.ndarray | None
    left_out: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))  # rows that are neither, ascending
    strata: np.ndarray | None = None  # a number for every row; only images that share one are compared

    @property
    def is_contrast(self) -> bool:
        return self.eligible is not None

    def is_positive(self, rows: np.ndarray) -> np.ndarray:
        return _contains(self.positives, rows) & ~_contains(self.left_out, rows)

    def is_negative(self, rows: np.ndarray) -> np.ndarray:
        if self.eligible is None:
            return np.zeros(len(rows), bool)
        return self.eligible[rows] & ~_contains(self.positives, rows) & ~_contains(self.left_out, rows)

    def positives_among(self, mask: np.ndarray) -> np.ndarray:
        """The rows of the positives that are in the mask."""
        rows = self.positives[mask[self.positives]]
        return rows[~_contains(self.left_out, rows)]

    def without(self, rows: np.ndarray) -> "Target":
        return replace(self, left_out=np.union1d(self.left_out, rows)) if len(rows) else self


def category_of(target: str) -> str | None:
    """The `category` that the catalog gives the patterns of the target with this name."""
    return None if target == WHOLE_COLLECTION else target


def count_sides(targets: Sequence[Target], among: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each target, how many positives and how many negatives it has in the mask `among`."""
    eligible_counts: dict[int, int] = {}  # once for each mask, so that the time is linear in targets and images
    positives, negatives = np.zeros((2, len(targets)), np.int64)
    for index, target in enumerate(targets):
        positives[index] = len(target.positives_among(among))
        if (eligible := target.eligible) is not None:
            if id(eligible) not in eligible_counts:
                eligible_counts[id(eligible)] = int(np.count_nonzero(eligible & among))
            excluded = np.union1d(target.positives, target.left_out)
            negatives[index] = eligible_counts[id(eligible)] - np.count_nonzero(eligible[excluded] & among[excluded])
    return positives, negatives


def eligible_for_any(targets: Sequence[Target], rows: int) -> np.ndarray:
    """A mask of the rows that may be a negative of some target."""
    masks = {id(target.eligible): target.eligible for target in targets if target.eligible is not None}
    return np.logical_or.reduce([np.zeros(rows, bool), *masks.values()])


def names_by_row(targets: Sequence[Target], rows: int) -> pa.Array:
    """For each row, the list of the targets of which it is a positive."""
    members = np.concatenate([target.positives for target in targets])
    owners = np.repeat(np.arange(len(targets)), [len(target.positives) for target in targets])
    names = pa.array([target.name for target in targets], pa.string()).take(owners[np.argsort(members, kind="stable")])
    starts = np.append(0, np.cumsum(np.bincount(members, minlength=rows)))
    return pa.ListArray.from_arrays(starts.astype(np.int32), names)


def _contains(ascending: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return np.searchsorted(ascending, rows, "right") > np.searchsorted(ascending, rows, "left")
