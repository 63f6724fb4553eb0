import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import mining
from mining import Catalog, InputError
from mining.catalog.publish import publish, staging_folder
from mining.io.storage import absolute


@pytest.fixture
def add_run(mined):
    """Publish the aquarium's run again under another id, on a given day, with changes to its row."""
    original = mined().runs[0]

    def add(catalog, run_id, day, **changes):
        with staging_folder(absolute(catalog)) as staging:
            staged = staging / run_id
            shutil.copytree(original.folder.path, staged.path, ignore=shutil.ignore_patterns("finished.json"))
            row = original.row | {"run_id": run_id} | changes
            pq.write_table(pa.Table.from_pylist([row], original.table("run.parquet").schema), f"{staged}/run.parquet")
            publish(staged, absolute(catalog), run_id, datetime(2020, 1, day, tzinfo=UTC))
        return catalog

    return add


def run_ids(catalog, table="runs"):
    return Catalog.open(catalog).query(f"SELECT run_id FROM {table}")[0].to_pylist()


def test_a_failed_job_leaves_nothing(copied, tmp_path, contents):
    before = contents(tmp_path)
    for catalog in copied, tmp_path / "new":
        with pytest.raises(ZeroDivisionError), staging_folder(absolute(catalog)) as staging:
            (staging / "half.parquet").write_bytes(b"half")
            raise ZeroDivisionError
    assert contents(tmp_path) == before
    assert not (tmp_path / "new").exists()


def test_a_run_without_its_marker_is_not_seen(copied, mined):
    shutil.copytree(mined().runs[0].folder.path, copied / "runs/unfinished")
    (copied / "runs/unfinished/finished.json").unlink()
    assert run_ids(copied, "all_runs") == [mined().runs[0].run_id]


def test_writers_at_once_lose_nothing(add_run, tmp_path):
    names = ["a", "b", "c", "a", "b", "c"]
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda name: add_run(tmp_path / "shared", name, 1, source=name), names))
    assert sorted(run_ids(tmp_path / "shared")) == ["a", "b", "c"]


def test_mining_one_category_again_replaces_only_that_category(aquarium, copied, mined):
    earlier = mined().patterns("eyespot")["pattern_id"][0].as_py()
    catalog = mining.mine(aquarium.folder, copied, seed=1, category="eyespot")
    assert catalog.patterns("eyespot")["run_id"].unique().to_pylist() == [catalog.added[0].run_id]
    assert catalog.patterns("starred") == mined().patterns("starred")
    assert len(catalog.query("FROM images")) == 144
    with pytest.warns(UserWarning, match=f"superseded.*{catalog.added[0].run_id}"):
        assert catalog.occurrences(pattern=earlier) == mined().occurrences(pattern=earlier)


def test_runs_of_different_categories_add_up(add_run, tmp_path):
    add_run(tmp_path, "renamed-since", 1, categories=["gone"])
    add_run(tmp_path, "replaced", 2, categories=["eyespot"])
    add_run(tmp_path, "first", 3, categories=["checkered"])
    add_run(tmp_path, "second", 4, categories=["eyespot", "starred"])
    assert run_ids(tmp_path) == ["first", "second"]


def test_merging_is_the_same_in_any_order_and_twice(add_run, tmp_path, contents, fieldmark):
    first = add_run(add_run(tmp_path / "first", "a", 1), "b", 2)
    second = add_run(add_run(tmp_path / "second", "a", 3), "c", 1, source="elsewhere")
    assert "Added 3" in fieldmark("merge", first, second, "--out", tmp_path / "one")
    once = contents(tmp_path / "one")
    assert run_ids(tmp_path / "one") == ["c", "a"]
    assert not mining.merge([second, first, tmp_path / "one"], tmp_path / "one").added
    assert contents(tmp_path / "one") == once
    mining.merge([first], second)
    assert contents(second) == once


def test_merged_methods_keep_their_ids(two_methods, mined):
    for method in "vigmm-parm", "upm":
        assert two_methods.patterns(method=method) == mined(method).patterns()
    ids = two_methods.patterns(unconfirmed=True)["pattern_id"]
    assert len(ids.unique()) == len(ids)


def test_merge_refuses_a_folder_of_other_files(mined, tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    with pytest.raises(InputError, match=r"thesis\.txt"):
        mining.merge([mined()], tmp_path)


@pytest.mark.parametrize("name", ["finished.json", "run.parquet", "patterns.parquet", "occurrences-00000.parquet"])
def test_a_file_cut_short_is_named(name, copied, tmp_path):
    (file,) = copied.glob(f"runs/*/{name}")
    file.write_bytes(file.read_bytes()[:40])
    with pytest.raises(InputError, match=f"damaged.*{name}"):
        Catalog.open(copied).query("FROM occurrences JOIN patterns USING (pattern_id)")
    with pytest.raises(InputError, match=f"damaged.*{name}"):
        mining.merge([copied], tmp_path / "merged")
    assert not (tmp_path / "merged").exists()


@pytest.mark.parametrize("by", ["publishing", "merging"])
@pytest.mark.parametrize("damage", ["emptied", "cut short", "one byte", "deleted"])
def test_a_damaged_run_is_repaired(by, damage, shelf, contents):
    boxes = {("cat-1", "cat/0.jpg"): [(0, 0, 50, 50)]}
    good = shelf.add_run("run", 1, boxes, to=shelf.home / "good")
    shelf.add_run("run", 1, boxes)
    for file in list(shelf.location.glob("runs/run/*")):
        whole = file.read_bytes()
        damaged = {"emptied": b"", "cut short": whole[:-9], "one byte": whole[:-1] + b"?", "deleted": None}[damage]
        file.unlink() if damaged is None else file.write_bytes(damaged)
        shelf.add_run("run", 1, boxes) if by == "publishing" else mining.merge([good, shelf.location], shelf.location)
        assert contents(shelf.location) == contents(shelf.home / "good")


def test_damage_that_still_parses_is_not_merged_on(shelf, one_run):
    file = shelf.location / "runs/run/instances-00000.parquet"
    pq.write_table(pq.read_table(file)[:1], file)
    with pytest.raises(InputError, match=r"instances-00000.*changed since"):
        mining.merge([one_run], shelf.home / "merged")


def test_an_empty_run_gives_way_to_a_good_one_of_the_same_id(shelf, one_run):
    empty = shelf.add_run("run", 2, {}, to=shelf.home / "empty")
    assert mining.merge([empty], shelf.location).patterns() == one_run.patterns()
    assert mining.merge([one_run], empty.location).patterns() == one_run.patterns()


def test_a_missing_file_and_a_newer_format_are_named(copied):
    next(copied.glob("runs/*/images.parquet")).unlink()
    with pytest.raises(InputError, match=r"lacks images\.parquet"):
        Catalog.open(copied)
    (copied / "fieldmark.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(InputError, match=r"format 99.*Upgrade"):
        Catalog.open(copied)


def test_a_file_uri_is_a_local_path(mined, tmp_path):
    mining.merge([mined()], (tmp_path / "new/catalog").as_uri())
    assert mining.Catalog.open(tmp_path / "new/catalog").patterns() == mined().patterns()
