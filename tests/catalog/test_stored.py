"""Catalogs as earlier releases wrote them, which every later release must open and apply. Never write them again.

All are of drawn fish, with a few of those pictures beside them.

- format-N/catalog has one run of every method.
- format-1-enlarged was written by commit 770e2d3, from oblong pictures smaller than the image size. `frozen` has
  every method. `tuned` was fine-tuned from random weights. Beside each are the digests of its tables (NAME-rows.json)
  and the boxes of `match` (NAME-matches.csv), as that commit gave them.
"""

import hashlib
import json
import shutil
from pathlib import Path

import duckdb
import numpy as np
import pyarrow.csv
import pytest

import mining
from mining.geometry.boxes import iou

STORED = Path(__file__).with_name("stored")
ENLARGED = STORED / "format-1-enlarged"
METHODS = ["vigmm-parm", "patternnet", "upm", "grima"]


@pytest.fixture(params=sorted(folder.name for folder in STORED.glob("format-?")))
def stored(request):
    return STORED / request.param


def corners(row):
    return np.array([row["x"], row["y"], row["x"] + row["width"], row["y"] + row["height"]])


def by_image_and_pattern(table):
    return {(row["path"], row["pattern_id"]): row for row in table.to_pylist()}


def found_again(then, now):
    """For each box of `then`. Another processor rounds differently, which can tip a close call."""
    return [
        key in now
        and now[key]["score"] == pytest.approx(old["score"], 0.05)
        and iou(corners(now[key]), corners(old)) > 0.8
        for key, old in then.items()
    ]


def assert_same_rows(catalog, name):
    """Of the stored catalog's runs, in the columns that there were."""
    runs = [run.run_id for run in mining.Catalog.open(ENLARGED / name).all_runs]
    for table, expected in json.loads((ENLARGED / f"{name}-rows.json").read_text()).items():
        columns = ", ".join(f'"{column}"' for column in expected["columns"])
        own = "run_id IN $runs"
        if "run_id" not in expected["columns"]:
            own = f"pattern_id IN (SELECT pattern_id FROM patterns WHERE {own})"
        rows = catalog.query(f"SELECT {columns} FROM {table} WHERE {own} ORDER BY ALL", {"runs": runs}).to_pylist()
        assert len(rows) == expected["rows"], table
        assert hashlib.sha256(json.dumps(rows, default=str).encode()).hexdigest() == expected["sha256"], table


def test_it_opens_whole():
    catalog = mining.Catalog.open(STORED / "format-1/catalog")
    for run in catalog.all_runs:
        run.check()
    tables = "runs", "images", "patterns", "occurrences", "examples"
    assert [len(catalog.query(f"FROM {table}")) for table in tables] == [4, 72, 37, 1354, 441]
    assert catalog.categories() == ["checkered", "eyespot"]
    assert set(catalog.patterns()["method"].to_pylist()) == set(METHODS)


def test_format_2_opens_whole():
    catalog = mining.Catalog.open(STORED / "format-2/catalog")
    for run in catalog.all_runs:
        run.check()
    tables = "runs", "images", "patterns", "occurrences", "instances", "examples", "copies"
    assert [len(catalog.query(f"FROM {table}")) for table in tables] == [4, 73, 17, 732, 805, 191, 1]


@pytest.mark.parametrize("name", ["frozen", "tuned"])
def test_format_1_gives_the_same_rows_and_stays_as_it_is(name, contents):
    before, catalog = contents(ENLARGED), mining.Catalog.open(ENLARGED / name)
    assert_same_rows(catalog, name)
    assert catalog.instances().drop_columns("instance") == catalog.occurrences()
    assert set(catalog.instances()["instance"].to_pylist()) == {0}
    for row in catalog.patterns(unconfirmed=True).to_pylist():
        assert row["role"] == ("mark" if row["likely_shortcut"] else "subject")
        assert row["name"] is row["verdict"] is None
    added = catalog.query("SELECT DISTINCT uncertain, attributes FROM images")
    assert added.to_pylist() == [{"uncertain": [], "attributes": "{}"}]
    assert [len(catalog.query(f"FROM {table}")) for table in ("copies", "suspects", "reviews")] == [0, 0, 0]
    assert contents(ENLARGED) == before


@pytest.mark.parametrize("name", ["frozen", "tuned"])
@pytest.mark.parametrize("how", ["added", "merged"])
def test_so_does_one_with_a_run_of_format_2(name, how, shelf, one_run, tmp_path, contents):
    copy = shutil.copytree(ENLARGED / name, tmp_path / "copy")
    if how == "added":
        catalog = shelf.add_run("0-first", 1, {("cat-1", "cat/0.jpg"): [(0, 0, 9, 9), (20, 20, 9, 9)]}, to=copy)
    else:
        catalog = mining.merge([one_run], copy)
    assert_same_rows(catalog, name)
    assert len(catalog.instances()) == len(mining.Catalog.open(ENLARGED / name).occurrences()) + 2
    assert json.loads((copy / "fieldmark.json").read_text()) == {"format_version": 2}
    assert contents(ENLARGED / name / "runs").items() <= contents(copy / "runs").items()
    direct = duckdb.sql(f"SELECT category, count(*) FROM '{copy}/runs/*/patterns.parquet' GROUP BY 1").fetchall()
    assert sum(count for _, count in direct) == len(catalog.patterns(unconfirmed=True))


@pytest.mark.parametrize(("name", "method"), [*(("frozen", method) for method in METHODS), ("tuned", "vigmm-parm")])
def test_format_1_matches_the_same_boxes_in_enlarged_pictures(name, method):
    recorded = by_image_and_pattern(pyarrow.csv.read_csv(ENLARGED / f"{name}-matches.csv"))
    then = {key: row for key, row in recorded.items() if row["method"] == method}
    now = by_image_and_pattern(mining.match(ENLARGED / name, ENLARGED / "images", method=method))
    assert len(then) >= 8
    assert np.mean(found_again(then, now)) >= 0.85
    assert len(now.keys() - then.keys()) <= 0.15 * len(then)


@pytest.mark.parametrize("method", METHODS)
def test_its_detectors_still_find_what_they_found(stored, method):
    catalog = mining.Catalog.open(stored / "catalog")
    pictures = [file.relative_to(stored / "images").as_posix() for file in stored.glob("images/*/*")]
    then = catalog.query(
        "SELECT o.*, path FROM occurrences o JOIN patterns USING (pattern_id) JOIN images USING (image_id) "
        "WHERE method = ? AND path IN ?",
        [method, pictures],
    )
    now = mining.match(catalog, stored / "images", method=method)
    same = found_again(by_image_and_pattern(then), by_image_and_pattern(now))
    assert len(same) >= len(pictures)
    assert np.mean(same) >= 0.9


def test_it_merges_with_a_new_one_and_gives_a_report(stored, mined, tmp_path):
    old = mining.Catalog.open(stored / "catalog")
    merged = mining.merge([old, mined()], tmp_path / "merged")
    assert len(merged.patterns()) == len(old.patterns()) + len(mined().patterns())
    report = mining.write_report(old, tmp_path / "report", images=stored / "images").parent
    assert all(key in (report / "data/index.js").read_text() for key in old.patterns()["pattern_id"].to_pylist())
    assert list(report.glob("images/*.jpg"))
