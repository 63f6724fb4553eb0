"""CSV in which users' text stays text."""

import csv
import json
from typing import TextIO

import pyarrow as pa

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_csv(table: pa.Table, stream: TextIO) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe. Lists are written as JSON."""
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(map(_cell, table.column_names))
    for batch in table.to_batches(max_chunksize=65_536):
        writer.writerows(zip(*(map(_cell, column.to_pylist()) for column in batch.columns), strict=True))


def _cell(value: object) -> object:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_STARTS) else value
