"""Several tables as one listing."""

import unicodedata
from collections import Counter, defaultdict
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
    respelled = _rarer_spellings(Counter(row.category for row in rows if row.category))
    if respelled:
        rows = [row._replace(category=respelled.get(row.category or "", row.category)) for row in rows]
    changes = some((f"{old!r} as {new!r}" for old, new in respelled.items()), 5)
    return Listing(
        rows,
        some((reader.origin() for reader in readers), 2),
        category_ids={name: key for reader in readers for name, key in reader.category_ids().items()},
        used=frozenset({*(table.file.partition(":")[0] for table in tables), *(used or ())}),
        notes=(f"Read {changes}, the commoner spelling.",) if respelled else (),
    )


def _rarer_spellings(counts: Counter[str]) -> dict[str, str]:
    """CAT and Cat, each with cat if that is commoner. Short names such as a and A may well be two categories."""
    usual: dict[str, str] = {}
    for name, _ in counts.most_common():
        usual.setdefault(_key(name), name)
    return {name: usual[_key(name)] for name in counts if len(name) > 2 and name != usual[_key(name)]}


def _key(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()


def merged(source: Source, parts: list[dict[str, list[Row]]]) -> list[Row]:
    """The rows of several files, which must agree on any image that more than one of them labels."""
    by_file = {file: rows for part in parts for file, rows in part.items()}
    first: dict[str, tuple[str, set[str]]] = {}
    one_for_each_split = len(set(map(split_of_file, by_file)) - {None}) == len(by_file)
    for file, rows in by_file.items() if len(by_file) > 1 and not one_for_each_split else ():
        for path, labels in categories_by_path(rows).items():
            other, known = first.setdefault(path, (file, labels))
            if known != labels:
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
