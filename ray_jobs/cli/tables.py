"""`patterns` and `query`."""

import sys
from typing import Annotated

from typer import Argument

import mining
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
    as_json: Json = False,
    as_csv: Csv = False,
) -> None:
    """Run read-only SQL on a catalog."""
    print_tables(mining.Catalog.open(catalog).stream(sql), as_json, as_csv)
