"""The exports that are CSV files."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

import pyarrow as pa

from mining.catalog import Catalog
from mining.catalog.findings import Findings
from mining.catalog.pictures import Pictures
from mining.catalog.spreadsheet import write_csv
from mining.collection import ImageFile
from mining.execution.engine import Runner
from mining.io.outputs import output_file

_SCORES_AT_ONCE = 20_000_000
_IMAGE_COLUMNS = ["path", "image_id", "split", "categories"]


def write_table(table: pa.Table, out: str | os.PathLike[str], kind: str) -> None:
    with _csv_file(out, kind) as stream:
        write_csv(table, stream)


def write_matrix(
    catalog: Catalog,
    findings: Findings,
    pictures: Pictures,
    out: str | os.PathLike[str],
    weights: str | os.PathLike[str] | None,
    runner: Runner,
) -> None:
    """Scored afresh. In mining most images meet only their own category's patterns, and the gaps would tell which."""
    from mining.detection.stored import load_detectors, score_matrix  # imports torch

    ids = findings.patterns["pattern_id"].to_pylist()
    step = max(_SCORES_AT_ONCE // max(len(ids), 1), 1)
    with _csv_file(out, "matrix") as stream:
        groups = load_detectors(catalog, findings.patterns, weights)
        for start in range(0, len(findings.images), step):
            images = findings.images.slice(start, step)
            files = [ImageFile(pictures.root(row), row["path"], row["content_hash"]) for row in images.to_pylist()]
            scores = score_matrix(groups, files, runner)
            table = pa.table([*images.select(_IMAGE_COLUMNS).columns, *scores.T], _IMAGE_COLUMNS + ids)
            write_csv(table, stream, header=start == 0)


@contextmanager
def _csv_file(out: str | os.PathLike[str], kind: str) -> Iterator[TextIO]:
    with output_file(out, kind) as file, file.open("w", encoding="utf-8", newline="") as stream:
        yield stream
