"""One thing that an audit found, and the images that it is counted in."""

from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from mining.catalog.pictures import Row


class Kind(StrEnum):
    """The first three are also patterns' roles."""

    MARK = "mark"
    STYLE = "style"
    BACKGROUND = "background"
    SHORTCUT = "shortcut"  # a pattern, other than a mark, that a person has called one
    LEAK = "copy across splits"
    CONFLICT = "copy across classes"
    SUSPECT = "doubtful label"


class Share(NamedTuple):
    category: str
    files: int
    images: int


@dataclass(frozen=True)
class AuditedImages:
    """A row is an index into `table`, which has the columns of the images table, `root` and `row`."""

    table: pa.Table

    @cached_property
    def names(self) -> list[str]:
        return sorted(pc.list_flatten(self.table["categories"]).unique().to_pylist())

    @cached_property
    def is_readable(self) -> np.ndarray:
        return pc.equal(self.table["status"], "ok").to_numpy()

    @cached_property
    def is_listed(self) -> np.ndarray:
        """Which rows are readable images of the source, and not of an `--against` source."""
        return self.is_readable & ~self.table["is_reference"].to_numpy()

    @cached_property
    def members(self) -> sparse.csr_array:
        """[rows, names]: 1 where a readable image has the category."""
        lists = self.table["categories"].combine_chunks()
        rows = pc.list_parent_indices(lists).to_numpy()
        columns = pc.index_in(lists.flatten(), pa.array(self.names, pa.string())).to_numpy()
        return sparse.csr_array((self.is_readable[rows].astype(int), (rows, columns)), (len(lists), len(self.names)))

    @cached_property
    def sizes(self) -> np.ndarray:
        return self.members.sum(axis=0)

    def counts(self, rows: np.ndarray) -> np.ndarray:
        """How many of the rows each category has."""
        return self.members[rows].sum(axis=0)

    def having(self, categories: list[str]) -> np.ndarray:
        """The ascending rows that have any of the categories."""
        columns = [self._columns[name] for name in categories if name in self._columns]
        return np.unique(self._by_category[:, columns].nonzero()[0])

    @cached_property
    def _columns(self) -> dict[str, int]:
        return {name: column for column, name in enumerate(self.names)}

    @cached_property
    def _by_category(self) -> sparse.csc_array:
        return self.members.tocsc()


@dataclass(frozen=True, eq=False)
class AuditFinding:
    kind: Kind
    description: str
    images: AuditedImages
    files: pa.Table  # `row`, and what is known of that file, such as its box; the clearest first
    categories: list[str] = field(default_factory=list)  # those whose patterns found it
    patterns: list[Row] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)
    pairs: pa.Table | None = None  # of copies: `row`, `other_row` and `difference`

    @cached_property
    def rows(self) -> np.ndarray:
        return self.files["row"].to_numpy()

    @cached_property
    def is_own(self) -> np.ndarray:
        """Which files are of its categories. Without categories, all are."""
        if not self.categories:
            return np.ones(len(self.rows), bool)
        return np.isin(self.rows, self.images.having(self.categories))

    @cached_property
    def own_images(self) -> int:
        """How many images its categories have, or else the source."""
        return len(self.images.having(self.categories)) if self.categories else int(self.images.is_listed.sum())

    @property
    def count(self) -> str:
        """Such as "32 of 80 images of horse"."""
        names = " and ".join(self.categories) if len(self.categories) < 3 else f"{len(self.categories):,} categories"
        return f"{len(np.unique(self.rows[self.is_own])):,} of {self.own_images:,} images" + (names and f" of {names}")

    @property
    def count_elsewhere(self) -> str | None:
        """Such as "1 of 160 others"."""
        others = self.images.is_readable.sum() - self.own_images
        return f"{(~self.is_own).sum():,} of {others:,} others" if self.categories and others else None

    def shares(self) -> list[Share]:
        """Of each category that has some of its files, the largest share first."""
        counts, sizes = self.images.counts(np.unique(self.rows)), self.images.sizes
        shares = [Share(self.images.names[at], int(counts[at]), int(sizes[at])) for at in np.flatnonzero(counts)]
        return sorted(shares, key=lambda share: -share.files / share.images)

    def table(self) -> pa.Table:
        """Its files in every category, with their paths."""
        images = self.images.table.select(["path", "categories", "split", "image_id"]).take(self.rows)
        details = self.files.drop_columns("row")
        return pa.table([*images.columns, *details.columns], images.column_names + details.column_names)
