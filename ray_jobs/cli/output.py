"""Printing a table for people, for programs or for spreadsheets."""

import json
import sys
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from mining.errors import InputError

if TYPE_CHECKING:
    import pyarrow as pa

_ROWS_AT_ONCE = 10_000


def check_one_form(as_json: bool, as_csv: bool) -> None:
    if as_json and as_csv:
        raise InputError("Choose one of --json and --csv.")


def print_table(table: "pa.Table", as_json: bool = False, as_csv: bool = False) -> None:
    print_tables([table], as_json, as_csv)


def print_tables(parts: Iterable["pa.Table"], as_json: bool = False, as_csv: bool = False) -> None:
    """One table that arrives in parts, each printed as it comes."""
    from mining.io.storage import naming_in_errors

    check_one_form(as_json, as_csv)
    with naming_in_errors("standard output"):
        _print_parts(map(_with_convertible_values, parts), as_json, as_csv)


def _print_parts(parts: Iterator["pa.Table"], as_json: bool, as_csv: bool) -> None:
    if as_json:
        _print_json_rows(parts)
    elif as_csv:
        from mining.catalog.spreadsheet import write_csv

        for number, part in enumerate(parts):
            write_csv(part, sys.stdout, header=number == 0)
    else:
        _print_aligned(parts)


def print_json(value: Any) -> None:
    print(_as_json(value, 2))


def printable(text: str) -> str:
    """A name cannot move the cursor or break a line."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else json.dumps(letter)[1:-1] for letter in text)


def _as_json(value: Any, indent: int | None = None) -> str:
    import pydantic_core

    return pydantic_core.to_json(value, indent=indent, inf_nan_mode="null", bytes_mode="hex").decode()


def _with_convertible_values(table: "pa.Table") -> "pa.Table":
    """A column with a value that Python has no object for, such as the date 'infinity', becomes DuckDB's text."""
    import pyarrow as pa

    for index, column in enumerate(table.schema):
        if pa.types.is_temporal(column.type) or pa.types.is_nested(column.type):
            try:
                table[index].to_pylist()
            except (OverflowError, ValueError, KeyError):
                from mining.io.table_sql import query_tables

                text = query_tables("SELECT value::TEXT FROM stated", stated=pa.table({"value": table[index]}))
                table = table.set_column(index, column.name, text[0])
    return table


def _print_json_rows(parts: Iterator["pa.Table"]) -> None:
    """One array with a row on each line."""
    opening = "["
    for batch in (batch for part in parts for batch in part.to_batches(_ROWS_AT_ONCE) if len(batch)):
        print(opening + ",\n ".join(map(_as_json, batch.to_pylist())), end="")
        opening = ",\n "
    print("[]" if opening == "[" else "]")


def _print_aligned(parts: Iterator["pa.Table"]) -> None:
    """A column widens when a later part needs it."""
    widths: dict[int, int] = {}
    for number, part in enumerate(parts):
        columns = []
        for index, name in enumerate(part.column_names):
            cells, widths[index] = _padded([name] * (number == 0) + part[index].to_pylist(), widths.get(index, 0))
            columns.append(cells)
        sys.stdout.writelines("  ".join(row).rstrip() + "\n" for row in zip(*columns, strict=True))


def _padded(values: list[object], least_width: int) -> tuple[list[str], int]:
    """The cells, all equally wide, and that width."""
    from rich.cells import cell_len

    cells = list(map(_cell, values))
    lengths = {cell: len(cell) if cell.isascii() else cell_len(cell) for cell in cells}
    width = max([least_width, *lengths.values()])
    return [cell + " " * (width - lengths[cell]) for cell in cells], width


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.3g}" if abs(value) < 100 else f"{value:.1f}"
    return "" if value is None else printable(str(value))
