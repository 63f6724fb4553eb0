"""Reading a catalog. Nothing here imports torch."""

import os
import threading
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import duckdb
import pyarrow as pa

from mining.catalog import sql
from mining.catalog.layout import StoredRun, finished_runs, newest
from mining.catalog.schema import PATTERNS
from mining.errors import InputError
from mining.io.names import find_category
from mining.io.storage import absolute
from mining.miners import method_name


class Catalog:
    """The runs that were finished when it was opened."""

    def __init__(self, location: str | os.PathLike[str], added: Sequence[str] = ()) -> None:
        self.location = absolute(location)
        self.all_runs: list[StoredRun] = finished_runs(self.location)
        self.runs: list[StoredRun] = newest(self.all_runs)
        self.added = [run for run in self.all_runs if run.run_id in added]  # by the job that returned this catalog
        self._lock = threading.Lock()  # a connection serves one query at a time

    def __reduce__(self) -> tuple[Any, ...]:
        return Catalog, (str(self.location), [run.run_id for run in self.added])

    @classmethod
    def open(cls, location: "Catalog | str | os.PathLike[str]") -> "Catalog":
        return location if isinstance(location, Catalog) else cls(location)

    def __repr__(self) -> str:
        methods = ", ".join(sorted({run.row["method"] for run in self.runs}))
        return f"<Catalog {self.location}: {len(self.patterns()):,} confirmed patterns by {methods}>"

    def _repr_html_(self) -> str:
        from mining.catalog.notebook import as_html

        return as_html(self)

    def query(
        self,
        statement: str,
        parameters: list[object] | dict[str, object] | None = None,
        tables: Mapping[str, pa.Table] | None = None,
    ) -> pa.Table:
        """One SELECT statement. `parameters` fill its `?` or `$name`, and it can use `tables` of your own by name."""
        with self._lock:
            try:
                return sql.select(self._database, statement, parameters, tables or {})
            except (sql.UnreadableData, duckdb.Error):
                for run in self.all_runs:
                    run.check()  # names the file, if the fault is the catalog's
                raise

    def pattern(self, pattern_id: str) -> dict[str, Any]:
        """One row of the patterns table, of any run. The start of an id is enough if no other has it."""
        typed = pattern_id.strip().lower()
        found = self.query("SELECT * FROM all_patterns WHERE starts_with(pattern_id, ?) LIMIT 2", [typed])
        if len(found) != 1:
            fault = "Several patterns' ids start with" if len(found) else "No pattern has the id"
            raise InputError(f"{fault} {pattern_id!r}. `fieldmark patterns CATALOG` lists the ids.")
        return found.to_pylist()[0]

    def categories(self) -> list[str]:
        return self.query("SELECT DISTINCT unnest(categories) AS name FROM current_images ORDER BY 1")[0].to_pylist()

    def patterns(
        self,
        category: str | None = None,
        method: str | None = None,
        top: int | None = None,
        unconfirmed: bool = False,
        ids: str | Sequence[str] = (),
    ) -> pa.Table:
        """Confirmed patterns, best first within each run and category, at most `top` of each; or else just `ids`."""
        if ids:
            if (category, method, top) != (None, None, None):
                raise InputError("Choose patterns either by id, or by category, method and rank.")
            rows = {row["pattern_id"]: row for row in map(self.pattern, [ids] if isinstance(ids, str) else ids)}
            return pa.Table.from_pylist(list(rows.values()), PATTERNS)
        return self.query(
            """
            SELECT * FROM patterns
            WHERE (confirmed OR $unconfirmed)
                AND ($category IS NULL OR category = $category) AND ($method IS NULL OR method = $method)
            QUALIFY $top IS NULL OR row_number() OVER (PARTITION BY run_id, category ORDER BY rank) <= $top
            ORDER BY category NULLS FIRST, method, run_id, rank
            """,
            {
                "category": None if category is None else find_category(category, self.categories()),
                "method": None if method in (None, "all") else method_name(method),
                "top": top,
                "unconfirmed": unconfirmed,
            },
        )

    def occurrences(self, pattern: str | None = None, image: str | None = None) -> pa.Table:
        """With their images' paths, best first: all, or of one pattern, or in one image, named by its id or path."""
        tables, conditions, values = "occurrences o JOIN images", ["true"], list[object]()
        if pattern is not None:
            row = self.pattern(pattern)
            tables = "all_occurrences o JOIN (FROM all_images WHERE run_id = ?)"
            conditions.append("pattern_id = ?")
            values += [row["run_id"], row["pattern_id"]]
        if image is not None:
            conditions.append("? IN (image_id, path)")
            values.append(image)
        rest = f"USING (image_id) WHERE {' AND '.join(conditions)} ORDER BY score DESC, pattern_id, image_id"
        return self.query(f"SELECT o.*, path FROM {tables} {rest}", values)

    @cached_property
    def _database(self) -> duckdb.DuckDBPyConnection:
        return sql.connect(self.all_runs, self.runs)
