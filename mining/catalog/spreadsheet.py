"""CSV in which users' text stays text."""

import csv
import json
from collections.abc import Iterable
from types import SimpleNamespace
from typing import TextIO

import pyarrow as pa

_FORMULA_STARTS = ("=", "+", "-", "@")
_CELLS_AT_ONCE = 500_000


def write_csv(table: pa.Table, stream: TextIO, header: bool = True) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe. Lists are written as JSON."""
    # Told to end lines with "\n", the csv module would leave a "\r" in a cell unquoted, and so start a new row.
    writer = csv.writer(SimpleNamespace(write=lambda line: stream.write(line.removesuffix("\r\n") + "\n")))
    if header:
        writer.writerow(map(_cell, table.column_names))
    for batch in table.to_batches(max(_CELLS_AT_ONCE // table.num_columns, 1)):
        writer.writerows(zip(*map(_cells, batch.columns), strict=True))


def unquoted(cell: str) -> str:
    """The text that `write_csv` wrote as this cell."""
    return cell[1:] if cell and cell == _cell(cell[1:]) else cell


def _cells(column: pa.Array) -> Iterable[object]:
    if column.type == pa.float32():
        return column.cast(pa.string()).to_pylist()  # 0.1, where a Python float would show 0.10000000149011612
    return map(_cell, column.to_pylist())


def _cell(value: object) -> object:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    is_formula = isinstance(value, str) and (
        value.lstrip().startswith(_FORMULA_STARTS) or value.startswith(("\t", "\r"))
    )
    return f"'{value}" if is_formula else value
