"""Results as the docs show them."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain


def print_rows(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Each row as soon as it is measured."""
    for cells in chain([columns, ["---"] * len(columns)], rows):
        print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_table(results: Iterable[Mapping[str, object]]) -> None:
    """Of rows that name their own columns, which may differ."""
    rows = list(results)
    columns = list(dict.fromkeys(name for row in rows for name in row))
    print_rows(columns, ([row.get(name, "") for name in columns] for row in rows))
