"""A table of path and category, with optional split and group; or one such table for each split."""

import re
from collections.abc import Iterator
from functools import cache, partial
from typing import Any

from mining.collection.files import Source
from mining.collection.formats.cells import SUFFIXES, CellReader, open_table
from mining.collection.listing import (
    Listing,
    Row,
    SourceOptions,
    is_split_name,
    is_split_value,
    split_of_file,
    tidy_name,
)
from mining.collection.locating import locate
from mining.errors import InputError
from mining.io.names import folded

NO_COLUMN = "none"

# In order of preference, in lower case and without spaces or punctuation.
_USUAL_NAMES = {
    "path": (
        *("path", "filepath", "imagepath", "imgpath", "relativepath", "filepaths", "filename", "file", "imagefile"),
        *("imagefilename", "imagename", "image", "img", "photo", "fname", "imageid", "name", "id"),
    ),
    "category": (
        *("category", "categories", "categoryname", "classname", "labelname", "label", "labels", "class", "classes"),
        *("species", "breed", "target", "tag", "tags", "categoryid", "classid", "labelid"),
    ),
    "split": ("split", "set", "subset", "partition", "dataset"),
    "group": ("group", "groupid"),
}
_LOOSE_NAMES = ("set", "subset", "dataset")  # as likely to say where an image came from


def read(source: Source, options: SourceOptions) -> Listing | None:
    if source.named:
        names = [source.named] if options.format or source.candidates(*SUFFIXES, ".txt") else []
    else:
        names = _tables_in_folder(source, options)
    return Listing(row for name in names for row in _rows(source, name, options)) if names else None


def _tables_in_folder(source: Source, options: SourceOptions) -> list[str]:
    names = [name for name in source.candidates(*SUFFIXES) if all(map(is_split_name, name.split("/")[:-1]))]
    if not any(options.model_dump().values()):
        names = [name for name in names if "submission" not in name.lower() and _labels_images(source, name)]
    by_split = [name for name in names if split_of_file(name)]
    if len(names) > 1 and len(set(map(split_of_file, by_split))) != len(names):
        raise InputError(
            f"{source.root} holds several tables: {', '.join(names[:5])}. "
            "Give the one to read as the source, or use --format folders to ignore them."
        )
    return names


def _labels_images(source: Source, name: str) -> bool:
    """Whether a table that happens to lie in the folder gives categories to its images."""
    try:
        header, _ = open_table(source, name, partial(_header_score, SourceOptions()))
    except InputError:
        return False
    columns = _columns(header, SourceOptions())
    if "path" not in columns or "category" not in columns or "patternid" in map(_plain, header):
        return False
    images = set(source.images)
    return any(row.path in images or not images for row in _rows(source, name, SourceOptions()))


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "", folded(name))


def _columns(header: list[str], options: SourceOptions) -> dict[str, int]:
    """The number of the column for each role that has one."""
    plain = list(map(_plain, header))
    chosen = {role: getattr(options, f"{role}_column") for role in _USUAL_NAMES}
    columns = {
        role: header.index(name) if name in header else plain.index(_plain(name))
        for role, name in chosen.items()
        if name and _plain(name) in plain
    }
    for role, usual in _USUAL_NAMES.items():
        found = [plain.index(name) for name in usual if name in plain and plain.index(name) not in columns.values()]
        if found and not chosen[role]:
            columns[role] = found[0]
    return columns


def _header_score(options: SourceOptions, header: list[str]) -> int:
    return len(_columns(header, options))


def _rows(source: Source, name: str, options: SourceOptions) -> Iterator[Row]:
    header, cells = open_table(source, name, partial(_header_score, options))
    columns = _columns(header, options)
    _check_columns(source, name, header, columns, options)
    rows = list(_stated_rows(source, name, cells, columns))
    if "split" in columns:
        _check_splits(source, name, header[columns["split"]], rows, options)
    for row, path in zip(rows, locate(source, name, rows), strict=True):
        yield Row(path, *row[1:])


def _check_columns(
    source: Source, name: str, header: list[str], columns: dict[str, int], options: SourceOptions
) -> None:
    titles = [title.strip() for title in header if title.strip()]
    for role in _USUAL_NAMES:
        chosen = getattr(options, f"{role}_column")
        # A column that is not understood may well hold the categories.
        needed = role == "path" or (role == "category" and len(titles) > len(columns))
        if role not in columns and (needed or chosen) and (role == "path" or chosen != NO_COLUMN):
            missing = f"no column {chosen!r}" if chosen else f"no {role} column"
            hint = f", or give --category-column {NO_COLUMN}" if role == "category" else ""
            found = ", ".join(titles)[:300] or "nothing"
            raise source.error(name, f"{missing}. The header row has: {found}. Name one with --{role}-column{hint}.")
        if role in columns and not chosen and list(map(_plain, header)).count(_plain(header[columns[role]])) > 1:
            raise source.error(name, f"two columns are called {header[columns[role]]!r}. Rename one.")


def _check_splits(source: Source, name: str, title: str, rows: list[Row], options: SourceOptions) -> None:
    """A value that is not understood may mean either side."""
    examples = {row.split: row.path for row in reversed(rows) if row.split}
    unknown = sorted(split for split in examples if not is_split_value(split))
    about_something_else = len(unknown) == len(examples) and not options.split_column and _plain(title) in _LOOSE_NAMES
    if unknown and not about_something_else:
        raise source.error(
            name,
            f"{unknown[0]!r} in the column {title.strip()!r} (as for {examples[unknown[0]]}) is not a split. "
            f"Write train, val or test, or give --split-column {NO_COLUMN} to hold out images at random.",
        )


def _stated_rows(source: Source, name: str, cells: CellReader, columns: dict[str, int]) -> Iterator[Row]:
    file_split = split_of_file(name)
    tidy = cache(tidy_name)  # so that the rows of a category share one string
    for values in cells(list(columns.values())):
        record = dict(zip(columns, values, strict=True))
        if isinstance(record["path"], dict | list | bytes):
            raise source.error(name, "holds the images themselves. Save them as files, and list their paths.")
        if not (path := _text(record["path"])):
            continue
        split, group, categories = _text(record.get("split")), _text(record.get("group")), record.get("category")
        split = tidy(split) if split else file_split
        for category in map(_text, categories or [None]) if isinstance(categories, list) else [_text(categories)]:
            yield Row(path, category and tidy(category), split, group)


def _text(value: Any) -> str | None:
    if isinstance(value, str):
        return value.strip() or None
    if value is None or value != value:  # pandas writes a missing value as NaN, and the column's 1 as 1.0.
        return None
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)
