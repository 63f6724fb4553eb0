"""`--where`: the images whose attributes satisfy a condition in SQL."""

import duckdb
import numpy as np
import pyarrow as pa

from mining.collection import Collection
from mining.collection.attributes import attribute_columns
from mining.errors import InputError
from mining.io.names import some

# The condition sees one table in memory: no file, network, extension or variable of the calling program.
_SEALED: dict[str, str | bool | int | float | list[str]] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "temp_directory": "",
}
_ROW = "row of the collection"


def images_where(collection: Collection, condition: str) -> Collection:
    """The collection without the images for which the condition is false or null."""
    columns = attribute_columns(collection.images)
    images = pa.table(columns | {_ROW: np.arange(len(collection.images))})
    try:
        with duckdb.connect(config=_SEALED) as database:
            database.execute("SET enable_progress_bar = false; SET lock_configuration = true")
            database.register("images", images)
            chosen = database.table("images").filter(duckdb.SQLExpression(condition)).select(f'"{_ROW}"')
            rows = np.sort(chosen.fetchnumpy()[_ROW])
    except duckdb.Error as error:
        fault = str(error).partition("\n")[0]
        advice = f"Text goes in single quotes. The columns are: {some(columns, 40)}."
        raise InputError(f"--where must be one condition in SQL. {fault}\n{advice}") from None
    if not len(rows):
        raise InputError(f"None of the {len(images):,} images satisfies --where {condition}.")
    return collection.subset(rows)
