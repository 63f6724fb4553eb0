"""What a report says, gathered in one query for each kind of fact."""

import json
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mining.catalog import Catalog
from mining.catalog.audit import audits_of
from mining.catalog.pictures import Row
from mining.catalog.superseding import labelling, question
from mining.catalog.views import IS_OWN, ONE_ROW_AN_IMAGE
from mining.report.exhibits import exhibits_of

MOST_FILES = 500  # listed for a pattern
MOST_PATTERNS = 40  # drawn on an image, each with all of its boxes

_CHOSEN = """
    FROM patterns WHERE pattern_id IN (SELECT unnest(?::TEXT[])) ORDER BY category NULLS FIRST, method, run_id, rank
"""
_EXAMPLES = """
    FROM examples SEMI JOIN chosen USING (pattern_id) SEMI JOIN pictured USING (image_id)
    ORDER BY pattern_id, score DESC, image_id
"""
_IMAGES = f"""
    SELECT i.* FROM current_images i JOIN runs USING (run_id)
    WHERE status = 'ok' AND image_id IN (
        SELECT image_id FROM examples SEMI JOIN chosen USING (pattern_id) UNION SELECT unnest($audited::TEXT[])
    )
    {ONE_ROW_AN_IMAGE}
"""
# Materialised, or DuckDB may first join patterns to images by their run, which pairs each with all.
_FOUND = "found AS MATERIALIZED (SELECT o.*, run_id, category FROM occurrences o JOIN chosen USING (pattern_id))"
_FILES = f"""
    WITH {_FOUND}, best AS (
        SELECT pattern_id, count(*) OVER (PARTITION BY pattern_id) AS total, image_id, path, split, score,
            x / i.width AS left, y / i.height AS top,
            (x + o.width) / i.width AS right, (y + o.height) / i.height AS bottom
        FROM found o JOIN current_images i USING (run_id, image_id)
        WHERE {IS_OWN}
        QUALIFY row_number() OVER (PARTITION BY pattern_id ORDER BY score DESC, path) <= {MOST_FILES}
    ), further AS (SELECT pattern_id, image_id, count(*) AS count FROM instances WHERE instance > 0 GROUP BY ALL)
    SELECT best.*, 1 + coalesce(count, 0) AS boxes FROM best LEFT JOIN further USING (pattern_id, image_id)
    ORDER BY pattern_id, score DESC, path
"""
_BOXES = f"""
    WITH found AS MATERIALIZED (
        SELECT o.*, run_id, category, rank
        FROM occurrences o JOIN chosen USING (pattern_id) SEMI JOIN pictured USING (image_id)
    )
    SELECT image_id, count(*) OVER (PARTITION BY image_id) AS total, pattern_id, score, x, y, o.width, o.height,
        {IS_OWN} AS own,
        row_number() OVER (PARTITION BY image_id ORDER BY own DESC, category IS NOT NULL, rank, pattern_id) AS place
    FROM found o JOIN current_images USING (run_id, image_id)
    QUALIFY place <= {MOST_PATTERNS} ORDER BY image_id, place
"""
_FURTHER_BOXES = """
    SELECT pattern_id || '/' || image_id AS key, count(*) OVER (PARTITION BY key) AS total, x, y, width, height
    FROM instances SEMI JOIN chosen USING (pattern_id) SEMI JOIN pictured USING (image_id)
    WHERE instance > 0 ORDER BY key, instance
"""
_ELSEWHERE = f"""
    WITH {_FOUND}, panel AS (
        SELECT run_id, image_id, unnest(if(len(categories) = 0, [NULL], categories)) AS other, categories
        FROM current_images WHERE counted AND in_panel
    ), fired AS (
        SELECT pattern_id, run_id, other, count(*) AS hits
        FROM found JOIN panel USING (run_id, image_id)
        WHERE NOT list_contains(categories, category) GROUP BY ALL
    )
    SELECT pattern_id, f.other, hits, images, hits / images AS rate
    FROM fired f JOIN (SELECT run_id, other, count(*) AS images FROM panel GROUP BY ALL) s
        ON f.run_id = s.run_id AND f.other IS NOT DISTINCT FROM s.other
    QUALIFY row_number() OVER (PARTITION BY pattern_id ORDER BY rate DESC, hits DESC, f.other) <= 8
    ORDER BY rate DESC, hits DESC, f.other
"""
_LINKS = "SELECT * FROM links ORDER BY overlap DESC, other_pattern_id"
_SIZES = """
    SELECT category, count(DISTINCT image_id)
    FROM (SELECT run_id, image_id, unnest(categories) AS category FROM current_images WHERE status = 'ok')
    ANTI JOIN superseded_categories USING (run_id, category) GROUP BY category
"""


@dataclass
class Pattern:
    row: Row
    examples: dict[str, list[Row]] = field(default_factory=lambda: defaultdict(list))  # by role
    elsewhere: list[Row] = field(default_factory=list)
    links: list[tuple["Pattern", float]] = field(default_factory=list)

    @cached_property
    def details(self) -> dict[str, Any]:
        return json.loads(self.row["details"] or "{}")


@dataclass
class Category:
    name: str | None  # None holds the collection-wide patterns
    images: int
    patterns: list[Pattern] = field(default_factory=list)
    notes: list[tuple[str, str]] = field(default_factory=list)  # method and note

    @property
    def best(self) -> Pattern | None:
        """The first of a method's ranking, of the method whose first does best."""
        return min(self.patterns, key=lambda p: (p.row["rank"], -(p.row["f1"] or 0)), default=None)

    @property
    def shortcuts(self) -> list[Pattern]:
        return [pattern for pattern in self.patterns if pattern.row["likely_shortcut"]]


class Content:
    """Of the `listed` rows of the patterns table, and the audit's. Long lists stay in Arrow until they are written."""

    def __init__(self, catalog: Catalog, listed: pa.Table) -> None:
        self.audits = audits_of(catalog)
        self.exhibits = exhibits_of([finding for audit in self.audits for finding in audit.findings])
        self.listed = len(listed)
        wanted = [pattern["pattern_id"] for finding in self.exhibits for pattern in finding.patterns]
        chosen = catalog.query(_CHOSEN, [wanted + listed["pattern_id"].to_pylist()])
        audited = [tile["image_id"] for exhibit in self.exhibits.values() for tile in exhibit.tiles]
        pictured = catalog.query(_IMAGES, {"audited": audited}, {"chosen": chosen})

        def query(statement: str) -> pa.Table:
            return catalog.query(statement, tables={"chosen": chosen, "pictured": pictured})

        self._superseded = catalog.listed.superseded
        self.runs: list[Row] = [
            run.row | {"finished": run.finished, "labelling": labelling(run), "question": question(run)}
            for run in catalog.runs
        ]
        self.patterns = {row["pattern_id"]: Pattern(row) for row in chosen.to_pylist()}
        self.images = {row["image_id"]: row for row in pictured.to_pylist()}
        self.readable = query("SELECT count(*) FROM images WHERE status = 'ok' AND NOT is_reference")[0][0].as_py()
        self.skipped = query("SELECT path, status FROM images WHERE status <> 'ok' ORDER BY path")
        self.methods = sorted({pattern.row["method"] for pattern in self.patterns.values()})
        self._files, self._boxes = _Lists(query(_FILES)), _Lists(query(_BOXES))
        self._further_boxes = _Lists(query(_FURTHER_BOXES))

        examples = query(_EXAMPLES)
        self._heat = examples["heat"]
        for index, example in enumerate(examples.drop_columns("heat").to_pylist()):
            self.patterns[example["pattern_id"]].examples[example["role"]].append(example | {"index": index})
        for other in query(_ELSEWHERE).to_pylist():
            self.patterns[other["pattern_id"]].elsewhere.append(other)
        for link in query(_LINKS).to_pylist() if len(self.methods) > 1 else []:
            if link["pattern_id"] in self.patterns and link["other_pattern_id"] in self.patterns:
                self.patterns[link["pattern_id"]].links.append(
                    (self.patterns[link["other_pattern_id"]], link["overlap"])
                )
        self.categories = self._categories(dict(zip(*query(_SIZES).to_pydict().values(), strict=True)))

    def heat(self, example: Row) -> np.ndarray | None:
        """uint8 [rows, columns], which covers the whole upright image."""
        rows = self._heat[example["index"]].values
        return rows.flatten().to_numpy().reshape(len(rows), -1) if rows else None

    def files(self, pattern: Pattern) -> tuple[int, pa.Table]:
        """How many images of its category have the pattern, and the best of those."""
        return self._files.of(pattern.row["pattern_id"])

    def boxes(self, image: Row) -> tuple[int, pa.Table]:
        """How many patterns occur in the image, and the first of those, its own categories' before others."""
        return self._boxes.of(image["image_id"])

    def further_boxes(self, occurrence: Row) -> list[Row]:
        """The instances of the occurrence's pattern in its image, without the best."""
        return self._further_boxes.of(f"{occurrence['pattern_id']}/{occurrence['image_id']}")[1].to_pylist()

    def _categories(self, sizes: dict[str | None, int]) -> dict[str | None, Category]:
        names = {name for run in self.runs for name in run["categories"]}
        names |= {pattern.row["category"] for pattern in self.patterns.values()}
        ordered = sorted(names, key=lambda name: (name is not None, (name or "").casefold(), name))
        categories = {name: Category(name, self.readable if name is None else sizes.get(name, 0)) for name in ordered}
        for pattern in sorted(self.patterns.values(), key=lambda pattern: pattern.row["rank"]):
            categories[pattern.row["category"]].patterns.append(pattern)
        for run in self.runs:
            for name, note in json.loads(run["category_notes"]).items():
                if (run["run_id"], name) in self._superseded:
                    continue
                categories.setdefault(name, Category(name, sizes.get(name, 0))).notes.append((run["method"], note))
        return categories


class _Lists:
    """A table that is sorted by its first column, and has the length of each whole list in "total"."""

    def __init__(self, table: pa.Table) -> None:
        self._table = table
        keys, counts = (column.to_pylist() for column in pc.value_counts(table[0]).flatten())
        self._spans = dict(zip(keys, pairwise(accumulate(counts, initial=0)), strict=True))

    def of(self, key: str) -> tuple[int, pa.Table]:
        rows = self._table[slice(*self._spans.get(key, (0, 0)))]
        return rows["total"][0].as_py() if len(rows) else 0, rows
