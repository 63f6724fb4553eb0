"""Stage 1: which images there are, what each is used for, and which categories can be mined."""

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


@dataclass(frozen=True)
class Listing:
    """A row is an index into `images`. The images of an `--against` source follow the collection's own."""

    collection: Collection
    against: str | None  # a category, or another source
    other: Collection | None
    categories: list[str]  # those asked for

    @cached_property
    def images(self) -> pa.Table:
        own = self.collection.images
        parts = [own.append_column("is_reference", pa.repeat(False, len(own)))]
        if self.other is not None:
            other = self.other.images
            other = other.filter(pc.invert(pc.is_in(other["image_id"], own["image_id"])))
            no_categories = pa.array([[]] * len(other), own["categories"].type)
            other = other.set_column(other.schema.get_field_index("categories"), "categories", no_categories)
            parts.append(other.append_column("is_reference", pa.repeat(True, len(other))))
        return pa.concat_tables(parts, promote_options="default").combine_chunks()

    @cached_property
    def members(self) -> dict[str, np.ndarray]:
        """The rows of each category."""
        return rows_by_category(self.images)

    @cached_property
    def held_out(self) -> np.ndarray:
        return pc.equal(self.images["split"], "held_out").to_numpy()

    @cached_property
    def may_be_reference(self) -> np.ndarray:
        """Which rows a category is compared with, unless they belong to it."""
        if self.other is not None:
            return self.images["is_reference"].to_numpy()
        if self.against is not None:
            return np.isin(np.arange(len(self.images)), self.members[self.against])
        return self.images["annotated"].to_numpy()  # an image that the labels do not cover may show any category

    @cached_property
    def priority(self) -> np.ndarray:
        """Samples take the lowest first. It depends on the path alone, so that they are stable as images are added."""
        return np.fromiter(map(seed_for, self.images["path"].to_pylist()), np.int64, len(self.images))

    @property
    def sources(self) -> list[Collection]:
        return [self.collection] if self.other is None else [self.collection, self.other]

    def shares(self, among: np.ndarray) -> dict[str, float]:
        """Each category's share of those rows in the mask `among` that are in it or compared with it."""
        compared, shares = np.count_nonzero(among & self.may_be_reference), {}
        for category, rows in self.members.items():
            members = rows[among[rows]]
            others = compared - np.count_nonzero(self.may_be_reference[members])
            shares[category] = len(members) / max(len(members) + int(others), 1)
        return shares

    def first(self, rows: np.ndarray, count: int | None = None) -> np.ndarray:
        return rows[np.argsort(self.priority[rows], kind="stable")[:count]]

    def files(self, rows: Sequence[int] | np.ndarray) -> list[ImageFile]:
        chosen = self.images.select(["is_reference", "path"]).take(np.asarray(rows, np.int64))
        return image_files([source.root for source in self.sources], chosen)

    def categories_of(self, rows: Sequence[int] | np.ndarray) -> list[list[str]]:
        return self.images["categories"].take(np.asarray(rows, np.int64)).to_pylist()

    def check_comparable(self) -> None:
        """Refuse a collection in which no category has anything to be told from."""
        source, names = self.collection.source, list(self.members)
        if not names:
            raise InputError(
                f"{source} has no categories. Put each category in a folder of its own, "
                "or use --method upm, which needs no labels."
            )
        if len(names) == 1 and self.other is None:
            raise InputError(
                f"{source} has only one category, {names[0]!r}, so there is nothing to tell it from. "
                "Name other images with --against SOURCE, or use --method upm, which needs no labels."
            )


def image_files(roots: Sequence[str], images: pa.Table) -> list[ImageFile]:
    """`roots` are those of `Listing.sources`."""
    rows = zip(images["is_reference"].to_pylist(), images["path"].to_pylist(), strict=True)
    return [ImageFile(roots[is_other], path) for is_other, path in rows]


def list_images(collection: Collection, categories: Sequence[str], against: str | None) -> Listing:
    known = list(rows_by_category(collection.images))
    other = None
    if against is not None and not matching(against, known) and absolute(against).exists():
        other = read_collection(against)
        if other.source == collection.source:
            raise InputError("--against names the source itself. Name one of its categories, or another source.")
        against = other.source
    elif against is not None:
        against = find_category(against, known, "is neither a source that exists nor a category")
    wanted = sorted({find_category(name, known) for name in categories})
    if against in wanted:
        raise InputError(f"The category {against!r} cannot be mined against itself.")
    return Listing(collection, against, other, wanted or [name for name in known if name != against])


def rows_by_category(images: pa.Table) -> dict[str, np.ndarray]:
    column = images["categories"].combine_chunks()
    pairs = pa.table({"category": pc.list_flatten(column), "row": pc.list_parent_indices(column)})
    grouped = pairs.group_by("category", use_threads=False).aggregate([("row", "list")]).sort_by("category")
    return {name.as_py(): rows.values.to_numpy() for name, rows in zip(*grouped.columns, strict=True)}
