"""Columns and EXIF fields, and what selects by them: `--where` and `query`."""

import json

import numpy as np
import pytest
from PIL import ExifTags, Image
from typer.testing import CliRunner

import mining
from mining.collection import ImageFile, SourceOptions, read_collection
from mining.collection.exif import read_exif
from mining.execution.engine import Runner
from mining.pipeline.asking import ask
from mining.settings import QuestionSettings
from mining.targets.where import images_where
from ray_jobs.cli import app


def save_photo(file, model="NIKON D90", side=16):
    exif, tag = Image.Exif(), ExifTags.Base
    exif.update({tag.Make: "NIKON CORPORATION", tag.Model: model, tag.Artist: "A. Person"})
    exif.get_ifd(ExifTags.IFD.Exif).update(
        {tag.DateTimeOriginal: "2021:03:04 05:06:07", tag.ISOSpeedRatings: 400, tag.FNumber: 2.5, tag.Flash: 25}
    )
    exif.get_ifd(ExifTags.IFD.GPSInfo).update({ExifTags.GPS.GPSLatitude: (48.0, 51.0, 30.0)})
    file.parent.mkdir(exist_ok=True)
    noise = np.random.default_rng(0).integers(256, size=(side, side, 3), dtype=np.uint8)
    Image.fromarray(noise).save(file, exif=exif.tobytes(), lossless=True)


@pytest.fixture
def clinic(write_csv):
    rows = [(f"{n}.jpg", "ab"[n % 2], ("train", "test")[n >= 30], "xyz"[n % 3], n or "NA", "48.1 N") for n in range(60)]
    return read_collection(write_csv("path label split Site age GPSLatitude", rows))


def numbers(collection):
    return sorted(int(path.removesuffix(".jpg")) for path in collection.images["path"].to_pylist())


@pytest.mark.parametrize("ending", ["jpg", "png", "webp", "tif"])
def test_exif_gives_the_camera_and_neither_the_place_nor_the_person(tmp_path, ending):
    save_photo(tmp_path / f"photo.{ending}", side=300)
    expected = {"camera": "NIKON D90", "taken": "2021-03-04 05:06:07", "iso": 400, "f_number": 2.5, "flash": True}
    assert read_exif(ImageFile(str(tmp_path), f"photo.{ending}")) == expected


def test_a_damaged_file_has_no_exif(tmp_path):
    save_photo(file := tmp_path / "photo.jpg")
    file.write_bytes(file.read_bytes()[:40])
    assert [read_exif(ImageFile(str(tmp_path), name)) for name in ("photo.jpg", "missing.jpg")] == [{}, {}]


def test_where_selects_by_exif(tmp_path):
    for number in range(6):
        save_photo(tmp_path / "ab"[number % 2] / f"{number}.jpg", "D90" if number < 2 else "Z6")
    population = ask(read_collection(tmp_path), QuestionSettings(where="camera LIKE '%D90'"), [], None, Runner())
    assert population.images["path"].to_pylist() == ["a/0.jpg", "b/1.jpg"]


def test_where_selects_by_columns_and_keeps_the_split(clinic):
    chosen = images_where(clinic, "site = 'x' AND age < 40 AND category = 'a' -- a remark")
    assert numbers(chosen) == [6, 12, 18, 24, 30, 36]
    assert chosen.own_split
    assert all(row in clinic.images.to_pylist() for row in chosen.images.to_pylist())
    assert json.loads(chosen.images["attributes"][0].as_py()) == {"Site": "x", "age": 12}


def test_one_side_of_a_split_is_divided_anew(clinic):
    chosen = images_where(clinic, "split = 'held_out'")
    assert numbers(chosen) == list(range(30, 60))
    assert set(chosen.images["split"].to_pylist()) == {"fit", "held_out"}


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("site = x", "The columns are: category, path"),
        ("age > 100", "None of the 60"),
        ("", "one condition"),
        ("true; COPY images TO '{folder}/out.csv'", "one condition"),
        ("path IN (SELECT path FROM '{folder}/labels.csv')", "disabled|Permission"),
        ("EXISTS (FROM read_text('{folder}/labels.csv'))", "disabled|Permission"),
        ("EXISTS (FROM glob('{folder}/*'))", "disabled|Permission"),
        ("EXISTS (FROM columns)", "does not exist"),
    ],
)
def test_a_condition_reaches_nothing_but_the_attributes(clinic, tmp_path, condition, expected):
    with pytest.raises(mining.InputError, match=expected):
        images_where(clinic, condition.format(folder=tmp_path))
    assert [file.name for file in tmp_path.iterdir()] == ["labels.csv"]


@pytest.mark.parametrize(
    ("title", "values", "highest_low"),
    [
        ("weight", [f"{n / 8}" for n in range(1, 41)], 2.5),
        ("target", [f"{n / 8}" for n in range(1, 41)], 2.5),
        ("dose", [f"{n},5" for n in range(40)], 19.5),
        ("age", [20 + n % 20 for n in range(400)], 29),
        ("spots", [0] * 30 + list(range(1, 13)), 0),
        ("label", list(range(40)), None),
        ("landmark_id", list(range(40)), None),
        ("y", [n % 20 for n in range(400)], None),
        ("grade", [n % 5 + 0.5 for n in range(40)], None),
    ],
)
def test_measurements_are_cut_and_class_numbers_are_not(write_csv, title, values, highest_low):
    table = write_csv(f"path {title}", [(f"{n:03}.jpg", value) for n, value in enumerate([*values, ""])])
    collection = read_collection(table, SourceOptions(category_column=title))
    expected = [[str(value)] for value in values]
    if highest_low is not None:
        sides = (float(str(value).replace(",", ".")) > highest_low for value in values)
        expected = [[f"{title} ({'high' if is_high else 'low'})"] for is_high in sides]
        assert f"high is above {highest_low} " in collection.description
        whole = read_collection(table, SourceOptions(category_column=title, category_separator="none"))
        assert whole.images["categories"][0].as_py() == [str(values[0])]
    assert collection.images["categories"].to_pylist() == [*expected, []]


def test_a_query_joins_the_named_table_and_no_other_file(tiles, tiny, tmp_path):
    config = {"audit": {"overlays": False, "styles": False}}
    catalog = mining.mine(tiles, tmp_path / "out", where="category < '0002'", config=config, **tiny)
    (table := tmp_path / "my scores.csv").write_text("Datei;loss\n0000/0001.jpg;2\n0001/0002.jpg;5\n", "utf-16")
    join = "SELECT sum(loss) AS total FROM images JOIN scores ON path = Datei"
    result = CliRunner().invoke(app, ["query", str(catalog.location), join, "--table", f"scores={table}", "--json"])
    assert json.loads(result.stdout) == [{"total": 7}]
    assert catalog.categories() == ["0000", "0001"]
    with pytest.raises(mining.InputError, match="Permission"):
        catalog.query(f"FROM read_text('{table}')", tables={"scores": table})
    with pytest.raises(mining.InputError, match="another name"):
        catalog.query("FROM images", tables={"Images": table})
