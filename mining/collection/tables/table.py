"""Any file of labels, brought to one shape."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from mining.io.names import folded


@dataclass
class Table:
    file: str
    header: list[str]  # Where the file has none, the columns' numbers from 1.
    columns: list[list[Any]]
    is_located: bool = False  # The first column holds paths from the source's root, which need no looking up.
    class_names: dict[str, list[str]] = field(default_factory=dict)  # of the columns that the file declares as classes
    dropped: int | None = None  # Of a keep list, how many images it left out.

    def __len__(self) -> int:
        return len(self.columns[0]) if self.columns else 0

    @property
    def has_header(self) -> bool:
        return not all(title in ("path", "group", str(number)) for number, title in enumerate(self.header, 1))


def from_records(file: str, records: Sequence[Mapping[str, Any]], is_located: bool = False) -> Table:
    header = list({key: None for record in records for key in record})
    return Table(file, header, [[record.get(key) for record in records] for key in header], is_located)


def from_rows(file: str, header: list[str], rows: Iterable[Sequence[Any]]) -> Table:
    columns: list[list[Any]] = [[] for _ in header]
    shared: dict[Any, Any] = {}  # so that a label which fills a million cells is one string
    for row in rows:
        for column, cell in zip(columns, row, strict=True):
            column.append(shared.setdefault(cell, cell) if len(shared) < 100_000 else shared.get(cell, cell))
    return Table(file, header, columns)


def numbered(count: int) -> list[str]:
    return [str(number) for number in range(1, count + 1)]


def plain(title: str) -> str:
    """A column's name in lower case, without spaces or punctuation."""
    return re.sub(r"[\W_]+", "", folded(title))


def text_of(cell: Any) -> str | None:
    if isinstance(cell, str):
        return cell.strip() or None
    if cell is None or cell != cell:  # pandas writes a missing value as NaN, and the column's 1 as 1.0.
        return None
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)
