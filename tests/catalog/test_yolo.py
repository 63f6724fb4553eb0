"""`export --format yolo`, on dictated boxes."""

import numpy as np
import yaml
from PIL import Image

import mining
from mining.collection import SourceOptions, read_collection
from mining.exports.yolo import class_numbers


def test_the_reader_gets_the_boxes_back_from_upright_pictures(shelf):
    turned, exif = Image.new("RGB", (100, 300)), Image.Exif()
    exif[0x0112] = 6
    turned.save(shelf.source / "cat/0.jpg", exif=exif)
    labels = {path: "no: #" if "dog" in path else "cat" for path in shelf.paths}
    boxes = {("cat-1", "cat/0.jpg"): [(30, 10, 60, 50), (240, 50, 90, 50)], ("no: #-1", "dog/0.jpg"): [(0, 0, 30, 10)]}
    out = mining.export(shelf.add_run("run", 1, boxes, labels=labels), "yolo", shelf.home / "yolo")
    assert yaml.safe_load((out / "data.yaml").read_text())["names"] == {0: "cat", 1: "no: #"}
    assert [Image.open(file).size for file in out.rglob("*.jpg")] == [(300, 100)] * 2
    read = read_collection(out, SourceOptions()).boxes().sort_by("x")
    assert read["category"].to_pylist() == ["no: #", "cat", "cat"]
    found = np.column_stack([read[side] for side in ("x", "y", "width", "height")])
    assert np.allclose(found, [(0, 0, 30, 10), (30, 10, 60, 50), (240, 50, 60, 50)], atol=0.01)


def test_images_of_other_categories_are_background(shelf, one_run):
    out = mining.export(one_run, "yolo", shelf.home / "yolo", category="cat")
    assert sorted(len(file.read_text().splitlines()) for file in out.rglob("*.txt")) == [0, 0, 0, 1]


def test_classes_keep_the_numbers_of_a_yolo_source():
    assert list(class_numbers({"ant"}, {"bee": "0", "ant": "1"})) == ["bee", "ant"]
    assert list(class_numbers({"ant", "bee"}, {"bee": "1", "ant": "7"})) == ["ant", "bee"]
