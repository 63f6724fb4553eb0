"""Which runs and categories are listed, and which newer runs have superseded.

A run supersedes an older one category by category, and only if both have the same source, labelling, question,
method and reference. A run without patterns supersedes no run that has some.
"""

import json
from collections import defaultdict
from dataclasses import dataclass
from functools import cache, partial

import pyarrow.compute as pc

from mining.catalog.layout import Damaged, StoredRun
from mining.catalog.schema import IMAGES_FILE
from mining.io.table_sql import query_tables

_LABELS_AGREE = """
    SELECT coalesce(bool_and(one.categories = other.categories), false) FROM one JOIN other USING (image_id)
"""


class SupersededWarning(UserWarning):
    """About a pattern or a run that a newer run has replaced."""


@dataclass(frozen=True)
class ListedRuns:
    runs: list[StoredRun]  # those with at least one category that is not superseded, oldest first
    superseded: dict[tuple[str, str | None], str]  # by run id and category, the id of the run that replaces it


def list_runs(all_runs: list[StoredRun]) -> ListedRuns:
    """`all_runs` is oldest first. The category None stands for the patterns of a whole collection."""
    superseded: dict[tuple[str, str | None], str] = {}
    for rivals in _rival_runs(all_runs):
        superseded |= _superseded_among(rivals)
    listed = [run for run in all_runs if any((run.run_id, name) not in superseded for name in _mined(run))]
    return ListedRuns(listed, superseded)


def labelling(run: StoredRun) -> dict[str, str]:
    """The options that said how to get the run's categories from its source, such as "category_column"."""
    options = json.loads(run.row["settings"] or "{}").get("source", {})
    return {name: value for name, value in options.items() if name.startswith("category_")}


def question(run: StoredRun) -> dict[str, str | bool]:
    """What it asked besides what tells the categories apart: "where", "within", "predictions" or "groups"."""
    asked = json.loads(run.row["settings"] or "{}").get("question", {})
    return {name: value for name, value in asked.items() if value}


def _mined(run: StoredRun) -> list[str | None]:
    return run.row["categories"] or [None]


def _rival_runs(all_runs: list[StoredRun]) -> list[list[StoredRun]]:
    """Groups of runs that answer the same question, each newest first."""
    groups: dict[tuple[str, ...], list[list[StoredRun]]] = defaultdict(list)
    for run in reversed(all_runs):
        labellings = groups[run.row["source"], run.row["method"], run.row["reference"], json.dumps(question(run))]
        if rivals := next((runs for runs in labellings if any(_same_labelling(run, other) for other in runs)), None):
            rivals.append(run)
        else:
            labellings.append([run])
    return [rivals for labellings in groups.values() for rivals in labellings if len(rivals) > 1]


def _same_labelling(run: StoredRun, other: StoredRun) -> bool:
    """A column can be named or be found unaided, so runs with different options are compared by their labels."""
    same_options = labelling(run) == labelling(other) and run.row["format"] == other.row["format"]
    if same_options or _mined(run) == _mined(other) == [None]:
        return True
    try:
        one, others = (each.table(IMAGES_FILE, ["image_id", "categories"]) for each in (run, other))
    except Damaged:
        return False
    return query_tables(_LABELS_AGREE, one=one, other=others)[0][0].as_py()


def _superseded_among(rivals: list[StoredRun]) -> dict[tuple[str, str | None], str]:
    """A category goes to the newest run that mined it. One that the source has lost since is not listed at all."""
    newest, *older = sorted(rivals, key=lambda run: run.is_empty)
    labels = cache(partial(_labels, newest))
    owners, superseded = dict.fromkeys(_mined(newest), newest.run_id), {}
    for run in older:
        for name in _mined(run):
            if name not in owners and name in labels():
                owners[name] = run.run_id
            else:
                superseded[run.run_id, name] = owners.get(name, newest.run_id)
    return superseded


def _labels(run: StoredRun) -> set[str]:
    """The categories that its source had, mined or not."""
    return set(pc.list_flatten(run.table(IMAGES_FILE, ["categories"])[0]).unique().to_pylist())
