"""Several tables as one listing."""

from collections import defaultdict
from dataclasses import replace
from itertools import chain

from mining.collection.files import suffix
from mining.collection.listing import (
    Listing,
    Row,
    SourceOptions,
    UnclearLabels,
    is_split_name,
    split_of_file,
)
from mining.collection.locating import Locator
from mining.collection.source import Source
from mining.collection.tables.columns import find_columns
from mining.collection.tables.rows import TableReader
from mining.collection.tables.table import Table
from mining.io.names import some

_PLAIN_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".parquet")


def readers_of(locator: Locator, tables: list[Table], options: SourceOptions) -> list[TableReader]:
    """One reader for each set of tables that have the same header."""
    alike: dict[tuple, list[Table]] = defaultdict(list)
    for table in tables:
        alike[tuple(table.header), table.is_located, suffix(table.file), is_in_plain_sight(table)].append(table)
    readers = []
    for group in alike.values():
        columns = [list(chain(*parts)) for parts in zip(*(table.columns for table in group), strict=True)]
        whole = replace(group[0], columns=columns) if len(group) > 1 else group[0]
        readers.append(TableReader(locator, group, whole, find_columns(locator, whole, options), options))
    return readers


def is_in_plain_sight(table: Table) -> bool:
    """Whether it is an ordinary table file at the top of the source, or of a split's folder."""
    return suffix(table.file) in _PLAIN_SUFFIXES and all(map(is_split_name, table.file.split("/")[:-1]))


def listing_of(readers: list[TableReader], rows: list[Row], used: set[str] | None = None) -> Listing:
    tables = [table for reader in readers for table in reader.tables]
    return Listing(
        rows,
        some((reader.origin() for reader in readers), 2),
        category_ids={name: key for reader in readers for name, key in reader.category_ids().items()},
        used=frozenset({*(table.file.partition(":")[0] for table in tables), *(used or ())}),
        notes=tuple(
            f"Left out {table.dropped:,} image(s) that {table.file} says to drop."
            for table in tables
            if table.dropped is not None
        ),
    )


def merged(source: Source, parts: list[dict[str, list[Row]]]) -> list[Row]:
    """The rows of several files, which must agree on any image that more than one of them labels.

    A table of fewer images, such as one of boxes, may give only some of an image's labels.
    """
    by_file = {file: rows for part in parts for file, rows in part.items()}
    first: dict[str, tuple[str, set[str]]] = {}
    one_for_each_split = len(set(map(split_of_file, by_file)) - {None}) == len(by_file)
    compared = by_file if len(by_file) > 1 and not one_for_each_split else {}
    sizes = {file: len({row.path for row in rows}) for file, rows in compared.items()}
    for file in sorted(sizes, key=lambda file: -sizes[file]):
        for path, labels in categories_by_path(by_file[file]).items():
            other, known = first.setdefault(path, (file, labels))
            if known != labels and not (labels and labels < known and sizes[file] < sizes[other]):
                raise UnclearLabels(
                    f"{source.root} holds several tables that disagree on {path}: {other} and {file}. "
                    "Give the one to read as the source, or give --format folders to ignore them."
                )
    return list(chain(*by_file.values()))


def categories_by_path(rows: list[Row]) -> dict[str, set[str]]:
    categories: dict[str, set[str]] = defaultdict(set)
    for row in rows:
        if row.annotated:
            categories[row.path].update([row.category] if row.category and not row.uncertain else [])
    return categories
