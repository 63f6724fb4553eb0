"""Fieldmark's keep list: how its cells are written, and reading it back without the images to drop."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

from mining.collection.source import Source
from mining.collection.tables.cells import Mark, mark_of
from mining.collection.tables.table import Table, plain, text_of

COLUMNS = ("path", "category", "split", "group", "keep", "reason")

# A spreadsheet saves true and false in its own language.
_WORDS = dict.fromkeys(("keep", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar"), Mark.PRESENT)
_WORDS |= dict.fromkeys(("drop", "falsch", "faux", "falso", "onwaar"), Mark.ABSENT)
# What a spreadsheet would take for a formula, a truth value, a number such as 007, or a date such as Mar-1.
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_FRAGILE = re.compile(rf"\W.*|true|false|(?!(?:0|[1-9]\d{{0,9}})$)(?=.*\d)(?:[\d\We]|{_MONTH}|[ap]m)+", re.IGNORECASE)
_BEFORE_FORMULA = re.compile(r"^'(?=\s*[-=+@])")


def category_cell(categories: Sequence[str], uncertain: Sequence[str], is_annotated: bool) -> str | None:
    """One name as it is, and anything else as a JSON list, which a spreadsheet leaves alone."""
    if len(categories) == 1 and not uncertain and not _FRAGILE.fullmatch(categories[0]):
        return categories[0]
    labels = [*categories, *({"label": name, "present": "uncertain"} for name in uncertain)]
    return json.dumps(labels, ensure_ascii=False) if labels or is_annotated else None


def is_keep_list(table: Table) -> bool:
    """Also after someone has moved columns, added some, or removed an empty one."""
    names = set(map(plain, table.header))
    return {"path", "category", "keep"} <= names and ("reason" in names or {"split", "group"} <= names)


def kept_rows(source: Source, table: Table) -> Table:
    """Without the rows to drop, and without the apostrophe that Fieldmark puts before a formula."""
    names = list(map(plain, table.header))
    paths, decisions = ([text_of(cell) for cell in table.columns[names.index(name)]] for name in ("path", "keep"))
    marks = {text: _WORDS.get((text or "").lower()) or mark_of(text) for text in set(decisions)}
    for path, text in zip(paths, decisions, strict=True):
        if path and marks[text] not in (Mark.PRESENT, Mark.ABSENT):
            problem = f"the column 'keep' has {repr(text) if text else 'nothing'} for {path}. Write true or false."
            raise source.error(table.file, problem)
    dropped = {path for path, text in zip(paths, decisions, strict=True) if path and marks[text] is Mark.ABSENT}
    is_kept = [path is not None and path not in dropped for path in paths]
    if dropped and not any(is_kept):
        raise source.error(table.file, "drops every image. Write true in the column 'keep' for those to use.")
    header = [title for title, name in zip(table.header, names, strict=True) if name not in ("keep", "reason")]
    columns = [
        list(map(_as_typed, compress(cells, is_kept)))
        for cells, name in zip(table.columns, names, strict=True)
        if name not in ("keep", "reason")
    ]
    return replace(table, header=header, columns=columns, dropped=len(dropped))


def _as_typed(cell: Any) -> Any:
    return _BEFORE_FORMULA.sub("", cell) if isinstance(cell, str) and cell.startswith("'") else cell
