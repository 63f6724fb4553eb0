"""Printing a table for people, for programs or for spreadsheets."""

import json
import sys
from typing import TYPE_CHECKING, Any

from mining.errors import InputError

if TYPE_CHECKING:
    import pyarrow as pa


def print_table(table: "pa.Table", as_json: bool = False, as_csv: bool = False) -> None:
    if as_json and as_csv:
        raise InputError("Choose one of --json and --csv.")
    if as_json:
        _print_json_rows(table)
    elif as_csv:
        from mining.catalog.spreadsheet import write_csv

        write_csv(table, sys.stdout)
    else:
        _print_aligned(table)


def print_json(value: Any) -> None:
    print(_as_json(value, 2))


def printable(text: str) -> str:
    """A name cannot move the cursor or break a line."""
    return "".join(letter if letter.isprintable() else json.dumps(letter)[1:-1] for letter in text)


def _as_json(value: Any, indent: int | None = None) -> str:
    import pydantic_core

    return pydantic_core.to_json(value, indent=indent, inf_nan_mode="null", bytes_mode="hex").decode()


def _print_json_rows(table: "pa.Table") -> None:
    """One array with a row on each line, a batch at a time."""
    opening = "["
    for batch in table.to_batches(10_000):
        if len(batch):
            print(opening + ",\n ".join(map(_as_json, batch.to_pylist())), end="")
            opening = ",\n "
    print("]" if len(table) else "[]")


def _print_aligned(table: "pa.Table") -> None:
    from rich.cells import cell_len

    columns = [[name, *map(_cell, table[index].to_pylist())] for index, name in enumerate(table.column_names)]
    widths = [max(map(cell_len, column)) for column in columns]
    for row in zip(*columns, strict=True):
        print(
            "  ".join(cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)).rstrip()
        )


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.3g}" if abs(value) < 100 else f"{value:.1f}"
    return "" if value is None else printable(str(value))
