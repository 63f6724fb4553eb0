"""Boxes with their patterns and images, from a catalog or from `match`: what the exports are made of."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mining.errors import InputError
from mining.io.table_sql import query_tables

# Within an image, the patterns that say most come first.
_JOINED = """
    SELECT path, pattern_id, method, category, kind, rank, confirmed, precision, score, x, y, o.width, o.height,
        image_id, categories AS image_categories, name, verdict, instance
    FROM boxes o JOIN patterns USING (pattern_id) JOIN images USING (image_id)
    ORDER BY path, image_id, confirmed DESC, f1 DESC, rank, pattern_id, instance
"""
_JOINED_OBJECTS = """
    SELECT path, category, score, x, y, o.width, o.height, image_id, categories AS image_categories, instance
    FROM boxes o JOIN patterns USING (pattern_id) JOIN images USING (image_id)
    ORDER BY path, image_id, max(score) OVER (PARTITION BY image_id, category) DESC, category, instance
"""

MIN_SCORE = 0.1  # of a whole object's box, by default


@dataclass(frozen=True)
class Findings:
    patterns: pa.Table
    images: pa.Table  # the readable ones, each once, with the `root` that its `path` starts from
    instances: pa.Table  # schema.INSTANCES
    category_ids: dict[str, str]  # the source's own, by name

    @property
    def occurrences(self) -> pa.Table:
        """The best instance of each pattern and image."""
        return self.instances.filter(pc.field("instance") == 0)

    def table(self) -> pa.Table:
        """One row an occurrence, with its image's path and its pattern's figures."""
        return self._joined(self.occurrences).drop_columns("instance")

    def instance_table(self) -> pa.Table:
        """One row a box: the columns of `table`, and `instance`."""
        return self._joined(self.instances)

    def _joined(self, boxes: pa.Table) -> pa.Table:
        return query_tables(_JOINED, patterns=self.patterns, images=self.images, boxes=boxes)

    def by_image(self) -> Iterator[tuple[dict[str, Any], list[dict[str, Any]]]]:
        """Each image that has boxes, with its rows of `instance_table`."""
        table = self.instance_table()
        rows = pc.index_in(table["image_id"], self.images["image_id"].combine_chunks()).to_numpy()
        starts = np.flatnonzero(np.diff(rows, prepend=-1))
        for start, length in zip(starts, np.diff(starts, append=len(rows)), strict=True):
            yield self.images.slice(rows[start], 1).to_pylist()[0], table.slice(start, length).to_pylist()


class WholeObjects(Findings):
    """Boxes of whole objects. Each category stands as one pattern, whose id is its name and is in no table."""

    @staticmethod
    def as_patterns(categories: Sequence[str]) -> pa.Table:
        names = pa.array(categories, pa.string())
        return pa.table({"pattern_id": names, "category": names, "kind": pa.repeat("object", len(names))})

    def table(self) -> pa.Table:
        """One row an object, with its image's path. `instance` counts within an image and category."""
        return self.instance_table()

    def _joined(self, boxes: pa.Table) -> pa.Table:
        return query_tables(_JOINED_OBJECTS, patterns=self.patterns, images=self.images, boxes=boxes)


def check_object_options(objects: bool, min_score: float | None, chooses_patterns: bool) -> None:
    """Refuse options of `match` and `export` that do not go together."""
    if objects and chooses_patterns:
        raise InputError("Whole objects do not come from single patterns. Choose them with --category and --min-score.")
    if min_score is not None and not objects:
        raise InputError("--min-score goes with --objects. Each pattern has a threshold of its own.")
    if min_score is not None and not 0 <= min_score <= 1:
        raise InputError(f"--min-score lies between 0 and 1, and {min_score} does not.")


def label(pattern: dict[str, Any]) -> str:
    """What a pattern's box is a box of: its category, or else "object" or "part 2"."""
    if pattern["category"] is not None:
        return pattern["category"]
    return "object" if pattern["kind"] == "object" else f"{pattern['kind']} {pattern['rank']}"
