"""A catalog as a read-only DuckDB database."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import TypeVar

import duckdb
import pyarrow as pa
from upath import UPath

from mining.catalog.files import CatalogFiles
from mining.catalog.layout import StoredRun
from mining.catalog.superseding import ListedRuns
from mining.catalog.views import EMPTY_TABLES, KEPT_VIEWS, define_views
from mining.errors import InputError
from mining.io.storage import Location

_MISTAKES = (
    *(duckdb.ParserException, duckdb.BinderException, duckdb.CatalogException, duckdb.PermissionException),
    *(duckdb.ConversionException, duckdb.OutOfRangeException),
)
_LISTS_TABLES = re.compile(r"\b(show|pragma|information_schema|duckdb_|pg_|sqlite_)", re.IGNORECASE)
_ROWS_A_BATCH = 10_000
_FINISH_TIMES = "SELECT unnest(?::TEXT[]) AS run_id, unnest(?::TIMESTAMP[]) AS finished"
_SUPERSEDED = "SELECT unnest(?::TEXT[]) AS run_id, unnest(?::TEXT[]) AS category, unnest(?::TEXT[]) AS superseded_by"

Result = TypeVar("Result")


class UnreadableData(InputError):
    """A query failed while it ran, perhaps on a damaged file."""


class Database:
    """DuckDB is denied the network and every file but through `CatalogFiles`, and that cannot be undone."""

    def __init__(self, all_runs: list[StoredRun], listed: ListedRuns, review_files: list[UPath]) -> None:
        files = CatalogFiles()
        self._pending_views = define_views(files, all_runs, listed, review_files)
        self._names = {*self._pending_views, *EMPTY_TABLES, "finish_times", "superseded_categories"}
        self._connection = connection = duckdb.connect(
            config={"python_enable_replacements": False, "temp_directory": ""}
        )
        connection.register_filesystem(files)
        connection.execute(f"SET allowed_directories = ['{files.protocol}://']; SET enable_external_access = false")
        connection.execute("SET enable_progress_bar = false")  # it would print on standard output
        connection.execute("SET lock_configuration = true")
        # Not as Arrow tables, because making one from Python's values imports pandas, which takes 0.2 s.
        finish_times = [[run.run_id for run in all_runs], [run.finished.replace(tzinfo=None) for run in all_runs]]
        connection.execute(f"CREATE TEMP TABLE finish_times AS {_FINISH_TIMES}", finish_times)
        older = listed.superseded
        superseded = [[run_id for run_id, _ in older], [category for _, category in older], list(older.values())]
        connection.execute(f"CREATE TEMP TABLE superseded_categories AS {_SUPERSEDED}", superseded)
        for name, columns in EMPTY_TABLES.items():
            connection.register(name, pa.Table.from_batches([], columns))

    def select(self, statement: str, parameters: object, tables: Mapping[str, pa.Table | Location]) -> pa.Table:
        """A table that is given as a file is read beforehand, so the statement itself still opens none."""
        if taken := self._names & set(map(str.lower, tables)):
            raise InputError(f"The catalog has a table called {min(taken)}. Give yours another name.")
        loaded = {name: _from_file(t) if isinstance(t, str | os.PathLike) else t for name, t in tables.items()}
        with self._result(statement, parameters, loaded) as result:
            return _plain_numbers(self._interruptibly(result.to_arrow_table))

    def batches(self, statement: str, parameters: object) -> Iterator[pa.Table]:
        """The result a few thousand rows at a time. There is at least one table, which may be empty."""
        with self._result(statement, parameters, {}) as result:
            reader, is_empty = self._interruptibly(lambda: result.to_arrow_reader(_ROWS_A_BATCH)), True
            while (batch := self._interruptibly(lambda: next(reader, None))) is not None:
                is_empty = False
                yield _plain_numbers(pa.Table.from_batches([batch]))
            if is_empty:
                yield _plain_numbers(pa.Table.from_batches([], reader.schema))

    @contextmanager
    def _result(
        self, statement: str, parameters: object, tables: Mapping[str, pa.Table]
    ) -> Iterator[duckdb.DuckDBPyRelation]:
        connection = self._connection
        try:
            statements = connection.extract_statements(statement)
            if len(statements) != 1 or statements[0].type != duckdb.StatementType.SELECT:
                raise InputError("A query must be one SELECT statement: the catalog is read-only.")
            self._create_views(" ".join(self._pending_views) if _LISTS_TABLES.search(statement) else statement)
            for name, table in tables.items():
                connection.register(name, table)
            result = self._interruptibly(lambda: connection.sql(statement, params=parameters))
            if len(set(result.columns)) < len(result.columns):  # in JSON or a dict, one would hide the other
                result = result.select("*")  # names the second `width` `width_1`
            yield result
        except (duckdb.Error, pa.ArrowException, OSError) as error:
            fault = InputError if isinstance(error, _MISTAKES) else UnreadableData
            raise fault(f"The query failed. {error}") from None
        finally:
            for name in tables:
                connection.unregister(name)

    def _interruptibly(self, work: Callable[[], Result]) -> Result:
        """In another thread, because this one would not see Ctrl-C while DuckDB runs."""
        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(work)
            try:
                return running.result()
            finally:
                while not running.done():
                    self._connection.interrupt()
                    wait([running], timeout=0.05)

    def _create_views(self, text: str) -> None:
        """Those that `text` names. A view opens files when it is created, which takes time and may meet damage."""
        for name in re.findall(r"\w+", text.lower()):
            if definition := self._pending_views.pop(name, None):
                try:
                    self._create_views(definition)
                    kind = "TABLE" if name in KEPT_VIEWS else "VIEW"
                    self._connection.execute(f"CREATE TEMP {kind} {name} AS {definition}")
                except BaseException:
                    self._pending_views[name] = definition
                    raise


def _from_file(file: Location) -> pa.Table:
    from mining.collection.tables.named import read_table_file  # imports the readers, which other queries do without

    return read_table_file(file)


def _plain_numbers(table: pa.Table) -> pa.Table:
    """DuckDB gives a sum of integers as a decimal, which JSON and data frames would not treat as a number."""
    for index, column in enumerate(table.schema):
        if pa.types.is_decimal(column.type):
            table = table.set_column(index, column.name, table[index].cast("float64" if column.type.scale else "int64"))
    return table
