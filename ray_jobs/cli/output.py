"""Printing a table for people, for programs or for spreadsheets."""

import json
import sys
from typing import TYPE_CHECKING, Any

from mining.errors import InputError

if TYPE_CHECKING:
    import pyarrow as pa


def check_one_form(as_json: bool, as_csv: bool) -> None:
    if as_json and as_csv:
        raise InputError("Choose one of --json and --csv.")


def print_table(table: "pa.Table", as_json: bool = False, as_csv: bool = False) -> None:
    check_one_form(as_json, as_csv)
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
    if text.isprintable():
        return text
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
    columns = [_padded([name, *table[index].to_pylist()]) for index, name in enumerate(table.column_names)]
    sys.stdout.writelines("  ".join(row).rstrip() + "\n" for row in zip(*columns, strict=True))


def _padded(values: list[object]) -> list[str]:
    from rich.cells import cell_len

    cells = list(map(_cell, values))
    lengths = {cell: len(cell) if cell.isascii() else cell_len(cell) for cell in cells}
    width = max(lengths.values())
    return [cell + " " * (width - lengths[cell]) for cell in cells]


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.3g}" if abs(value) < 100 else f"{value:.1f}"
    return "" if value is None else printable(str(value))
