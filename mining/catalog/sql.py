"""A catalog as a read-only DuckDB database."""

from collections.abc import Mapping

import duckdb
import pyarrow as pa
import pyarrow.dataset
from pyarrow.fs import FSSpecHandler, LocalFileSystem, PyFileSystem
from upath import UPath

from mining.catalog import schema
from mining.catalog.layout import StoredRun, newest
from mining.errors import InputError
from mining.storage import is_local

_READ_ONLY = duckdb.StatementType.SELECT
_MISTAKES = duckdb.ParserException, duckdb.BinderException, duckdb.CatalogException, duckdb.PermissionException

# One row an image: the newest run's, and its own source's before that of a run that used it as a reference.
_IMAGES = """
    SELECT i.* FROM current_images i JOIN runs USING (run_id)
    QUALIFY row_number() OVER (PARTITION BY image_id ORDER BY is_reference, finished DESC) = 1
"""

# Two methods found the same thing when the boxes overlap (IoU > 0.5) in over half of one pattern's images.
_LINKS = """
    WITH found AS (
        SELECT o.*, p.method, p.category, count(*) OVER (PARTITION BY pattern_id) AS images
        FROM occurrences o JOIN patterns p USING (pattern_id) JOIN images i USING (image_id)
        WHERE p.category IS NULL OR list_contains(i.categories, p.category)
    ), pairs AS (
        SELECT a.pattern_id, b.pattern_id AS other_pattern_id, least(a.images, b.images) AS images,
            greatest(least(a.x + a.width, b.x + b.width) - greatest(a.x, b.x), 0)
            * greatest(least(a.y + a.height, b.y + b.height) - greatest(a.y, b.y), 0) AS shared,
            a.width * a.height + b.width * b.height AS total
        FROM found a JOIN found b ON a.image_id = b.image_id AND a.category IS NOT DISTINCT FROM b.category
        WHERE a.method <> b.method
    )
    SELECT pattern_id, other_pattern_id, count(*) / any_value(images) AS overlap
    FROM pairs WHERE shared > 0.5 * (total - shared) GROUP BY ALL HAVING overlap > 0.5
"""


class UnreadableData(InputError):
    """A query failed while it ran, perhaps on a damaged file."""


def connect(catalog: UPath, runs: list[StoredRun]) -> duckdb.DuckDBPyConnection:
    """Arrow reads the files, so that DuckDB itself can be denied all access to files and the network."""
    database = duckdb.connect(config={"enable_external_access": False, "python_enable_replacements": False})
    filesystem = LocalFileSystem() if is_local(catalog) else PyFileSystem(FSSpecHandler(catalog.fs))
    runs_schema = schema.RUNS.append(pa.field("finished", pa.timestamp("us")))
    for prefix, chosen in ("all_", runs), ("", newest(runs)):
        rows = [run.row | {"finished": run.finished} for run in chosen]
        database.register(f"{prefix}runs", pa.Table.from_pylist(rows, runs_schema))
        tables = {
            f"{prefix or 'current_'}images": (schema.IMAGES, [(run, schema.IMAGES_FILE) for run in chosen]),
            f"{prefix}patterns": (schema.PATTERNS, [(run, schema.PATTERNS_FILE) for run in chosen]),
            f"{prefix}occurrences": (schema.OCCURRENCES, [(r, file) for r in chosen for file in r.occurrence_files]),
            f"{prefix}examples": (schema.EXAMPLES, [(run, schema.EXAMPLES_FILE) for run in chosen]),
        }
        for name, (columns, files) in tables.items():
            paths = [(run.folder / file).path for run, file in files if file in run.files]
            database.register(name, pyarrow.dataset.dataset(paths, columns, "parquet", filesystem))
    database.execute(f"CREATE TEMP VIEW images AS {_IMAGES}")
    database.execute(f"CREATE TEMP VIEW links AS {_LINKS}")
    database.execute("SET enable_progress_bar = false")  # it would print on standard output
    database.execute("SET lock_configuration = true")
    return database


def select(
    database: duckdb.DuckDBPyConnection, sql: str, parameters: object, tables: Mapping[str, pa.Table]
) -> pa.Table:
    try:
        for name, table in tables.items():
            database.register(name, table)
        statements = database.extract_statements(sql)
        if len(statements) != 1 or statements[0].type != _READ_ONLY:
            raise InputError("A query must be one SELECT statement: the catalog is read-only.")
        return database.sql(sql, params=parameters).to_arrow_table()
    except (duckdb.Error, pa.ArrowException, OSError) as error:
        fault = InputError if isinstance(error, _MISTAKES) else UnreadableData
        raise fault(f"The query failed. {error}") from None
    finally:
        for name in tables:
            database.unregister(name)
