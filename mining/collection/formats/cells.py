"""A table file as a header and rows of cells: CSV, TSV, JSON Lines or Parquet."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from mining.collection.files import Source

SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".parquet")
_SEPARATORS = ",;\t|"
_MAX_TITLE_ROWS = 50

# Given the numbers of some columns, the cells of those columns in each row.
CellReader = Callable[[Sequence[int]], Iterator[Sequence[Any]]]


def open_table(source: Source, name: str, score: Callable[[list[str]], int]) -> tuple[list[str], CellReader]:
    """The header and a reader of the rows below it. In a text file, the header is the row that scores highest."""
    try:
        if name.lower().endswith(".parquet"):
            return _parquet(source, name)
        if name.lower().endswith((".jsonl", ".ndjson")):
            return _json_lines(source, name)
        return _delimited(source, name, score)
    except (pa.ArrowException, csv.Error) as error:
        raise source.error(name, f"cannot be read as a table ({error}).") from error


def _parquet(source: Source, name: str) -> tuple[list[str], CellReader]:
    with (source.root / name).open("rb") as stream:
        header = pq.read_schema(stream).names

    def cells(columns: Sequence[int]) -> Iterator[Sequence[Any]]:
        names = [header[column] for column in columns]
        with (source.root / name).open("rb") as stream:
            for batch in pq.ParquetFile(stream, pre_buffer=False).iter_batches(
                columns=list(set(names)), use_threads=False
            ):
                yield from zip(*(batch[column].to_pylist() for column in names), strict=True)

    return header, cells


def _json_lines(source: Source, name: str) -> tuple[list[str], CellReader]:
    text = source.read_text(name)
    decoder = msgspec.json.Decoder(dict)

    def records() -> Iterator[dict]:
        for number, line in enumerate(_lines(text), 1):
            try:
                if line.strip():
                    yield decoder.decode(line)
            except (msgspec.DecodeError, RecursionError) as error:
                raise source.error(name, f"line {number} is not a JSON object ({error}).") from error

    header = list({key: None for record in records() for key in record})
    return header, lambda columns: ([record.get(header[column]) for column in columns] for record in records())


def _delimited(source: Source, name: str, score: Callable[[list[str]], int]) -> tuple[list[str], CellReader]:
    text = source.read_text(name)
    guesses = [
        (next(csv.reader([line], delimiter=separator, skipinitialspace=True)), separator, number)
        for number, line in enumerate(islice(_lines(text), _MAX_TITLE_ROWS), 1)
        for separator in _SEPARATORS
    ]
    header, separator, header_line = max(
        guesses, key=lambda guess: (score(guess[0]), -guess[2], len(guess[0])), default=([], ",", 0)
    )

    def cells(columns: Sequence[int]) -> Iterator[Sequence[Any]]:
        lines = islice(_lines(text), header_line, None)
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
        try:
            for row in reader:
                if len(row) != len(header):
                    if any(map(str.strip, row[len(header) :])):
                        raise csv.Error(f"more cells than the header has; put values that hold {separator!r} in quotes")
                    row += [""] * (len(header) - len(row))
                if row != header:  # Tables joined end to end repeat it.
                    yield [row[column] for column in columns]
        except csv.Error as error:
            raise source.error(name, f"line {header_line + reader.line_num} cannot be read: {error}.") from error

    return header, cells


def _lines(text: str) -> Iterator[str]:
    return (match[0] for match in re.finditer(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", text))
