"""What a report says, gathered in one query for each kind of fact. Long lists stay in Arrow until they are written."""

import base64
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mining.catalog import Catalog
from mining.catalog.audit import audits_of
from mining.catalog.pictures import Row
from mining.catalog.views import IS_OUTLIER, IS_OWN, ONE_ROW_AN_IMAGE
from mining.geometry.repeats import MOST_IMAGES, SHARED_AREA_SQL
from mining.report.exhibits import exhibits_of
from mining.report.packs import JsonLists, Lists
from mining.report.patterns import Category, Pattern, best_first, run_tags

COVER_TILES = 3  # on a category's card
_CORNERS_FROM = 500  # files

# A pattern and an image go by their `number` in the tables `chosen` and `pictured`.
# Materialised, or DuckDB may first join patterns to images by their run, which pairs each with all.
_FOUND = """
    found AS MATERIALIZED (SELECT o.*, number, run_id, category FROM occurrences o JOIN chosen USING (pattern_id))
"""
_BOX = "[round(x::DOUBLE, 1), round(y::DOUBLE, 1), round(o.width::DOUBLE, 1), round(o.height::DOUBLE, 1)]"
_SCORE = "printf('%.4g', score)::DOUBLE"
_CHOSEN = """
    SELECT *, row_number() OVER (ORDER BY category NULLS FIRST, method, run_id, rank, pattern_id) - 1 AS number
    FROM patterns WHERE pattern_id IN (SELECT unnest(?::TEXT[])) ORDER BY number
"""
_SIZES = """
    SELECT run_id, unnest(if(is_reference, categories, list_append(categories, NULL))) AS category
    FROM current_images WHERE status = 'ok'
"""
_COUNTED = f"""
    WITH {_FOUND}, counts AS (
        SELECT number, count_if({IS_OWN}) AS own, count(*) AS total
        FROM found JOIN current_images USING (run_id, image_id) GROUP BY number
    ), sizes AS (SELECT run_id, category, count(*) AS images FROM ({_SIZES}) GROUP BY ALL)
    SELECT c.*, coalesce(own, 0) AS own_files, coalesce(total - own, 0) AS other_files,
        coalesce(images, 0) AS own_images
    FROM chosen c LEFT JOIN counts USING (number)
    LEFT JOIN sizes s ON s.run_id = c.run_id AND s.category IS NOT DISTINCT FROM c.category ORDER BY number
"""
_CATEGORY_SIZES = """
    SELECT category, count(DISTINCT image_id)
    FROM (SELECT run_id, image_id, unnest(categories) AS category FROM current_images WHERE status = 'ok')
    ANTI JOIN superseded_categories USING (run_id, category) GROUP BY category
"""
# Pictures that one page shows get neighbouring numbers, and so share a pack: the overview's first.
_PICTURED = f"""
    WITH shown AS MATERIALIZED (
        SELECT image_id, min(coalesce(size, 1e9)) AS smallest_box, min(turn) AS turn, min(number) AS first FROM (
            SELECT image_id, greatest(width, height) AS size, number, if(
                pattern_id IN (SELECT unnest($covers::TEXT[])) AND row_number() OVER (
                    PARTITION BY pattern_id ORDER BY e.role <> 'best', score DESC, image_id
                ) <= {COVER_TILES}, 1, if(e.role = 'elsewhere', 3, 2)
            ) AS turn
            FROM examples e JOIN chosen USING (pattern_id)
            UNION ALL SELECT image_id, greatest(width, height), place, 0 FROM audited
        ) GROUP BY image_id
    ), latest AS (
        SELECT i.* FROM current_images i JOIN runs USING (run_id) SEMI JOIN shown USING (image_id)
        WHERE status = 'ok' {ONE_ROW_AN_IMAGE}
    )
    SELECT row_number() OVER (ORDER BY turn, first, image_id) - 1 AS number, smallest_box,
        run_id, image_id, path, categories, width, height, content_hash, is_reference
    FROM latest JOIN shown USING (image_id) ORDER BY number
"""
_FURTHER = f"""
    further AS (
        SELECT pattern_id, image_id, list({_BOX} ORDER BY instance) AS further
        FROM instances o SEMI JOIN wanted USING (pattern_id, image_id) WHERE instance > 0 GROUP BY ALL
    )
"""
# An object's parts are also shown in the object's own examples, with the role "aligned".
_EXAMPLES = f"""
    WITH parts AS MATERIALIZED (
        SELECT part.pattern_id, image_id FROM examples JOIN (FROM chosen WHERE kind = 'object') USING (pattern_id)
        JOIN (FROM chosen WHERE kind = 'part') part USING (run_id)
    ), wanted AS NOT MATERIALIZED (
        FROM examples UNION ALL BY NAME
        SELECT *, 'aligned' AS role FROM occurrences SEMI JOIN parts USING (pattern_id, image_id)
    ), {_FURTHER}
    SELECT c.number, p.number AS image, o.role, {_SCORE} AS score, {_BOX} AS box, further, heat
    FROM wanted o JOIN chosen c USING (pattern_id) JOIN pictured p USING (image_id)
    LEFT JOIN further USING (pattern_id, image_id) ORDER BY c.number, o.score DESC, image_id
"""
_FILES = f"""
    WITH {_FOUND}, further AS (
        SELECT pattern_id, image_id, count(*) AS count FROM instances WHERE instance > 0 GROUP BY ALL
    )
    SELECT o.number, json_array(
        i.path, array_to_string(i.categories, ', '), split, {_SCORE}, 1 + coalesce(count, 0), {_BOX}, p.number
    )::TEXT
    FROM found o JOIN current_images i USING (run_id, image_id) LEFT JOIN further USING (pattern_id, image_id)
    LEFT JOIN (SELECT image_id, number FROM pictured) p USING (image_id)
    ORDER BY o.number, {IS_OWN} DESC, score DESC, path
"""
_CORNERS = f"""
    WITH {_FOUND}
    SELECT number, x / i.width, y / i.height, (x + o.width) / i.width, (y + o.height) / i.height
    FROM found o JOIN current_images i USING (run_id, image_id) WHERE {IS_OWN}
    QUALIFY row_number() OVER (PARTITION BY number ORDER BY image_id) <= {_CORNERS_FROM} ORDER BY number
"""
_BOXES = f"""
    WITH boxed AS MATERIALIZED (
        SELECT p.number AS image, c.number, c.run_id, category, rank, image_id, max({_SCORE}) AS score,
            list({_BOX} ORDER BY instance) AS boxes
        FROM instances o JOIN chosen c USING (pattern_id) JOIN pictured p USING (image_id) GROUP BY ALL
    )
    SELECT image, json_array(number, {IS_OWN}, score, boxes)::TEXT
    FROM boxed JOIN current_images USING (run_id, image_id)
    ORDER BY image, {IS_OWN} DESC, category IS NOT NULL, rank, number
"""
_ELSEWHERE = f"""
    WITH {_FOUND}, panel AS (
        SELECT run_id, image_id, unnest(if(len(categories) = 0, [NULL], categories)) AS other, categories
        FROM current_images WHERE counted AND in_panel
    ), fired AS (
        SELECT number, run_id, other, count(*) AS hits
        FROM found JOIN panel USING (run_id, image_id)
        WHERE NOT list_contains(categories, category) GROUP BY ALL
    )
    SELECT number, json_array(f.other, hits, images)::TEXT
    FROM fired f JOIN (SELECT run_id, other, count(*) AS images FROM panel GROUP BY ALL) s
        ON f.run_id = s.run_id AND f.other IS NOT DISTINCT FROM s.other
    ORDER BY number, hits / images DESC, hits DESC, f.other
"""
_LINKS = """
    SELECT a.number, b.number, overlap FROM links JOIN chosen a USING (pattern_id)
    JOIN chosen b ON b.pattern_id = other_pattern_id ORDER BY overlap DESC, b.number
"""
# Methods box one thing at different sizes. Two boxes nest if most of the smaller lies in the larger, and is no speck.
_NESTED = f"""
    WITH {_FOUND}, own AS MATERIALIZED (
        SELECT o.*, method, o.width * o.height AS area, count(*) OVER (PARTITION BY number) AS images
        FROM found o JOIN (SELECT number, method FROM chosen WHERE kind <> 'style') USING (number)
        JOIN current_images USING (run_id, image_id) WHERE category IS NOT NULL AND {IS_OWN}
    )
    SELECT a.number, b.number, count(*) / any_value(a.images) AS share FROM own a JOIN own b USING (image_id, category)
    WHERE a.method <> b.method AND {SHARED_AREA_SQL} > greatest(least(a.area, b.area) / 2, greatest(a.area, b.area) / 8)
    GROUP BY a.number, b.number HAVING share > {MOST_IMAGES}
"""
_OUTLIERS = f"SELECT DISTINCT path FROM current_images WHERE {IS_OUTLIER} ORDER BY path"
_AUDITED = pa.schema(
    {"pattern_id": pa.string(), "image_id": pa.string(), "place": pa.int64()}
    | dict.fromkeys(("width", "height"), pa.float64())
)

Tile = dict[str, Any]  # `image`, `score`, `box`, `further` boxes or None, and perhaps `heat` and its `columns`


class Content:
    """Of the `listed` rows of the patterns table, and the audit's."""

    def __init__(self, catalog: Catalog, listed: pa.Table) -> None:
        self.catalog, self.listed, self.audits = catalog, len(listed), audits_of(catalog)
        self.exhibits = exhibits_of([finding for audit in self.audits for finding in audit.findings])
        flagged = [pattern["pattern_id"] for finding in self.exhibits for pattern in finding.patterns]
        self._tables = {"chosen": catalog.query(_CHOSEN, [flagged + listed["pattern_id"].to_pylist()])}
        self.run_tags = run_tags(catalog.runs)
        self.patterns = [
            Pattern(row["number"], row, self.run_tags[row["run_id"]]) for row in self._query(_COUNTED).to_pylist()
        ]
        self.by_id = {pattern.row["pattern_id"]: pattern for pattern in self.patterns}
        self.methods = sorted({pattern.row["method"] for pattern in self.patterns})
        if len(self.methods) > 1:
            self._link_patterns()

        self.readable = (
            self._query("SELECT count_if(status = 'ok' AND NOT is_reference) FROM images")[0][0].as_py() or 0
        )
        self.skipped = self._query("SELECT path, status FROM images WHERE status <> 'ok' ORDER BY path")
        self.categories = self._categories()
        tiles = [tile for exhibit in self.exhibits.values() for tile in exhibit.tiles]
        audited = pa.Table.from_pylist([{**tile, "place": place} for place, tile in enumerate(tiles)], _AUDITED)
        self._tables["audited"] = audited
        covers = [
            each[0].row["pattern_id"] for c in self.categories.values() for each in c.by_method().values() if each
        ]
        self._tables["pictured"] = catalog.query(_PICTURED, {"covers": covers}, self._tables)
        self.images: list[Row] = self._tables["pictured"].to_pylist()
        self.image_by_id = {image["image_id"]: image for image in self.images}

    def examples(self, pattern: Pattern) -> dict[str, list[Tile]]:
        """By role, the highest score first."""
        rows, by_role = self._examples.of(pattern.number), defaultdict(list)
        for tile, heat in zip(rows.drop_columns("heat").to_pylist(), _heat_maps(rows["heat"]), strict=True):
            by_role[tile.pop("role")].append(tile | heat)
        return by_role

    def finding_tile(self, file: Row) -> Tile:
        """Of a file that an exhibit pictures. Only a pattern's has a box."""
        tile = {"image": self.image_by_id[file["image_id"]]["number"], "box": None, "further": None}
        if "pattern_id" in file:
            tile["box"] = [file[name] for name in ("x", "y", "width", "height")]
            tile["further"] = self._further_in_findings.get((file["pattern_id"], file["image_id"]))
        return tile

    def corners(self, pattern: Pattern) -> np.ndarray:
        """[boxes, 4] in shares of the frame, from a sample of its own images."""
        corners, values = self._corners
        return values[slice(*corners.span(pattern.number))]

    @cached_property
    def outliers(self) -> list[str]:
        """The paths of the images that joined no group, in a collection without labels."""
        return self._query(_OUTLIERS)[0].to_pylist()

    @cached_property
    def elsewhere(self) -> JsonLists:
        """For each pattern: another category, in how many of its counted images it occurs, and how many it has."""
        return JsonLists(self._query(_ELSEWHERE), len(self.patterns))

    def files(self) -> JsonLists:
        """For each pattern, its own files first: path, categories, split, score, instances, box and picture."""
        return JsonLists(self._query(_FILES), len(self.patterns))

    def boxes(self) -> JsonLists:
        """For each image, its own categories' patterns first: pattern, whether it is such, score and boxes."""
        return JsonLists(self._query(_BOXES), len(self.images))

    def _query(self, statement: str) -> pa.Table:
        return self.catalog.query(statement, tables=self._tables)

    @cached_property
    def _examples(self) -> Lists:
        return Lists(self._query(_EXAMPLES), len(self.patterns))

    @cached_property
    def _corners(self) -> tuple[Lists, np.ndarray]:
        table = self._query(_CORNERS)
        return Lists(table.select([0]), len(self.patterns)), np.column_stack(table.columns[1:])

    @cached_property
    def _further_in_findings(self) -> dict[tuple[str, str], list[list[float]]]:
        rows = self._query(f"WITH wanted AS (FROM audited), {_FURTHER} FROM further").to_pylist()
        return {(row["pattern_id"], row["image_id"]): row["further"] for row in rows}

    def _link_patterns(self) -> None:
        for one, other, overlap in zip(*(column.to_pylist() for column in self._query(_LINKS).columns), strict=True):
            if self.patterns[one].may_repeat(self.patterns[other]):
                self.patterns[one].links[self.patterns[other]] = overlap
        for one, other, share in zip(*(column.to_pylist() for column in self._query(_NESTED).columns), strict=True):
            self.patterns[one].nested[self.patterns[other]] = share

    def _categories(self) -> dict[str | None, Category]:
        sizes = dict(zip(*self._query(_CATEGORY_SIZES).to_pydict().values(), strict=True)) | {None: self.readable}
        names = {name for run in self.catalog.runs for name in run.row["categories"]}
        names |= {pattern.row["category"] for pattern in self.patterns}
        ordered = sorted(names, key=lambda name: (name is not None, (name or "").casefold(), name))
        categories = {name: Category(name, sizes.get(name, 0)) for name in ordered}
        for pattern in sorted(self.patterns, key=best_first):
            categories[pattern.row["category"]].patterns.append(pattern)
        for run in self.catalog.runs:
            for name, note in run.category_notes.items():
                if (run.run_id, name) not in self.catalog.listed.superseded:
                    category = categories.setdefault(name, Category(name, sizes.get(name, 0)))
                    category.notes.append((run.row["method"], note))
        return categories


def _heat_maps(maps: pa.ChunkedArray) -> Iterator[dict[str, Any]]:
    """Each as its bytes in base 64, row by row, with the length of a row. Empty where there is none."""
    rows = pc.list_flatten(maps)
    cells, widths = pc.list_flatten(rows).to_numpy().tobytes(), pc.list_value_length(rows).to_numpy()
    row = start = 0
    for height in pc.list_value_length(maps).fill_null(0).to_pylist():
        width = int(widths[row]) if height else 0
        yield (
            {"heat": base64.b64encode(cells[start : start + height * width]).decode(), "columns": width}
            if width
            else {}
        )
        row, start = row + height, start + height * width
