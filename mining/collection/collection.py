"""A listed collection: one row an image, with its categories and its split."""

import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mining.collection.annotations import box_table, keypoint_table
from mining.collection.files import printable
from mining.collection.listing import Box, Keypoint, Row, is_training
from mining.io.table_sql import query_tables

HELD_OUT_SHARE = 0.4

_FLAGS = ("annotated", "uncertain")
_ROW_SCHEMA = pa.schema([(name, pa.bool_() if name in _FLAGS else pa.string()) for name in Row._fields])
_IMAGE_SCHEMA = pa.schema(
    [
        ("image_id", pa.string()),
        ("path", pa.string()),
        ("categories", pa.list_(pa.string())),
        ("split", pa.string()),
        ("group", pa.string()),
        ("source_id", pa.string()),
        ("annotated", pa.bool_()),
        ("uncertain", pa.list_(pa.string())),
        ("attributes", pa.string()),
    ]
)

# A source's own split counts only if both sides have labels: a test folder without any can confirm nothing.
# A category that its training split lacks is divided by hash, with at least one image or group on each side.
_IMAGES_QUERY = """
WITH images AS (
    SELECT
        path,
        list_sort(list_distinct(list(nfc_normalize(if(uncertain, NULL, category))))) AS categories,
        list_sort(list_distinct(coalesce(list(nfc_normalize(category)) FILTER (uncertain), []))) AS doubted,
        min(attributes) AS attributes,
        coalesce(bool_or(list_contains($training, split)), false) AS training,
        min("group") AS "group",
        min(source_id) AS source_id,
        bool_or(annotated OR category IS NOT NULL) AS annotated,
        md5(nfc_normalize(coalesce(min("group"), path))) AS hash
    FROM listed GROUP BY path
), own_split AS (
    SELECT count(DISTINCT training) = 2 AS usable FROM images
    WHERE len(categories) > 0 OR NOT EXISTS (FROM listed WHERE category IS NOT NULL AND NOT uncertain)
), untrained AS (
    SELECT category, list(DISTINCT hash) AS hashes, min(hash) AS lowest, max(hash) AS highest
    FROM (SELECT unnest(categories) AS category, hash, training FROM images, own_split WHERE usable)
    GROUP BY category HAVING NOT bool_or(training) AND lowest < highest
), moved AS (
    SELECT hash, list(category) AS moved_for
    FROM (SELECT category, unnest(hashes) AS hash, lowest, highest FROM untrained)
    WHERE hash = highest OR (hash > lowest AND hash[:8] >= $held_out_below) GROUP BY hash
)
SELECT
    md5($source || chr(10) || path)[:16] AS image_id,
    path,
    categories,
    CASE
        WHEN usable THEN if(training OR moved_for IS NOT NULL, 'fit', 'held_out')
        ELSE if(hash[:8] < $held_out_below, 'held_out', 'fit')
    END AS split,
    "group",
    source_id,
    annotated,
    list_filter(doubted, lambda name: NOT list_contains(categories, name)) AS uncertain,
    attributes,
    usable AS own_split,
    moved_for
FROM images LEFT JOIN moved USING (hash), own_split
"""
_AS_LISTED = """
SELECT path, category, split, "group", source_id, annotated, list_contains(uncertain, category) AS uncertain, attributes
FROM (SELECT *, unnest(list_append(categories || uncertain, NULL)) AS category FROM images)
"""


@dataclass(frozen=True)
class Collection:
    """The images of a source, without pixels.

    `images` is sorted by path. Its column `annotated` is false where the source says nothing about an image, so
    that it may show any category. `uncertain` lists the categories for which an image is neither a positive nor a
    negative. `attributes` holds the source's other columns as the text of a JSON object, or is null.

    `own_split` is false if the split was made by hash. `category_ids` maps a category's name to the source's own id
    for it. `description` says how the source was read, and `notes` are sentences about what was left out.
    """

    source: str
    root: str
    format: str
    images: pa.Table
    category_ids: dict[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    read_boxes: Callable[[], Iterable[Box]] = field(default=tuple, repr=False)
    read_keypoints: Callable[[], Iterable[Keypoint]] = field(default=tuple, repr=False)
    description: str = ""
    own_split: bool = False
    has_exif: bool = False  # whether the files' EXIF fields have been added to the attributes

    def subset(self, rows: np.ndarray) -> "Collection":
        """Only these images, as if the source listed no others. Its own split goes if just one side is left."""
        images = self.images.take(rows)
        if not self.own_split:
            return replace(self, images=images)
        images, own_split, _ = image_table(self.source, query_tables(_AS_LISTED, images=images))
        return replace(self, images=images, own_split=own_split)

    def boxes(self) -> pa.Table:
        """image_id, category, x, y, width, height in pixels of the upright image, and ignore (crowd or difficult)."""
        return box_table(self.root, self.images, self.read_boxes())

    def keypoints(self) -> pa.Table:
        """image_id, name, x, y of the visible keypoints, in pixels of the upright image."""
        return keypoint_table(self.root, self.images, self.read_keypoints())


def image_table(source: str, listed: pa.Table) -> tuple[pa.Table, bool, list[str]]:
    """One row an image, with an id and a split; whether that is the source's split; and the categories that its
    training split lacks.
    """
    splits = listed["split"].drop_null().unique().to_pylist()
    parameters = {
        "source": unicodedata.normalize("NFC", printable(source)),
        "training": ["train", *filter(is_training, splits)],
        "held_out_below": f"{int(HELD_OUT_SHARE * 16**8):08x}",
    }
    images = query_tables(_IMAGES_QUERY, parameters, listed=listed)
    untrained = sorted(pc.list_flatten(images["moved_for"]).unique().to_pylist())
    own_split = any(images["own_split"][:1].to_pylist())
    # Sorting in the query would take twice the memory.
    return images.select(_IMAGE_SCHEMA.names).cast(_IMAGE_SCHEMA).sort_by("path"), own_split, untrained


def row_table(rows: Iterable[Row]) -> pa.Table:
    """The rows as `image_table` takes them."""
    remaining = iter(rows)
    batches = []
    while chunk := list(islice(remaining, 10_000)):
        paths, categories, *others = zip(*chunk, strict=True)
        columns = [list(map(printable, paths)), [name and printable(name) for name in categories], *others]
        batches.append(pa.record_batch(columns, schema=_ROW_SCHEMA))
    return pa.Table.from_batches(batches, _ROW_SCHEMA)
