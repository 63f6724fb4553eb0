"""`patterns` and `query`."""

import re
import sys
from typing import Annotated

from typer import Argument, Option

import mining
from mining.errors import InputError
from ray_jobs.cli import choices
from ray_jobs.cli.options import CatalogPath, Csv, Json
from ray_jobs.cli.output import print_table, print_tables

_COLUMNS_FOR_PEOPLE = ["pattern_id", "method", "category", "rank", "frequency", "precision", "other_rate", "q_value"]


def patterns(
    catalog: CatalogPath,
    category: choices.Category = None,
    method: choices.Method = None,
    top: choices.Top = None,
    unconfirmed: choices.Unconfirmed = False,
    as_json: Json = False,
    as_csv: Csv = False,
) -> None:
    """List a catalog's confirmed patterns, best first."""
    table = mining.Catalog.open(catalog).patterns(category, method, top, unconfirmed)
    if not (as_json or as_csv):
        reviewed = [name for name in ("name", "verdict") if table[name].null_count < len(table)]
        table = table.select(_COLUMNS_FOR_PEOPLE + ["confirmed"] * unconfirmed + reviewed + ["shortcut_reason"])
    print_table(table, as_json, as_csv)
    if not len(table) and not unconfirmed:
        print("No confirmed patterns. --unconfirmed lists the others.", file=sys.stderr)


def query(
    catalog: CatalogPath,
    sql: Annotated[str, Argument(help="One SELECT over patterns, occurrences, instances, images and the rest.")],
    table: Annotated[
        list[str] | None, Option(metavar="NAME=FILE", help="A table file that the SQL can use by name. Repeatable.")
    ] = None,
    as_json: Json = False,
    as_csv: Csv = False,
) -> None:
    """Run read-only SQL on a catalog."""
    opened, files = mining.Catalog.open(catalog), dict(map(_named_file, table or []))
    print_tables([opened.query(sql, tables=files)] if files else opened.stream(sql), as_json, as_csv)


def _named_file(typed: str) -> tuple[str, str]:
    if not (named := re.fullmatch(r"([^\W\d]\w*)=(.+)", typed)):
        raise InputError(f"Give --table a name and a file, such as --table scores={typed.rpartition('=')[2]}")
    return named[1], named[2]
