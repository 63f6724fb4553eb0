"""Tables typed as rows of cells, with or without a header: delimited text, and the search for the header."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice

from mining.collection.files import IMAGE_SUFFIXES, is_image_name, suffix
from mining.collection.locating import Locator
from mining.collection.tables.table import Table, from_rows, numbered
from mining.io.names import folded

_SEPARATORS = ",;\t|"
_SPACES = " "
MAX_TITLE_ROWS = 50
_TOTAL = re.compile(r"(?:grand )?totals?:?", re.IGNORECASE)
_PATH_FIRST = re.compile(rf"(.+?(?:{'|'.join(map(re.escape, IMAGE_SUFFIXES))}))(?:\s+(.*))?", re.IGNORECASE)

HeaderScore = Callable[[Sequence[str]], int]  # how many columns of a row have a name that is expected


def read_delimited(locator: Locator, file: str, score: HeaderScore) -> Table:
    """CSV and its relatives, lists separated by spaces, and Markdown's tables."""
    text = locator.source.read_text(file)
    if suffix(file) == ".md":
        text = markdown_rows(text)
    tops = first_rows(text)
    if not any(score(row) > 1 for rows in tops.values() for row in rows):
        tops[_SPACES] = [_split_at_spaces(locator, line) for line in islice(_lines(text), MAX_TITLE_ROWS)]
    separator, start, header = find_header(locator, tops, score)
    body = islice(_lines(text), start, None)
    if separator == _SPACES:
        rows = (_split_at_spaces(locator, line, len(header)) for line in body if not line.startswith("#"))
        return from_rows(file, header, padded(rows, header))
    reader = csv.reader(body, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        return from_rows(file, header, padded(reader, header, separator))
    except csv.Error as error:
        raise locator.source.error(file, f"line {start + reader.line_num} cannot be read: {error}.") from error


def first_rows(text: str) -> dict[str, list[list[str]]]:
    """Those among which the header must be, as each separator cuts them."""
    lines = list(islice(_lines(text), MAX_TITLE_ROWS))
    return {
        separator: [next(csv.reader([line], delimiter=separator, skipinitialspace=True)) for line in lines]
        for separator in _SEPARATORS
    }


def markdown_rows(text: str) -> str:
    """The rows of a document's tables, with bars only between the cells."""
    rows = (line.strip() for line in text.replace("`", "").splitlines() if "|" in line and line.strip("|:- \t"))
    return "".join(row.removeprefix("|").removesuffix("|").strip() + "\n" for row in rows)


def without_totals(table: Table) -> Table:
    """Without a last row that starts with "Total", unless that is a label which other rows have too."""
    first = next((cells for cells in table.columns if cells and cells[-1]), None)
    if first is None or not _TOTAL.fullmatch(first[-1]) or first.count(first[-1]) > 1:
        return table
    return replace(table, columns=[cells[:-1] for cells in table.columns])


def find_header(locator: Locator, tops: dict[str, list[list[str]]], score: HeaderScore) -> tuple[str, int, list[str]]:
    """From the first rows as each separator cuts them: the separator, the number of the first row of data, the header.

    A header is known by the names in it. Failing that, it is the row above the first image's, if it looks like one.
    """
    guesses = [(row, separator, number) for separator, rows in tops.items() for number, row in enumerate(rows)]
    header, separator, number = max(
        guesses,
        key=lambda guess: (score(guess[0]) * (guess[1] != _SPACES), -guess[2], guess[1] != _SPACES, len(guess[0])),
        default=([], ",", 0),
    )
    if score(header) > 1:
        return separator, number + 1, header

    def names_image(row: list[str]) -> bool:
        cells = list(map(str.strip, row))
        is_folder = any(cell.count("/") > 1 and locator.images_in_folder(cell) for cell in cells)
        return is_folder or any(map(is_image_name, cells)) or any(map(locator.names_image, cells))

    def merit(separator: str) -> tuple[int, bool, int]:
        widths = [len(row) for row in tops[separator] if names_image(row)]
        return sum(width > 1 for width in widths), separator != _SPACES, sum(widths)

    best = max(tops, key=merit)
    rows = tops[best]
    first = next((number for number, row in enumerate(rows) if names_image(row)), None)
    if first is None:
        return separator, number + 1, header
    data = [row for row in rows[first:] if any(row)]
    width = max(map(len, data))
    if best == _SPACES and (min(map(len, data)) < width or all(cell.isalpha() for cell in data[0][1:])):
        width = min(width, 2)  # What follows the path is one label of several words, or several labels.
    # The first images of a list may be missing. Their rows share values with the others, as a header does not.
    values = {(column, cell) for row in data for column, cell in enumerate(row) if cell}
    for number in reversed(range(first)):
        row = rows[number]
        if not any(row) or (best == _SPACES and row[0].startswith("#")):
            continue
        if values.isdisjoint(enumerate(row)):
            if len(row) >= width and (best != _SPACES or len(row) == width) and (width > 1 or score(row)):
                return best, number + 1, row
            if len(row) == width - 1 > 1:  # CelebA and R leave the first column unnamed.
                return best, number + 1, ["path", *row]
            break
        first = number
    return best, first, numbered(width)


def _split_at_spaces(locator: Locator, line: str, width: int | None = None) -> list[str]:
    """Into at most `width` cells, of which the last may hold spaces. So may a path with an ending that comes first."""
    line = line.strip()
    most = -1 if width is None else width - 1
    match = _PATH_FIRST.fullmatch(line)
    if match and " " in match[1] and (match[2] or width == 1 or _is_one_path(locator, line)):
        return [match[1], *(match[2] or "").split(None, max(most - 1, 0) if width else -1)]
    return line.split(None, most)


def _is_one_path(locator: Locator, line: str) -> bool:
    """As `hot dog/1.jpg` may be, and `dog 1.jpg` may not."""
    return folded(line.replace("\\", "/").removeprefix("./")) in locator.by_path_ending


def padded(rows: Iterator[list[str]] | list[list[str]], header: list[str], separator: str = "") -> Iterator[list[str]]:
    for row in rows:
        if len(row) != len(header):
            if separator and any(map(str.strip, row[len(header) :])):
                raise csv.Error(f"more cells than the header has; put values that hold {separator!r} in quotes")
            row = (row + [""] * len(header))[: len(header)]
        if row != header:  # Tables joined end to end repeat it.
            yield row


def _lines(text: str) -> Iterator[str]:
    return (match[0] for match in re.finditer(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", text))
