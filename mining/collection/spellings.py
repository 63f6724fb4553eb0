"""Categories whose names differ only in letter case."""

import unicodedata
from collections.abc import Container

import pyarrow as pa
import pyarrow.compute as pc


def commoner_spellings(categories: pa.ChunkedArray, declared: Container[str]) -> dict[str, str]:
    """CAT and Cat, each with cat if that is commoner.

    Single letters such as a and A stay apart, as do the names that the source declares as classes.
    """
    counts = {item["values"]: item["counts"] for item in pc.value_counts(categories.drop_null()).to_pylist()}
    usual: dict[str, str] = {}
    spellings = {}
    for name in sorted(counts, key=lambda name: -counts[name]):
        if sum(map(str.isalpha, name)) > 1 and name not in declared:
            spellings[name] = usual.setdefault(unicodedata.normalize("NFKC", name).casefold(), name)
    return {name: spelling for name, spelling in spellings.items() if name != spelling}


def respelled(rows: pa.Table, spellings: dict[str, str]) -> pa.Table:
    """The rows with these spellings in their column `category`."""
    if not spellings:
        return rows
    replacements = pa.array(spellings.values()).take(pc.index_in(rows["category"], pa.array(spellings.keys())))
    categories = pc.coalesce(replacements, rows["category"])
    return rows.set_column(rows.schema.get_field_index("category"), "category", categories)
