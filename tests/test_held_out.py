"""One untidy collection: what is skipped, what counts as evidence, and which way is up."""

import csv
import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from bs4 import BeautifulSoup
from PIL import ExifTags, Image
from typer.testing import CliRunner

import mining
from mining.io.digests import digest
from ray_jobs.cli import app

pytestmark = pytest.mark.long

FIT, HELD_OUT = range(24), range(24, 44)
GROUP, TURNED = range(44, 48), range(24, 31)
FIGURES = "score", "x", "y", "width", "height"
# How the pixels are stored under each EXIF orientation, from the standard.
STORED = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


def path_of(category, number):
    return f"{category}/{number:04}.jpg"


@pytest.fixture(scope="module")
def untidy(aquarium, tmp_path_factory):
    home = tmp_path_factory.mktemp("untidy")
    source = shutil.copytree(aquarium.folder, home / "fish")
    turned = {f"turned{orientation}.png": path_of("eyespot", n) for orientation, n in zip(STORED, TURNED, strict=True)}
    rows = [
        (path_of(name, number), name, "train" if number in FIT else "test", name if number in GROUP else "")
        for name in ("checkered", "eyespot")
        for number in range(48)
        if path_of(name, number) not in turned.values()
    ]
    for (name, original), (orientation, turn) in zip(turned.items(), STORED.items(), strict=True):
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = orientation
        Image.open(source / original).transpose(turn).save(source / name, exif=exif)

    shutil.copy(source / path_of("eyespot", 0), source / "same-as-fit.jpg")
    Image.open(source / path_of("eyespot", 1)).reduce(2).save(source / "smaller-than-fit.jpg", quality=60)
    Image.open(source / path_of("eyespot", 40)).save(source / "twin.jpg", quality=50)
    (source / "cut.jpg").write_bytes((source / path_of("eyespot", 2)).read_bytes()[:3000])
    (source / "empty.jpg").touch()
    extras = [*turned, "same-as-fit.jpg", "smaller-than-fit.jpg", "twin.jpg", "empty.jpg"]
    rows += [(name, "eyespot", "test", "") for name in extras] + [("cut.jpg", "eyespot", "train", "")]
    rows += [(path_of("starred", number), "rare", split, "") for number, split in enumerate(["train", "train", "test"])]
    with (source / "labels.csv").open("w", newline="") as stream:
        csv.writer(stream).writerows([("path", "category", "split", "group"), *rows])

    words = ["mine", str(source / "labels.csv"), "--out", str(home / "catalog")]
    printed = CliRunner().invoke(app, words, catch_exceptions=False).stdout
    catalog = mining.Catalog.open(home / "catalog")
    images = {row["path"]: row for row in catalog.query("FROM images").to_pylist()}
    best = max(catalog.patterns("eyespot").to_pylist(), key=lambda row: row["f1"])
    return SimpleNamespace(source=source, turned=turned, printed=printed, catalog=catalog, images=images, best=best)


def test_unreadable_images_are_skipped_named_and_recorded(untidy):
    skipped = {path for path, image in untidy.images.items() if image["status"] != "ok"}
    assert skipped == {"cut.jpg", "empty.jpg"}
    for path in skipped:
        assert f"{path}: {untidy.images[path]['status']}" in untidy.printed
        assert not untidy.images[path]["counted"]
        assert not len(untidy.catalog.occurrences(image=path))
    assert (untidy.source / "cut.jpg").stat().st_size == 3000


def test_copies_of_fit_images_are_left_out_and_families_count_once(untidy):
    def counted(*paths):
        return sum(untidy.images[path]["counted"] for path in paths)

    assert counted("same-as-fit.jpg", "smaller-than-fit.jpg") == 0
    assert counted("twin.jpg", path_of("eyespot", 40)) == 1
    for name in "checkered", "eyespot":
        assert counted(*(path_of(name, number) for number in GROUP)) == 1
        assert counted(*(path_of(name, number) for number in FIT)) == 0


def test_the_rates_rest_on_counted_images_alone(untidy):
    for pattern in untidy.catalog.patterns(unconfirmed=True).to_pylist():
        assert (pattern["held_out_images"], pattern["other_images"]) == (len(HELD_OUT) + 1, len(HELD_OUT) + 2)
        found = [untidy.images[path] for path in untidy.catalog.occurrences(pattern["pattern_id"])["path"].to_pylist()]
        inside = [pattern["category"] in image["categories"] for image in found if image["counted"]]
        assert pattern["frequency"] * pattern["held_out_images"] == pytest.approx(inside.count(True))
        assert pattern["other_rate"] * pattern["other_images"] == pytest.approx(inside.count(False))


def test_a_category_of_three_is_named_and_the_rest_go_on(untidy, tmp_path):
    note = json.loads(untidy.catalog.runs[0].row["category_notes"])["rare"]
    assert f"rare: {note}" in untidy.printed
    overview = BeautifulSoup(mining.write_report(untidy.catalog, tmp_path).read_bytes(), "html.parser")
    assert [cell.text for cell in overview.select("#small td")] == ["rare", "3", note]
    assert set(untidy.catalog.patterns()["category"].to_pylist()) == {"checkered", "eyespot"}


def test_one_category_can_be_mined_against_another_source(aquarium, tmp_path):
    shutil.copytree(aquarium.folder / "eyespot", tmp_path / "one/eyespot")
    catalog = mining.mine(tmp_path / "one", tmp_path / "catalog", against=aquarium.folder / "checkered")
    assert max(catalog.patterns("eyespot")["f1"].to_pylist()) > 0.8


def test_turned_photos_are_mined_and_matched_upright(untidy):
    key = untidy.best["pattern_id"]
    compared = 0
    for name, original in untidy.turned.items():
        assert (untidy.images[name]["width"], untidy.images[name]["height"]) == Image.open(
            untidy.source / original
        ).size
        matched = [mining.match(untidy.catalog, untidy.source / path, pattern=[key]) for path in (original, name)]
        upright, *others = (
            [row[column] for row in table.to_pylist() for column in FIGURES]
            for table in (*matched, untidy.catalog.occurrences(key, name))
        )
        assert others == [pytest.approx(upright, rel=0.02, abs=0.05)] * 2
        compared += bool(upright)
    assert compared >= 5


def test_turned_photos_are_reported_and_exported_upright(untidy, tmp_path):
    def differs(file, picture):
        written = Image.open(file)
        assert ExifTags.Base.Orientation not in written.getexif()
        return np.abs(np.array(written, int) - np.array(picture)).mean()

    key = untidy.best["pattern_id"]
    crops = mining.export(untidy.catalog, "crops", tmp_path / "crops", pattern=[key])
    coco = json.loads(mining.export(untidy.catalog, "coco", tmp_path / "boxes.json").read_text())
    sizes = {image["file_name"]: (image["width"], image["height"]) for image in coco["images"]}
    report = mining.write_report(untidy.catalog, tmp_path / "report").parent
    pictured = cropped = 0
    for name, original in untidy.turned.items():
        upright, image_id = Image.open(untidy.source / original), untidy.images[name]["image_id"]
        assert sizes[name] == upright.size
        for file in report.glob(f"images/{digest(image_id)}.jpg"):
            assert differs(file, upright) < 5
            pictured += 1
        for row in untidy.catalog.occurrences(key, name).to_pylist():
            box = row["x"], row["y"], row["x"] + row["width"], row["y"] + row["height"]
            assert differs(next(crops.rglob(f"*{image_id}*")), upright.crop(box)) < 5
            cropped += 1
    assert pictured >= 1
    assert cropped >= 5
