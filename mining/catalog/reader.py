"""Reading a catalog. Nothing here imports torch."""

import os
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import pyarrow as pa

from mining.catalog.layout import Damaged, StoredRun, finished_runs
from mining.catalog.reviews import read_review_file, review_files
from mining.catalog.schema import REVIEWED_PATTERNS
from mining.catalog.sql import Database, UnreadableData
from mining.catalog.superseding import SupersededWarning, list_runs
from mining.errors import InputError
from mining.geometry.repeats import SAME_PLACE_SQL
from mining.io.names import find_category
from mining.io.storage import Location, absolute
from mining.miners import method_name

# Of the listed patterns of the same category and method, the one whose boxes agree with the old one's most often.
_CLOSEST_LISTED = f"""
    SELECT b.pattern_id FROM all_occurrences a JOIN occurrences b USING (image_id)
    WHERE a.pattern_id = $pattern_id AND {SAME_PLACE_SQL} AND b.pattern_id IN (
        SELECT pattern_id FROM patterns WHERE run_id = $superseded_by AND category IS NOT DISTINCT FROM $category
    )
    GROUP BY b.pattern_id ORDER BY count(*) DESC, b.pattern_id LIMIT 1
"""


class Catalog:
    """The runs, scans and reviews that were finished when it was opened."""

    def __init__(self, location: str | os.PathLike[str], added: Sequence[str] = ()) -> None:
        self.location = absolute(location)
        self.all_runs: list[StoredRun] = finished_runs(self.location)
        self.listed = list_runs(self.all_runs)
        self.runs: list[StoredRun] = self.listed.runs
        self.review_files = review_files(self.location)
        for run in self.runs:
            for stored in run, *run.scans:
                stored.check_present()
        self.added = [run for run in self.all_runs if run.run_id in added]  # by the job that returned this catalog
        self._lock = threading.Lock()  # a connection serves one query at a time

    def __reduce__(self) -> tuple[Any, ...]:
        return Catalog, (str(self.location), [run.run_id for run in self.added])

    @classmethod
    def open(cls, location: "Catalog | str | os.PathLike[str]") -> "Catalog":
        return location if isinstance(location, Catalog) else cls(location)

    @classmethod
    def current(cls, location: "Catalog | str | os.PathLike[str]") -> "Catalog":
        """As `open`, but with all that has been added to an open catalog since."""
        return cls(str(location.location) if isinstance(location, Catalog) else location)

    def __repr__(self) -> str:
        methods = ", ".join(sorted({run.row["method"] for run in self.runs}))
        return f"<Catalog {self.location}: {len(self.patterns()):,} confirmed patterns by {methods}>"

    def _repr_html_(self) -> str:
        from mining.catalog.notebook import as_html  # imports the image decoders

        return as_html(self, self.patterns(top=1))

    def query(
        self,
        statement: str,
        parameters: list[object] | dict[str, object] | None = None,
        tables: Mapping[str, pa.Table | Location] | None = None,
    ) -> pa.Table:
        """One SELECT statement. `parameters` fill its `?` or `$name`, and it can use `tables` of your own by name."""
        with self._lock, self._naming_damage():
            try:
                return self._database.select(statement, parameters, tables or {})
            except UnreadableData:
                if not self._leave_out_damaged_superseded_runs():
                    raise
            return self._database.select(statement, parameters, tables or {})

    def stream(self, statement: str, parameters: list[object] | dict[str, object] | None = None) -> Iterator[pa.Table]:
        """As `query`, but a few thousand rows at a time, for a result that may not fit in memory."""
        with self._naming_damage():
            yield from Database(self.all_runs, self.listed, self.review_files).batches(statement, parameters)

    def pattern(self, pattern_id: str) -> dict[str, Any]:
        """One row of `all_patterns`. The start of an id is enough. A superseded one gives a `SupersededWarning`."""
        typed = pattern_id.strip().lower()
        found = self.query("SELECT * FROM all_patterns WHERE starts_with(pattern_id, ?) LIMIT 2", [typed])
        if len(found) != 1:
            fault = "Several patterns' ids start with" if len(found) else "No pattern has the id"
            raise InputError(f"{fault} {pattern_id!r}. `fieldmark patterns CATALOG` lists the ids.")
        (row,) = found.to_pylist()
        if row["superseded_by"]:
            warnings.warn(self._what_replaces(row), SupersededWarning, stacklevel=2)
        return row

    def categories(self) -> list[str]:
        return self.query("SELECT DISTINCT unnest(categories) AS name FROM current_images ORDER BY 1")[0].to_pylist()

    def patterns(
        self,
        category: str | None = None,
        method: str | None = None,
        top: int | None = None,
        unconfirmed: bool = False,
        ids: str | Sequence[str] = (),
        noise: bool = True,
    ) -> pa.Table:
        """Confirmed patterns, best first within each run and category, at most `top` of each; or else just `ids`.

        Without `noise`, those with that verdict are passed over, unless `ids` names them.
        """
        if ids:
            if (category, method, top) != (None, None, None):
                raise InputError("Choose patterns either by id, or by category, method and rank.")
            rows = {row["pattern_id"]: row for row in map(self.pattern, [ids] if isinstance(ids, str) else ids)}
            return pa.Table.from_pylist(list(rows.values()), REVIEWED_PATTERNS)
        return self.query(
            """
            SELECT * FROM patterns
            WHERE (confirmed OR $unconfirmed) AND ($noise OR verdict IS DISTINCT FROM 'noise')
                AND ($category IS NULL OR category = $category) AND ($method IS NULL OR method = $method)
            QUALIFY $top IS NULL OR row_number() OVER (PARTITION BY run_id, category ORDER BY rank) <= $top
            ORDER BY category NULLS FIRST, method, run_id, rank
            """,
            {
                "category": None if category is None else find_category(category, self.categories()),
                "method": None if method in (None, "all") else method_name(method),
                "top": top,
                "unconfirmed": unconfirmed,
                "noise": noise,
            },
        )

    def occurrences(self, pattern: str | None = None, image: str | None = None) -> pa.Table:
        """The best box of each pattern and image, with its path, best first: all, or of one pattern or one image.

        An image is named by its id or its path.
        """
        return self._boxes("occurrences", pattern, image)

    def instances(self, pattern: str | None = None, image: str | None = None) -> pa.Table:
        """As `occurrences`, but every box."""
        return self._boxes("instances", pattern, image)

    def _boxes(self, table: str, pattern: str | None, image: str | None) -> pa.Table:
        tables, conditions, values = f"{table} o JOIN images", ["true"], list[object]()
        if pattern is not None:
            row = self.pattern(pattern)
            tables = f"all_{table} o JOIN (FROM all_images WHERE run_id = ?)"
            conditions.append("pattern_id = ?")
            values += [row["run_id"], row["pattern_id"]]
        if image is not None:
            conditions.append("? IN (image_id, path)")
            values.append(image)
        rest = f"USING (image_id) WHERE {' AND '.join(conditions)} ORDER BY score DESC, pattern_id, image_id"
        return self.query(f"SELECT o.*, path FROM {tables} {rest}", values)

    def _what_replaces(self, row: Mapping[str, Any]) -> str:
        asked = {name: row[name] for name in ("pattern_id", "superseded_by", "category")}
        closest = self.query(_CLOSEST_LISTED, asked)[0].to_pylist()
        successor = f"whose closest pattern is {closest[0]}" if closest else "which has no pattern in the same places"
        return (
            f"The pattern {row['pattern_id']} is superseded, so this shows the earlier run {row['run_id']}. "
            f"It is replaced by the run {row['superseded_by']}, {successor}."
        )

    def _leave_out_damaged_superseded_runs(self) -> bool:
        """Whether there were any. Someone who has mined a damaged run again is not held up by it."""
        before = len(self.all_runs)
        for run in [run for run in self.all_runs if run not in self.runs]:
            try:
                run.check()
            except Damaged as damage:
                warnings.warn(f"Leaving out the superseded run {run.run_id}. {damage}", SupersededWarning, stacklevel=3)
                self.all_runs = [other for other in self.all_runs if other is not run]
                vars(self).pop("_database", None)  # the next query builds it without that run
        return len(self.all_runs) < before

    @contextmanager
    def _naming_damage(self) -> Iterator[None]:
        """If a query fails because of a damaged file, say which."""
        try:
            yield
        except UnreadableData:
            for run in self.all_runs:
                for stored in run, *run.scans:
                    stored.check()
            for file in self.review_files:
                read_review_file(file)
            raise

    @cached_property
    def _database(self) -> Database:
        return Database(self.all_runs, self.listed, self.review_files)
