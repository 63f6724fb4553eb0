"""`match --objects` and `export --objects`, against where the fish and the tiles were drawn."""

import json
import pickle
import shutil

import numpy as np
import pytest
import yaml
from PIL import Image
from typer.testing import CliRunner

import mining
from mining.execution.engine import LocalEngine
from mining.geometry.boxes import iou
from mining.objects import fitting, maps
from ray_jobs.cli import app

pytestmark = pytest.mark.long


class PicklingEngine(LocalEngine):
    """Sends work, items and results as a cluster does."""

    def map(self, work, items, placement):
        return pickle.loads(pickle.dumps(list(super().map(*pickle.loads(pickle.dumps((work, items))), placement))))


@pytest.fixture(scope="module")
def fish(aquarium):
    return {planted.path: np.array(planted.box) for planted in aquarium.truth if planted.name == "fish"}


@pytest.fixture(scope="module")
def small(tiles, tiny, tmp_path_factory):
    """A catalog whose source a test may move."""
    source = shutil.copytree(tiles, tmp_path_factory.mktemp("small") / "source")
    config = {"audit": {"overlays": False, "styles": False}}
    return source, mining.mine(source, tmp_path_factory.mktemp("out"), category=["0000", "0001"], config=config, **tiny)


@pytest.fixture
def briefly(monkeypatch, tmp_path):
    """Short training, which is enough for tiles, and a cache that has none of it yet."""
    monkeypatch.setattr(maps, "_ROUNDS", 1)
    monkeypatch.setattr(maps, "_TOKENS_A_STEP", 256)
    monkeypatch.setenv("FIELDMARK_CACHE", str(tmp_path / "first"))


def corners(x, y, width, height):
    return np.array([x, y, x + width, y + height])


def test_match_boxes_the_whole_fish(mined, aquarium, fish, tmp_path):
    words = ["match", mined().location, aquarium.folder / "starred", "--objects", "--json"]
    words += ["--coco", tmp_path / "boxes.json", "--draw", tmp_path / "drawn"]
    rows = json.loads(CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).stdout)
    right = [
        row["category"] == "starred"
        and iou(corners(row["x"], row["y"], row["width"], row["height"]), fish[f"starred/{row['path']}"]) > 0.5
        for row in rows
    ]
    assert sum(right) > 0.8 * max(48, len(rows))
    assert len(json.loads((tmp_path / "boxes.json").read_text())["annotations"]) == len(rows)
    assert len(list((tmp_path / "drawn").glob("*.jpg"))) == len({row["path"] for row in rows})


def test_a_yolo_export_has_each_image_on_its_side_with_its_fish(mined, aquarium, fish, tmp_path):
    out = mining.export(mined(), "yolo", tmp_path / "yolo", objects=True)
    config, overlaps = yaml.safe_load((out / "data.yaml").read_text()), []
    for image in mined().query("FROM images").to_pylist():
        [file] = (out / config["train" if image["split"] == "fit" else "val"]).glob(f"*{image['image_id']}*")
        assert file.read_bytes() == (aquarium.folder / image["path"]).read_bytes()
        number, x, y, width, height = np.loadtxt(out / "labels" / file.parent.name / f"{file.stem}.txt", ndmin=2)[0]
        assert [config["names"][number]] == image["categories"]
        box = corners(x - width / 2, y - height / 2, width, height) * (2 * Image.open(file).size)
        overlaps.append(iou(box, fish[image["path"]]))
    assert np.mean(np.array(overlaps) > 0.5) > 0.9


def test_only_fit_images_are_learned_from_and_only_once(small, briefly, monkeypatch):
    (source, catalog), tasks, fit = small, [], fitting._fit
    monkeypatch.setattr(fitting, "_fit", lambda *given: tasks.append(given) or fit(*given))
    first, second = (mining.match(catalog, source / "0000", objects=True) for _ in range(2))
    [(_, for_mean, _, task)] = tasks
    fit_paths = catalog.query("SELECT path FROM images WHERE split = 'fit'")[0].to_pylist()
    assert {file.path for file in for_mean + task.files} == set(fit_paths)
    assert first.equals(second) and set(first["category"].to_pylist()) <= {"0000", "0001"}


def test_groups_of_categories_travel_to_workers(small, briefly, monkeypatch, tmp_path):
    monkeypatch.setattr(fitting, "_MOST_CATEGORIES_A_GROUP", 1)
    here = mining.export(small[1], "csv", tmp_path / "here.csv", objects=True, everywhere=True)
    monkeypatch.setenv("FIELDMARK_CACHE", str(tmp_path / "cache"))
    there = mining.export(small[1], "csv", tmp_path / "b.csv", objects=True, everywhere=True, engine=PicklingEngine(2))
    assert here.read_text() == there.read_text()
    rows = [line.split(",") for line in here.read_text().splitlines()[1:]]
    best = [
        max((row for row in rows if row[0] == path), key=lambda row: float(row[2])) for path in {row[0] for row in rows}
    ]
    assert np.mean([row[0][:4] == row[1] for row in best if row[0] < "0002"]) > 0.9


def test_mined_images_that_have_moved_are_asked_for(small, briefly, tmp_path):
    source, catalog = small
    moved = source.rename(tmp_path / "elsewhere")
    try:
        with pytest.raises(mining.InputError, match="--images"):
            mining.match(catalog, moved / "0000/0000.jpg", objects=True)
        out = mining.export(catalog, "crops", tmp_path / "crops", objects=True, images=moved, category="0001")
    finally:
        moved.rename(source)
    assert len(list(out.glob("0001/*.jpg"))) == len(list(out.rglob("*.jpg"))) >= 40


@pytest.mark.parametrize(
    ("format", "options", "message"),
    [
        ("coco", {"objects": True, "top": 1}, "single patterns"),
        ("coco", {"min_score": 0.5}, "goes with --objects"),
        ("yolo", {"objects": True, "min_score": 50}, "between 0 and 1"),
        ("matrix", {"objects": True}, "has none"),
        ("coco", {"objects": True, "category": "cat"}, "not a category"),
    ],
)
def test_options_that_do_not_go_together_are_refused(small, tmp_path, format, options, message):
    with pytest.raises(mining.InputError, match=message):
        mining.export(small[1], format, tmp_path / "out", **options)
