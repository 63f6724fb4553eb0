"""All images of a job as one table: the source's, and then those of an `--against` source."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mining.collection import Collection, ImageFile, read_collection
from mining.errors import InputError
from mining.io.digests import seed_for
from mining.io.names import find_category, matching
from mining.io.storage import absolute
from mining.targets.strata import ranks_within

_IMAGES_A_TURN = 8


@dataclass(frozen=True)
class Population:
    """A row is an index into `images`."""

    collection: Collection
    against: str | None  # a category, or another source
    other: Collection | None
    categories: list[str]  # those asked for
    strata: np.ndarray | None = None  # with --within, a number for every row

    def __len__(self) -> int:
        return len(self.images)

    @cached_property
    def images(self) -> pa.Table:
        own = self.collection.images
        parts = [own.append_column("is_reference", pa.repeat(False, len(own)))]
        if self.other is not None:
            other = self.other.images
            other = other.filter(pc.invert(pc.is_in(other["image_id"], own["image_id"])))
            for labels in "categories", "uncertain":
                nothing = pa.array([[]] * len(other), own[labels].type)
                other = other.set_column(other.schema.get_field_index(labels), labels, nothing)
            parts.append(other.append_column("is_reference", pa.repeat(True, len(other))))
        return pa.concat_tables(parts, promote_options="default").combine_chunks()

    @cached_property
    def members(self) -> dict[str, np.ndarray]:
        """The rows of each category."""
        return rows_by_category(self.images)

    @cached_property
    def label_codes(self) -> np.ndarray:
        """A number for each row, equal for equal sets of categories."""
        return pc.dictionary_encode(pc.binary_join(self.images["categories"], "\0").combine_chunks()).indices.to_numpy()

    @cached_property
    def is_reference(self) -> np.ndarray:
        """Which rows are of the `--against` source."""
        return self.images["is_reference"].to_numpy()

    @cached_property
    def listed_held_out(self) -> np.ndarray:
        """Which rows are held out before copies are known."""
        return pc.equal(self.images["split"], "held_out").to_numpy()

    @cached_property
    def split_is_stated(self) -> np.ndarray:
        """Which rows have their source's own split, which Fieldmark never changes."""
        return np.array([source.own_split for source in self.sources])[self.is_reference.astype(np.intp)]

    @cached_property
    def priority(self) -> np.ndarray:
        """Samples take the lowest first. It depends on the path alone, so that they are stable as images are added.

        Strata take turns, a few images of each category at a time, so that all samples draw on the same strata.
        """
        priority = np.fromiter(map(seed_for, self.images["path"].to_pylist()), np.int64, len(self.images))
        if (strata := self.strata) is None:
            return priority
        keys = np.column_stack([strata, self.label_codes, self.is_reference, self.listed_held_out])
        kinds, kind = np.unique(keys, axis=0, return_inverse=True)
        is_alone = np.bincount(np.unique(kinds[:, :3], axis=0)[:, 0])[strata] == 1  # nothing there to compare with
        order = np.argsort(priority, kind="stable")
        turn = ranks_within(kind[order])[np.argsort(order)] // _IMAGES_A_TURN
        shuffled = np.random.default_rng(0).permutation(strata.max() + 1)[strata]
        return np.argsort(np.lexsort((priority, shuffled, turn, is_alone)))

    @property
    def sources(self) -> list[Collection]:
        return [self.collection] if self.other is None else [self.collection, self.other]

    def first(self, rows: np.ndarray, count: int | None = None) -> np.ndarray:
        """Up to `count` of the rows, by priority."""
        return rows[np.argsort(self.priority[rows], kind="stable")[:count]]

    def files(self, rows: Sequence[int] | np.ndarray) -> list[ImageFile]:
        chosen = self.images.select(["is_reference", "path"]).take(np.asarray(rows, np.int64))
        return image_files([source.root for source in self.sources], chosen)

    def categories_of(self, rows: Sequence[int] | np.ndarray) -> list[list[str]]:
        return self.images["categories"].take(np.asarray(rows, np.int64)).to_pylist()


def image_files(roots: Sequence[str], images: pa.Table) -> list[ImageFile]:
    """`roots` are those of `Population.sources`."""
    rows = zip(images["is_reference"].to_pylist(), images["path"].to_pylist(), strict=True)
    return [ImageFile(roots[is_other], path) for is_other, path in rows]


def choose_population(collection: Collection, categories: Sequence[str], against: str | None) -> Population:
    """From the names that the user typed for `--category` and `--against`."""
    known = list(rows_by_category(collection.images))
    other = None
    if against is not None and not matching(against, known) and absolute(against).exists():
        other = read_collection(against, need_labels=False)
        if other.source == collection.source:
            raise InputError("--against names the source itself. Name one of its categories, or another source.")
        against = other.source
    elif against is not None:
        against = find_category(against, known, "is neither a source that exists nor a category")
    wanted = sorted({find_category(name, known) for name in categories})
    if against in wanted:
        raise InputError(f"The category {against!r} cannot be mined against itself.")
    return Population(collection, against, other, wanted or [name for name in known if name != against])


def rows_by_category(images: pa.Table, labels: str = "categories") -> dict[str, np.ndarray]:
    """For each name in a column of lists, in order, the ascending rows that have it."""
    column = images[labels].combine_chunks()
    pairs = pa.table({"category": pc.list_flatten(column), "row": pc.list_parent_indices(column)})
    grouped = pairs.group_by("category", use_threads=False).aggregate([("row", "list")]).sort_by("category")
    return {name.as_py(): rows.values.to_numpy() for name, rows in zip(*grouped.columns, strict=True)}
