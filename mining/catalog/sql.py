"""A catalog as a read-only DuckDB database."""

from collections.abc import Mapping

import duckdb
import pyarrow as pa

from mining.catalog import schema
from mining.catalog.files import CatalogFiles
from mining.catalog.layout import StoredRun
from mining.errors import InputError

_READ_ONLY = duckdb.StatementType.SELECT
_MISTAKES = (
    *(duckdb.ParserException, duckdb.BinderException, duckdb.CatalogException, duckdb.PermissionException),
    *(duckdb.ConversionException, duckdb.OutOfRangeException),
)

# Whether an image is one that a pattern is about: of its category, or for a collection-wide one, of its source.
IS_OWN = "if(category IS NULL, NOT is_reference, list_contains(categories, category))"
ONE_ROW_AN_IMAGE = "QUALIFY row_number() OVER (PARTITION BY image_id ORDER BY is_reference, finished DESC) = 1"

# One row an image: the newest run's, and its own source's before that of a run that used it as a reference.
# The newest run of a source nearly always has all of them, so only the few others are ranked.
_IMAGES = f"""
    WITH main AS NOT MATERIALIZED (FROM newest_images WHERE NOT is_reference),
    rest AS (FROM newest_images WHERE is_reference UNION ALL FROM earlier_images),
    others AS (FROM rest ANTI JOIN main USING (image_id))
    FROM main UNION ALL (SELECT i.* FROM others i JOIN runs USING (run_id) {ONE_ROW_AN_IMAGE})
"""

# Two methods found the same thing when the boxes overlap (IoU > 0.5) in over half of one pattern's images.
# Images meet by content, since two machines that hold one collection in different folders give it different ids.
_LINKS = f"""
    WITH described AS MATERIALIZED (
        SELECT o.*, run_id, method, category FROM occurrences o JOIN patterns USING (pattern_id)
    ), found AS MATERIALIZED (
        SELECT *, count(*) OVER (PARTITION BY pattern_id) AS images FROM (
            SELECT DISTINCT ON (pattern_id, content_hash) o.*, content_hash
            FROM described o JOIN current_images USING (run_id, image_id) WHERE {IS_OWN}
        )
    ), pairs AS (
        SELECT a.pattern_id, b.pattern_id AS other_pattern_id, least(a.images, b.images) AS images,
            greatest(least(a.x + a.width, b.x + b.width) - greatest(a.x, b.x), 0)
            * greatest(least(a.y + a.height, b.y + b.height) - greatest(a.y, b.y), 0) AS shared,
            a.width * a.height + b.width * b.height AS total
        FROM found a JOIN found b USING (content_hash)
        WHERE a.method <> b.method AND coalesce(a.category = b.category, true)
    )
    SELECT pattern_id, other_pattern_id, count(*) / any_value(images) AS overlap
    FROM pairs WHERE shared > 0.5 * (total - shared) GROUP BY ALL HAVING overlap > 0.5
"""


class UnreadableData(InputError):
    """A query failed while it ran, perhaps on a damaged file."""


def connect(all_runs: list[StoredRun], runs: list[StoredRun]) -> duckdb.DuckDBPyConnection:
    """DuckDB is denied the network and every file but through `CatalogFiles`, and that cannot be undone."""
    database = duckdb.connect(config={"python_enable_replacements": False, "temp_directory": ""})
    files = CatalogFiles([run.folder / file for run in all_runs for file in run.files])
    database.register_filesystem(files)
    database.execute(f"SET allowed_directories = ['{files.protocol}://']; SET enable_external_access = false")
    database.execute("SET enable_progress_bar = false")  # it would print on standard output

    def view(name: str, chosen: list[StoredRun], start: str, columns: pa.Schema) -> None:
        if found := [run.folder / file for run in chosen for file in run.files if file.startswith(start)]:
            database.execute(f"CREATE TEMP VIEW {name} AS FROM {files.scan(found)}")
        else:
            database.register(name, pa.Table.from_batches([], columns))

    last = {run.row["source"]: run for run in runs}.values()
    view("stored_runs", all_runs, schema.RUN_FILE, schema.RUNS)
    view("newest_images", list(last), schema.IMAGES_FILE, schema.IMAGES)
    view("earlier_images", [run for run in runs if run not in last], schema.IMAGES_FILE, schema.IMAGES)
    for prefix, chosen in ("all_", all_runs), ("", runs):
        database.execute(
            f"CREATE TEMP TABLE {prefix}runs AS FROM stored_runs JOIN "
            "(SELECT unnest(?::TEXT[]) AS run_id, unnest(?::TIMESTAMP[]) AS finished) USING (run_id) ORDER BY finished",
            [[run.run_id for run in chosen], [run.finished.replace(tzinfo=None) for run in chosen]],
        )
        view(f"{prefix or 'current_'}images", chosen, schema.IMAGES_FILE, schema.IMAGES)
        view(f"{prefix}patterns", chosen, schema.PATTERNS_FILE, schema.PATTERNS)
        view(f"{prefix}occurrences", chosen, schema.OCCURRENCES_PREFIX, schema.OCCURRENCES)
        view(f"{prefix}examples", chosen, schema.EXAMPLES_FILE, schema.EXAMPLES)
    database.execute(f"CREATE TEMP VIEW images AS {_IMAGES}")
    database.execute(f"CREATE TEMP VIEW links AS {_LINKS}")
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
        result = database.sql(sql, params=parameters)
        if len(set(result.columns)) < len(result.columns):  # in JSON or a dict, one would hide the other
            result = result.select("*")  # names the second `width` `width_1`
        return _plain_numbers(result.to_arrow_table())
    except (duckdb.Error, pa.ArrowException, OSError) as error:
        fault = InputError if isinstance(error, _MISTAKES) else UnreadableData
        raise fault(f"The query failed. {error}") from None
    finally:
        for name in tables:
            database.unregister(name)


def _plain_numbers(table: pa.Table) -> pa.Table:
    """DuckDB gives a sum of integers as a decimal, which JSON and data frames would not treat as a number."""
    for index, column in enumerate(table.schema):
        if pa.types.is_decimal(column.type):
            table = table.set_column(index, column.name, table[index].cast("float64" if column.type.scale else "int64"))
    return table
