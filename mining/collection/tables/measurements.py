"""A column of measurements as two categories: high against low."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from mining.collection.files import words
from mining.collection.tables.cells import Mark, mark_of
from mining.collection.tables.columns import CATEGORY_NAMES
from mining.collection.tables.table import text_of

_MOST_LEVELS = 10  # a column with no more values than this holds classes or grades
_FEWEST_ROWS_A_CLASS = 8
_NUMBER = re.compile(r"[-+]?(?:\d+[.,]?\d*|\.\d+)(?:e[-+]?\d{1,2})?", re.IGNORECASE)
_NAMES_A_CLASS = {*CATEGORY_NAMES, "id", "ids", "code", "cls", "idx", "index"}
_NAMES_A_QUANTITY = {"age", "year", "count", "size", "width", "height", "weight", "length", "price", "score", "iso"}


@dataclass(frozen=True)
class Cut:
    title: str
    highest_low: float

    def category(self, cell: Any) -> str | None:
        if (number := _number(text_of(cell))) is None:
            return None
        return f"{self.title} ({'high' if number > self.highest_low else 'low'})"

    def __str__(self) -> str:
        return f"cut at its median: high is above {self.highest_low:.10g} (--category-separator none keeps each value)"


def find_cut(title: str, cells: list[Any]) -> Cut | None:
    """Where the column parts most evenly. None unless it holds measurements, which class numbers are not."""
    texts = {text for text in map(text_of, cells) if text}
    if len(texts) <= _MOST_LEVELS or not all(_NUMBER.fullmatch(text) or mark_of(text) is Mark.BLANK for text in texts):
        return None
    numbers = [number for cell in cells if (number := _number(text_of(cell))) is not None]
    values, counts = np.unique(numbers, return_counts=True)
    if len(values) <= _MOST_LEVELS:
        return None
    are_rare = counts.mean() < _FEWEST_ROWS_A_CLASS
    if set(words(title)) & _NAMES_A_CLASS or title.isdigit():  # 3,5 may then be two classes
        is_measured = are_rare and (values % 1).any() and not any("," in text for text in texts)
    else:
        is_measured = are_rare or is_quantity(title, values)
    middle = abs(np.cumsum(counts)[:-1] - len(numbers) / 2).argmin()
    return Cut(title, float(values[middle])) if is_measured else None


def is_quantity(title: str, values: np.ndarray) -> bool:
    """Whether a column's distinct numbers measure something, and do not just name patients or sites."""
    return len(values) > _MOST_LEVELS and bool((values % 1).any() or set(words(title)) & _NAMES_A_QUANTITY)


def _number(text: str | None) -> float | None:
    return float(text.replace(",", ".")) if text and _NUMBER.fullmatch(text) else None
