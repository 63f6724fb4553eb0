"""New work replaces the same work, and hides nothing else."""

import json

import numpy as np
import pytest
from typer.testing import CliRunner

import mining
from mining.catalog import SupersededWarning
from ray_jobs.cli import app

HERE, THERE = [(0, 0, 50, 50)], [(200, 40, 50, 50)]


def listed(catalog, table="patterns"):
    return set(catalog.query(f"SELECT pattern_id FROM {table}")[0].to_pylist())


def column(name):
    return json.dumps({"source": {"category_column": name}})


@pytest.mark.parametrize("seed", range(4))
def test_each_category_shows_its_newest_run(shelf, seed):
    random, newest = np.random.default_rng(seed), {}
    for day in range(1, 8):
        categories = [["cat"], ["dog"], ["cat", "dog"]][random.integers(3)]
        method, reference = random.choice(["grima", "patternnet"]), [None, None, "other"][random.integers(3)]
        boxes = {(f"{name}-{day}", f"{name}/0.jpg"): HERE for name in categories}
        shelf.add_run(f"r{day}", day, boxes, categories=categories, method=str(method), reference=reference)
        newest |= {(method, reference, name): f"{name}-{day}" for name in categories}
    catalog = shelf.open()
    for table in "patterns", "occurrences", "instances", "examples":
        assert listed(catalog, table) == set(newest.values())
    assert listed(catalog, "all_patterns WHERE superseded_by IS NULL") == set(newest.values())


def test_a_second_category_column_hides_nothing(shelf, one_run):
    labels = {path: "day" if path.endswith("0.jpg") else "night" for path in shelf.paths}
    catalog = shelf.add_run("light", 2, {("day-1", "cat/0.jpg"): HERE}, labels=labels, settings=column("light"))
    assert listed(catalog) == {"cat-1", "dog-1", "day-1"}
    assert catalog.categories() == ["cat", "day", "dog", "night"]
    coco = json.loads(mining.export(catalog, "coco", shelf.home / "boxes.json").read_text())
    assert {box["pattern_id"] for box in coco["annotations"]} == listed(catalog)
    assert mining.write_report(catalog, shelf.home / "report").read_text().count(" of 3 images</strong>") == 2


def test_columns_are_told_apart_by_their_labels_and_not_by_their_names(shelf, one_run):
    swapped = {path: "dog" if path.startswith("cat") else "cat" for path in shelf.paths}
    shelf.add_run("other", 2, {("cat-2", "dog/0.jpg"): HERE}, labels=swapped, settings=column("second_opinion"))
    catalog = shelf.add_run("named", 3, {("cat-3", "cat/0.jpg"): HERE}, settings=column("label"))
    assert listed(catalog) == {"cat-2", "cat-3"}


def test_an_empty_run_hides_no_good_one(shelf, one_run):
    assert listed(shelf.add_run("empty", 2, {})) == {"cat-1", "dog-1"}
    assert [run.run_id for run in shelf.add_run("empty", 2, {}, to=shelf.home / "alone").runs] == ["empty"]


def test_damage_to_a_superseded_run_leaves_the_listing_readable(shelf, one_run):
    (shelf.location / "runs/run/patterns.parquet").write_bytes(b"")
    (shelf.location / "runs/run/examples.parquet").unlink()
    catalog = shelf.add_run("again", 2, {("cat-2", "cat/0.jpg"): HERE})
    assert listed(catalog) == listed(catalog, "examples") == {"cat-2"}
    with pytest.warns(SupersededWarning, match=r"Leaving out.*damaged.*delete .*runs/run"):
        assert len(catalog.occurrences("cat-2")) == 1


@pytest.fixture
def mined_again(shelf, one_run):
    return shelf.add_run("again", 2, {("cat-2", "cat/0.jpg"): THERE, ("cat-3", "cat/0.jpg"): [(2, 2, 50, 50)]})


def test_every_call_with_a_superseded_id_names_its_successor(shelf, mined_again):
    for call in (
        lambda: mined_again.pattern("cat-1"),
        lambda: mined_again.patterns(ids="cat-1"),
        lambda: mined_again.occurrences("cat-1"),
        lambda: mined_again.instances("cat-1"),
        lambda: mining.export(mined_again, "csv", shelf.home / "old.csv", pattern=["cat-1"]),
        lambda: mining.write_sheet(mined_again, "cat-1", shelf.home / "old.png"),
    ):
        with pytest.warns(SupersededWarning, match="run again, whose closest pattern is cat-3"):
            call()
    with pytest.warns(SupersededWarning, match="run again, which has no pattern in the same places"):
        mined_again.pattern("dog-1")


@pytest.mark.parametrize(("pattern", "notes"), [("cat-1", 1), ("cat-3", 0)])
def test_a_command_says_so_on_standard_error(pattern, notes, shelf, mined_again):
    done = CliRunner().invoke(app, ["show", str(shelf.location), pattern, "--out", str(shelf.home / "sheet.png")])
    assert done.stdout.strip() == str(shelf.home / "sheet.png")
    assert done.stderr.count("Note: The pattern cat-1 is superseded") == notes
