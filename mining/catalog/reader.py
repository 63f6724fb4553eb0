"""Reading a catalog. Nothing here imports torch."""

import os
from collections.abc import Sequence
from functools import cached_property

import duckdb
import pyarrow as pa

from mining.catalog import sql
from mining.catalog.layout import StoredRun, finished_runs, newest
from mining.miners import method_name
from mining.names import find_category
from mining.storage import absolute


class Catalog:
    """The runs that were finished when it was opened."""

    def __init__(self, location: str | os.PathLike[str], added: Sequence[str] = ()) -> None:
        self.location = absolute(location)
        self.all_runs: list[StoredRun] = finished_runs(self.location)
        self.runs: list[StoredRun] = newest(self.all_runs)
        self.added = [run for run in self.all_runs if run.run_id in added]  # by the job that returned this catalog

    @classmethod
    def open(cls, location: str | os.PathLike[str]) -> "Catalog":
        return cls(location)

    def query(self, statement: str, parameters: list[object] | dict[str, object] | None = None) -> pa.Table:
        """One SELECT statement. Pass values as `parameters`, for the `?` or `$name` in it."""
        return sql.select(self._database, statement, parameters)

    def categories(self) -> list[str]:
        return self.query("SELECT DISTINCT unnest(categories) AS name FROM current_images ORDER BY 1")[0].to_pylist()

    def patterns(
        self, category: str | None = None, method: str | None = None, top: int | None = None, unconfirmed: bool = False
    ) -> pa.Table:
        """Confirmed patterns, best first within each run and category; at most `top` of each."""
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

    @cached_property
    def _database(self) -> duckdb.DuckDBPyConnection:
        return sql.connect(self.location, self.all_runs)
