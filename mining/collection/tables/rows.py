"""From a table and the roles of its columns to what it says about each image."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import repeat
from typing import Any

import msgspec

from mining.collection.listing import (
    NONE,
    Row,
    SourceOptions,
    UnclearLabels,
    is_split_value,
    split_of_file,
    tidy_name,
)
from mining.collection.locating import Locator
from mining.collection.tables.cells import Mark, UnclearCell, find_separator, labels_in, mark_of, parsed
from mining.collection.tables.columns import Columns
from mining.collection.tables.measurements import Cut, find_cut
from mining.collection.tables.table import Table, plain, text_of
from mining.io.names import some

_LOOSE_SPLIT_NAMES = ("set", "subset", "dataset")  # as likely to say where an image came from
_NUMBER = re.compile(r"-?(?:0|[1-9]\d{0,14})(\.\d+)?([eE][-+]\d\d?)?")
_NAMED_SEPARATORS = {"space": " ", NONE: None}

Labels = Sequence[tuple[str, Mark]] | None  # None where the table says nothing


@dataclass(eq=False)
class TableReader:
    """Reads tables that have the same header, such as shards or splits, as one."""

    locator: Locator
    tables: list[Table]
    whole: Table  # all their rows
    columns: Columns
    options: SourceOptions
    separator: str | None = None
    cut: Cut | None = None  # of a column of measurements

    def origin(self) -> str:
        files = some((table.file for table in self.tables), 2)
        if self.columns.indicators:
            return f"the columns {some((self.whole.header[n].strip() for n in self.columns.indicators), 3)} of {files}"
        if self.columns.category is None:
            return files
        parts = f", split at {self.separator!r}" if self.separator else f", {self.cut}" if self.cut else ""
        return f"the column {self.whole.header[self.columns.category].strip()!r} of {files}{parts}"

    def category_ids(self) -> dict[str, str]:
        title = "" if self.columns.category is None else self.whole.header[self.columns.category]
        return {str(name): str(number) for number, name in enumerate(self.whole.class_names.get(title, ()))}

    def rows(self) -> dict[str, list[Row]]:
        """By file. An image has a row for each label that is present or uncertain, or one without a category."""
        records = zip(
            self._labels(),
            self._texts(self.columns.split),
            self._texts(self.columns.group),
            self._attributes(),
            strict=True,
        )
        tidy = cache(tidy_name)
        by_file = {}
        for table in self.tables:
            assert self.columns.path is not None
            file_split = split_of_file(table.file.replace(":", "/"))
            rows = []
            for cell, (labels, split, group, attributes) in zip(
                table.columns[self.columns.path], records, strict=False
            ):
                if not (path := self._path(table, cell)):
                    continue
                split = tidy(split) if split else file_split
                shown = [(name, mark) for name, mark in labels or () if mark is not Mark.ABSENT]
                for name, mark in shown or [(None, Mark.PRESENT)]:  # type: ignore[list-item]
                    is_uncertain = mark is not Mark.PRESENT
                    rows.append(Row(path, name, split, group, None, labels is not None, is_uncertain, attributes))
            self._check_splits(table, rows)
            if not table.is_located:
                paths = self.locator.locate(table.file, rows)
                rows = [row if row.path == path else Row(path, *row[1:]) for row, path in zip(rows, paths, strict=True)]
            by_file[table.file] = rows
        return by_file

    def _path(self, table: Table, cell: Any) -> str | None:
        if isinstance(cell, dict) and cell.get("path") and not cell.get("bytes"):
            cell = cell["path"]
        if isinstance(cell, dict | list | bytes):
            raise self.locator.source.error(table.file, "has no path in its path column. Name one with --path-column.")
        return text_of(cell)

    def _texts(self, number: int | None) -> Iterator[str | None]:
        return repeat(None, len(self.whole)) if number is None else map(text_of, self.whole.columns[number])

    def _labels(self) -> Iterator[Labels]:
        if not self.columns.is_inferred and self.columns.indicators and self._hold_names(self.columns.indicators):
            columns = [self._texts(number) for number in self.columns.indicators]
            return (list(labels_in(list(row))) for row in zip(*columns, strict=True))
        if self.columns.indicators:
            names = [tidy_name(self.whole.header[number]) for number in self.columns.indicators]
            marks = self._marks(self.columns.indicators)
            return (list(zip(names, row, strict=True)) for row in zip(*marks, strict=True))
        if self.columns.category is None:
            return repeat(None, len(self.whole))
        title, cells = self.whole.header[self.columns.category], self.whole.columns[self.columns.category]
        if not self.options.category_separator and (cut := find_cut(tidy_name(title), cells)):
            self.cut = cut
            return ([(name, Mark.PRESENT)] if name else None for name in map(cut.category, cells))
        labels = self._labels_in_cells(cells)
        if self.columns.presence is None:
            return iter(labels)
        # A confidence between 0 and 1 is no mark, and leaves the label standing.
        stated = map(cache(mark_of), self._texts(self.columns.presence))
        return (
            cell and [(name, presence or mark) for name, mark in cell]
            for cell, presence in zip(labels, stated, strict=True)
        )

    def _hold_names(self, numbers: list[int]) -> bool:
        """Whether these columns hold no marks, but a label each: label_1, label_2."""
        texts = {text for number in numbers for text in self._texts(number) if text}
        return 2 * sum(mark_of(text) is None for text in texts) > len(texts) and "1" not in texts

    def _marks(self, numbers: list[int]) -> list[list[Mark]]:
        """The columns' marks. If there is only one besides 1, be it -1 or a blank, that is how absence is written."""
        texts = [list(self._texts(number)) for number in numbers]
        meaning: dict[str | None, Mark] = {}
        for number, column in zip(numbers, texts, strict=True):
            for text in set(column):
                if (mark := mark_of(text)) is None:
                    title = self.whole.header[number]
                    raise self._unclear(
                        f"{text!r} in the column {title!r} is not 1, 0, -1 or blank. "
                        "Mend it, or name the columns of the categories with --category-column A,B,C."
                    )
                meaning[text] = mark
        if len(set(meaning.values()) - {Mark.PRESENT}) == 1:
            meaning = {text: mark if mark is Mark.PRESENT else Mark.ABSENT for text, mark in meaning.items()}
        return [[meaning[text] for text in column] for column in texts]

    def _labels_in_cells(self, cells: list[Any]) -> list[Labels]:
        # Most cells repeat, so each distinct one is read once.
        keys = [cell if isinstance(cell, str) else repr(cell) for cell in cells]
        values = {key: parsed(cell) for key, cell in dict(zip(keys, cells, strict=True)).items()}
        texts = {
            key: _tidy_lines(text_of(value) or "")
            for key, value in values.items()
            if not isinstance(value, list | dict)
        }
        distinct = set(texts.values()) - {""}
        self.separator = self._separator(distinct)
        # Beside classes 0, 1 and so on, -1 stands for an image that has no label.
        unlabelled = {"", "-1"} if len(distinct) > 2 and all(map(str.isdigit, distinct - {"-1"})) else {""}
        is_multi_hot = _are_multi_hot([value for key, value in values.items() if texts.get(key) != ""])
        labels: dict[str, Labels] = {}
        for key, value in values.items():
            if texts.get(key) in unlabelled:
                labels[key] = None
            elif key in texts:
                labels[key] = list(labels_in(texts[key].split(self.separator) if self.separator else texts[key]))
            elif is_multi_hot:
                labels[key] = [(str(index), mark_of(item) or Mark.BLANK) for index, item in enumerate(value)]
            else:
                try:
                    labels[key] = list(labels_in(value))
                except UnclearCell as error:
                    raise self._unclear(f"{error}. Choose another --category-column.") from error
        return [labels[key] for key in keys]

    def _separator(self, cells: set[str]) -> str | None:
        assert self.columns.category is not None
        if chosen := self.options.category_separator:
            return _NAMED_SEPARATORS.get(chosen.lower(), chosen)
        if self.whole.dropped is not None:  # A keep list has several labels as JSON.
            return None
        title = self.whole.header[self.columns.category].strip()
        separator, is_certain = find_separator(
            cells, plain(title).endswith("s") and not plain(title).endswith(("ss", "species", "sis"))
        )
        if not is_certain:
            example = min(cell for cell in cells if str(separator) in cell)
            raise self._unclear(
                f"{example!r} in the column {title!r} may be one label or several. "
                f"Give --category-separator {'space' if separator == ' ' else separator}, or "
                f"--category-separator {NONE}."
            )
        return separator

    def _attributes(self) -> Iterator[str | None]:
        taken = self.columns.with_roles - {self.columns.category if self.cut else None}
        others = {
            title.strip(): typed(self.whole.columns[number])
            for number, title in enumerate(self.whole.header)
            if number not in taken and title.strip() and not plain(title).startswith("gps")
        }
        if not others:
            return repeat(None, len(self.whole))
        encode = msgspec.json.Encoder(enc_hook=str).encode
        return (encode(dict(zip(others, row, strict=True))).decode() for row in zip(*others.values(), strict=True))

    def _check_splits(self, table: Table, rows: list[Row]) -> None:
        """A value that is not understood may mean either side."""
        if self.columns.split is None:
            return
        title = table.header[self.columns.split].strip()
        examples = {row.split: row.path for row in reversed(rows) if row.split}
        unknown = sorted(split for split in examples if not is_split_value(split))
        is_loose = not self.options.split_column and plain(title) in _LOOSE_SPLIT_NAMES
        if unknown and not (is_loose and len(unknown) == len(examples)):
            raise self.locator.source.error(
                table.file,
                f"{unknown[0]!r} in the column {title!r} (as for {examples[unknown[0]]}) is not a split. "
                f"Write train, val or test, or give --split-column {NONE} to hold out images at random.",
                UnclearLabels,
            )

    def _unclear(self, problem: str) -> Exception:
        return self.locator.source.error(self.whole.file, problem, UnclearLabels)


def _tidy_lines(text: str) -> str:
    return "\n".join(filter(None, map(tidy_name, text.splitlines())))


def _are_multi_hot(values: list[Any]) -> bool:
    """Whether each cell is a list of 0 and 1, with a place for every category."""
    if not values or not all(isinstance(value, list) and len(value) == len(values[0]) > 1 for value in values):
        return False
    return all(text_of(item) in ("0", "1", "-1") for value in values for item in value)


def typed(cells: list[Any]) -> list[Any]:
    """A column of text with blanks as None, and as numbers if all the others but NA are. 007 stays text."""
    if not all(isinstance(cell, str) for cell in cells):
        return cells
    texts = {cell: cell.strip() or None for cell in set(cells)}
    values: dict[str, Any] = texts
    stated = {cell: text for cell, text in texts.items() if text and mark_of(text) is not Mark.BLANK}
    if stated and all(map(_NUMBER.fullmatch, stated.values())):
        numbers = {cell: int(text) if text.lstrip("-").isdigit() else float(text) for cell, text in stated.items()}
        values = dict.fromkeys(texts) | numbers
    return [values[cell] for cell in cells]
