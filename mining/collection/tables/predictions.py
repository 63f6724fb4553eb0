"""A table of a model's predictions, and the images and categories of a collection that it names."""

from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mining.collection.collection import Collection
from mining.collection.files import printable
from mining.collection.listing import NONE, Row, SourceOptions
from mining.collection.locating import Locator
from mining.collection.tables.columns import CATEGORY_NAMES, Columns, find_columns
from mining.collection.tables.named import load_named, locator_for
from mining.collection.tables.rows import TableReader
from mining.collection.tables.table import Table, plain, text_of
from mining.io.names import some
from mining.io.storage import Location

# In order of preference, as `plain` gives them.
_NAMES = (
    *(f"{start}{end}" for start in ("prediction", "predicted", "pred") for end in ("", "s", *CATEGORY_NAMES, "idx")),
    *("ypred", "yhat", "top1", "output"),
)
_TRUE_NAMES = (*CATEGORY_NAMES, "true", "truth", "truelabel", "trueclass", "ytrue", "groundtruth", "actual")
_OPTIONS = SourceOptions(category_column="prediction", split_column=NONE, group_column=NONE)


class Predictions(NamedTuple):
    by_path: dict[str, set[str]]  # in the collection's spelling of both
    notes: list[str]


def read_predictions(file: Location, collection: Collection) -> Predictions:
    """Raises `InputError` unless the table names some of the collection's images, and some of its categories."""
    paths, labels = (collection.images[name].to_pylist() for name in ("path", "categories"))
    truth, known = dict(zip(paths, labels, strict=True)), sorted({name for names in labels for name in names})
    locator = locator_for(file, collection.root, tuple(paths))
    table = load_named(locator, _OPTIONS)
    stated, unmatched = defaultdict[str, set[str]](set), dict[str, None]()
    for row in _rows(locator, table, known):
        if (path := printable(row.path)) not in truth:
            unmatched[path] = None
        elif row.annotated:
            stated[path].update([row.category] if row.category and not row.uncertain else [])
    if not stated:
        examples = f" It has {some(unmatched, 2)}, and the source {some(paths[:2])}." if unmatched else ""
        raise locator.source.error(table.file, f"has no prediction for any image of {collection.source}.{examples}")

    notes = [f"{len(unmatched):,} rows of {table.file} match no image: {some(unmatched)}."] if unmatched else []
    predicted = set().union(*stated.values())
    names, are_numbers = _as_categories(predicted, known, collection.category_ids)
    if not names:
        raise locator.source.error(
            table.file, f"predicts {some(sorted(predicted), 4)}, but the categories are {some(known, 4)}."
        )
    if are_numbers:
        notes.append(f"Read the predictions as class numbers: {some((f'{n} is {c}' for n, c in names.items()), 3)}.")
    if unknown := sorted(predicted - names.keys()):
        notes.append(f"These predictions are no category of the source, and so are wrong: {some(unknown)}.")
    return Predictions({path: {names.get(name, name) for name in each} for path, each in stated.items()}, notes)


def _rows(locator: Locator, table: Table, known: list[str]) -> list[Row]:
    """With the prediction as the category."""
    titles, path = list(map(plain, table.header)), find_columns(locator, table, _OPTIONS).path
    found = f"The columns are: {some(table.header, 20)}. Call them `path` and `prediction`."
    if path is None:
        raise locator.source.error(table.file, f"has no column that names the images. {found}")
    others = [number for number, title in enumerate(titles) if number != path and title and title != "unnamed0"]
    column = next((titles.index(name) for name in _NAMES if name in titles), None)
    if column is None and len(known) > 1 and (best := _highest_scoring(table, known)):
        table, column = (
            replace(table, header=[*table.header, "prediction"], columns=[*table.columns, best]),
            len(titles),
        )
    if column is None and len(others) == 1:
        column = others[0]
    if column is None:
        raise locator.source.error(table.file, f"has no column of predictions. {found}")
    # Class folders may hold files of one name. A true label says which is meant, and a prediction must not.
    label = next((n for n in others if titles[n] in _TRUE_NAMES and n != column), None)
    labels = [None] * len(table) if label is None else table.columns[label]
    rows = [Row(text_of(cell) or "", text_of(name)) for cell, name in zip(table.columns[path], labels, strict=True)]
    located = [row.path and found for row, found in zip(rows, locator.locate(table.file, rows), strict=True)]
    table = Table(table.file, ["path", "prediction"], [located, table.columns[column]], is_located=True)
    return TableReader(locator, [table], table, Columns(0, 1), _OPTIONS).rows()[table.file]


def _highest_scoring(table: Table, known: list[str]) -> list[str] | None:
    """For each row, the category with the highest score, if the table has a column of scores for every category."""
    numbers = {plain(title): number for number, title in enumerate(table.header)}
    for prefix in "", "p", "prob", "score", "logit":
        if all(prefix + plain(name) in numbers for name in known):
            columns = (table.columns[numbers[prefix + plain(name)]] for name in known)
            try:
                scores = np.array([[(text_of(cell) or "nan").replace(",", ".") for cell in c] for c in columns], float)
            except ValueError:
                return None
            return ["" if np.isnan(row).any() else known[row.argmax()] for row in scores.T]
    return None


def _as_categories(predicted: set[str], known: list[str], ids: dict[str, str]) -> tuple[dict[str, str], bool]:
    """The category that each prediction stands for, if any; and whether the predictions are class numbers.

    Those are the source's own ids, or else places in the sorted names, as in torchvision and Keras.
    """
    exact, spellings = set(known), {plain(name): name for name in known if any(map(str.isalpha, name))}
    found = {n: next((e for e in (n, n.removesuffix(".0")) if e in exact), spellings.get(plain(n))) for n in predicted}
    if names := {prediction: name for prediction, name in found.items() if name}:
        return names, False
    numbers = {number: name for name, number in ids.items()} or {str(at): name for at, name in enumerate(known)}
    names = {n: numbers[whole] for n in sorted(predicted) if (whole := n.removesuffix(".0")) in numbers}
    return (names, True) if len(names) == len(predicted) else ({}, False)
