"""What is added to a catalog after its runs are mined."""

from concurrent.futures import ThreadPoolExecutor

import duckdb
import numpy as np
import pytest

import mining
from mining import InputError
from mining.catalog import schema
from mining.catalog.reviews import add_reviews


def boxes_in(table):
    found = {}
    for row in table.to_pylist():
        found.setdefault((row["pattern_id"], row["path"]), []).append(
            tuple(row[name] for name in ("x", "y", "width", "height"))
        )
    return found


def statistics(catalog, frequency):
    rows = [row | {"frequency": frequency} for row in catalog.patterns().to_pylist()]
    return {schema.PATTERNS_FILE: (schema.PATTERNS, rows)}


def opinions(catalog):
    return {row["pattern_id"]: (row["name"], row["verdict"]) for row in catalog.patterns().to_pylist()}


@pytest.mark.parametrize("seed", range(4))
def test_the_newest_scan_of_an_image_replaces_all_that_was_known_of_it(shelf, seed):
    random, paths = np.random.default_rng(seed), [f"cat/{number}.jpg" for number in range(8)]

    def draw(among):
        found = {("cat-1", path): random.integers(1, 50, (random.integers(4), 4)).tolist() for path in among}
        return {key: list(map(tuple, boxes)) for key, boxes in found.items() if boxes}

    present, expected = set(paths[:5]), draw(paths[:5])
    shelf.add_run("run", 1, expected, labels=dict.fromkeys(present, "cat"))
    for day in range(2, 6):
        removed, *scanned = random.permutation(paths)[:4].tolist()
        catalog = shelf.add_scan("run", f"scan-{9 - day}", day, boxes := draw(scanned), scanned, removed=[removed])
        present = present - {removed} | set(scanned)
        expected = {key: found for key, found in expected.items() if key[1] not in [removed, *scanned]} | boxes
    assert sorted(catalog.query("SELECT path FROM images")[0].to_pylist()) == sorted(present)
    assert boxes_in(catalog.instances()) == boxes_in(catalog.instances("cat-1")) == expected
    assert len(catalog.query("FROM instances")) == sum(map(len, expected.values()))
    assert boxes_in(catalog.occurrences()) == {key: found[:1] for key, found in expected.items()}


def test_the_newest_statistics_win_and_the_runs_own_files_stay(shelf, one_run, contents):
    before = contents(shelf.location)
    suspect = {"run_id": "run", "image_id": "a", "category": "cat", "suggested_category": "dog", "score": 0.9}
    shelf.add_scan("run", "b", 3, {}, [], tables=statistics(one_run, 0.75))
    shelf.add_scan("run", "c", 2, {}, [], tables=statistics(one_run, 0.25))
    catalog = shelf.add_scan("run", "a", 4, {}, [], tables={schema.SUSPECTS_FILE: (schema.SUSPECTS, [suspect])})
    assert catalog.patterns()["frequency"].to_pylist() == [0.75, 0.75]
    assert catalog.query("FROM suspects").to_pylist() == [suspect]
    assert before.items() <= contents(shelf.location).items()
    assert duckdb.sql(f"SELECT count(*) FROM '{shelf.location}/runs/*/patterns.parquet'").fetchall() == [(2,)]

    (shelf.location / "runs/run/scans/b/finished.json").unlink()
    assert shelf.open().patterns()["frequency"].to_pylist() == [0.25, 0.25]


def test_a_report_passes_over_examples_whose_image_was_removed(shelf, one_run):
    catalog = shelf.add_scan("run", "scan", 2, {}, [], removed=["cat/0.jpg"])
    assert len(list(mining.write_report(catalog, shelf.home / "report").parent.glob("images/*.jpg"))) == 1


def test_the_newest_name_and_the_newest_verdict_win_separately(shelf, one_run, fieldmark):
    add_reviews(one_run.location, [{"pattern_id": "cat-1", "verdict": "noise"}], shelf.day(3))
    add_reviews(one_run.location, [{"pattern_id": "cat-1", "name": "<b>ear", "verdict": "genuine"}], shelf.day(2))
    add_reviews(one_run.location, [{"pattern_id": "dog-1", "name": name} for name in ("tail", "")])
    assert opinions(shelf.open()) == {"cat-1": ("<b>ear", "noise"), "dog-1": (None, None)}
    assert len(shelf.open().query("FROM reviews")) == 4
    assert "<b>ear" in fieldmark("patterns", shelf.location)
    with pytest.raises(InputError, match="Unknown verdict 'good'"):
        add_reviews(one_run.location, [{"pattern_id": "cat-1", "verdict": "good"}])


def test_reviewers_at_once_lose_nothing(shelf, one_run):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda name: add_reviews(one_run.location, [{"pattern_id": "cat-1", "name": name}]), "abcdefgh"))
    assert sorted(shelf.open().query("SELECT name FROM reviews")[0].to_pylist()) == list("abcdefgh")


def test_merging_keeps_both_sides_scans_and_reviews(shelf, one_run, contents):
    other = mining.merge([one_run], shelf.home / "other").location
    for location, name, day in (one_run.location, "cat", 2), (other, "dog", 3):
        shelf.add_scan(
            "run", name, day, {(f"{name}-1", f"{name}/9.jpg"): [(1, 1, 9, 9)]}, [f"{name}/9.jpg"], to=location
        )
        add_reviews(location, [{"pattern_id": f"{name}-1", "name": name}])
    merged = mining.merge([shelf.location, other], shelf.home / "merged")
    assert opinions(merged) == {"cat-1": ("cat", None), "dog-1": ("dog", None)}
    assert len(merged.occurrences()) == 4
    mining.merge([other], shelf.location)
    assert contents(shelf.location) == contents(shelf.home / "merged")

    for file in [*shelf.location.glob("reviews/*"), *shelf.location.glob("runs/run/scans/cat/inst*")]:
        file.write_bytes(b"")
    with pytest.raises(InputError, match="damaged"):
        shelf.open().patterns()
    mining.merge([merged], shelf.location)
    assert contents(shelf.location) == contents(shelf.home / "merged")
