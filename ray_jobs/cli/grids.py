"""`grids`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from mining.errors import InputError
from ray_jobs.cli import options
from ray_jobs.cli.output import print_table

if TYPE_CHECKING:
    from mining.grids import MinedGrids

LIMIT_HELP = "Change a limit: patterns, nodes, occurrences or work. Repeatable."


def grids(
    file: Annotated[Path, Argument(help="An .npz file of 2-D integer arrays. -1 is a hole.", show_default=False)],
    support: Annotated[int | None, Option(help="The number of grids that must hold a pattern.")] = None,
    budget: Annotated[
        int | None, Option(help="Use the highest support that gives this many patterns.  [default: 4000]")
    ] = None,
    induced: Annotated[bool, Option("--induced", help="Only patterns with every edge between their nodes.")] = False,
    count: Annotated[bool, Option("--count", help="Print only the number of patterns.")] = False,
    occurrences: Annotated[bool, Option("--occurrences", help="List every occurrence, with its box.")] = False,
    limit: Annotated[list[str] | None, Option(metavar="NAME=N", help=LIMIT_HELP)] = None,
    threads: Annotated[int | None, Option(help="[default: all cores]")] = None,
    as_json: options.Json = False,
    as_csv: options.Csv = False,
) -> None:
    """Find every pattern that recurs in labelled grids, such as board positions or cellular automata."""
    from mining.grids import Limits, load_grids, mine_grids

    limits = Limits(**_parse_limits(limit or [], list(vars(Limits()))))
    named = load_grids(file)
    mined = mine_grids(named.values(), support, budget=budget, induced=induced, limits=limits, threads=threads)
    if count:
        print(len(mined))
    else:
        import pyarrow as pa

        columns = _occurrence_columns(mined, list(named)) if occurrences else _pattern_columns(mined)
        print_table(pa.table(columns), as_json, as_csv)
        print(f"{len(mined):,} patterns are in at least {mined.support} of {len(named)} grids.", file=sys.stderr)
    for name in mined.cut_by:
        print(f"Incomplete: the limit on {name} cut the search short. Set --limit {name}=N.", file=sys.stderr)


def _parse_limits(settings: list[str], names: list[str]) -> dict[str, int]:
    limits = {}
    for setting in settings:
        name, _, value = (part.strip() for part in setting.lower().partition("="))
        if name not in names or not value.isdecimal():
            raise InputError(f"Cannot read --limit {setting!r}. Write NAME=N, where NAME is one of {', '.join(names)}.")
        limits[name] = int(value)
    return limits


def _pattern_columns(mined: "MinedGrids") -> dict[str, Any]:
    return {
        "pattern": range(len(mined)),
        "support": mined.supports,
        "occurrences": mined.counts,
        "rows": [pattern.rows for pattern in mined.patterns],
        "code": [pattern.code for pattern in mined.patterns],
    }


def _occurrence_columns(mined: "MinedGrids", names: list[str]) -> dict[str, Any]:
    found = mined.occurrences()
    return found._asdict() | {"grid": [names[grid] for grid in found.grid]}
