"""Catalogs as earlier releases wrote them, which every later release must open and apply. Never write them again.

Each has one run of every method on drawn fish, with a few of those pictures beside it.
"""

from pathlib import Path

import numpy as np
import pytest

import mining
from mining.catalog.schema import FORMAT_VERSION
from mining.geometry.boxes import iou

STORED = Path(__file__).with_name("stored")


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def stored(request):
    return STORED / f"format-{request.param}"


def corners(row):
    return np.array([row["x"], row["y"], row["x"] + row["width"], row["y"] + row["height"]])


def test_it_opens_whole():
    catalog = mining.Catalog.open(STORED / "format-1/catalog")
    for run in catalog.all_runs:
        run.check()
    tables = "runs", "images", "patterns", "occurrences", "examples"
    assert [len(catalog.query(f"FROM {table}")) for table in tables] == [4, 72, 37, 1354, 441]
    assert catalog.categories() == ["checkered", "eyespot"]
    assert set(catalog.patterns()["method"].to_pylist()) == {"vigmm-parm", "patternnet", "upm", "grima"}


@pytest.mark.parametrize("method", ["vigmm-parm", "patternnet", "upm", "grima"])
def test_its_detectors_still_find_what_they_found(stored, method):
    catalog = mining.Catalog.open(stored / "catalog")
    pictures = [file.relative_to(stored / "images").as_posix() for file in stored.glob("images/*/*")]
    then = catalog.query(
        "SELECT o.*, path FROM occurrences o JOIN patterns USING (pattern_id) JOIN images USING (image_id) "
        "WHERE method = ? AND path IN ?",
        [method, pictures],
    ).to_pylist()
    found = mining.match(catalog, stored / "images", method=method).to_pylist()
    now = {(row["path"], row["pattern_id"]): row for row in found}
    same = [
        new is not None and new["score"] == pytest.approx(old["score"], 0.05) and iou(corners(new), corners(old)) > 0.8
        for old in then
        for new in [now.get((old["path"], old["pattern_id"]))]
    ]
    assert len(same) >= len(pictures)
    assert np.mean(same) >= 0.9  # another processor rounds differently, which can tip a close call


def test_a_run_keeps_the_filter_that_it_was_mined_with(mined):
    assert {run.settings.backbone.enlarging for run in mining.Catalog.open(STORED / "format-1/catalog").runs} == {
        "bilinear"
    }
    assert mined().runs[0].settings.backbone.enlarging == "bicubic"


def test_it_merges_with_a_new_one_and_gives_a_report(stored, mined, tmp_path):
    old = mining.Catalog.open(stored / "catalog")
    merged = mining.merge([old, mined()], tmp_path / "merged")
    assert len(merged.patterns()) == len(old.patterns()) + len(mined().patterns())
    report = mining.write_report(old, tmp_path / "report", images=stored / "images").parent
    assert len(list(report.glob("patterns/*.html"))) == len(old.patterns())
    assert list(report.glob("images/*.jpg"))
