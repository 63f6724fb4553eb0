import csv
import json
import shutil
from pathlib import PureWindowsPath

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pycocotools.coco import COCO

import mining
from mining import InputError
from mining.collection import read_collection
from mining.exports.coco import coco_ids
from mining.io.outputs import file_name

OWN = """
    SELECT o.*, path, category FROM occurrences o JOIN patterns USING (pattern_id) JOIN images USING (image_id)
    WHERE confirmed AND list_contains(categories, category)
"""
OWN_BOXES = OWN.replace("occurrences", "instances") + "AND kind != 'style'"


def read_rows(file):
    with file.open(newline="", encoding="utf-8") as stream:
        return list(csv.DictReader(stream))


def test_coco_keeps_the_ids_of_a_coco_source(aquarium, tmp_path):
    source = shutil.copytree(aquarium.folder, tmp_path / "source")
    paths = sorted(file.relative_to(source).as_posix() for file in source.glob("*/*"))
    ids = {"checkered": 7, "eyespot": 0, "starred": 90}
    labels = {
        "images": [{"id": 1000 - 3 * number, "file_name": path} for number, path in enumerate(paths)],
        "categories": [{"id": key, "name": name} for name, key in ids.items()],
        "annotations": [
            {"id": number, "image_id": 1000 - 3 * number, "category_id": ids[path.split("/")[0]]}
            for number, path in enumerate(paths)
        ],
    }
    (source / "labels.json").write_text(json.dumps(labels))
    catalog = mining.mine(source, tmp_path / "catalog", category="eyespot")
    truth, exported = COCO(source / "labels.json"), COCO(mining.export(catalog, "coco", source / "boxes.json"))

    assert exported.cats == truth.cats
    results = truth.loadRes(exported.dataset["annotations"]).anns.values()
    found = {(truth.imgs[box["image_id"]]["file_name"], box["pattern_id"]): box for box in results}
    expected = catalog.query(OWN).to_pylist()
    assert len(found) == len(expected) > 40
    for row in expected:
        box = found[row["path"], row["pattern_id"]]
        assert box["category_id"] == 0
        assert [*box["bbox"], box["score"]] == pytest.approx(
            [row[name] for name in ("x", "y", "width", "height", "score")], abs=0.02
        )
    mining.export(catalog, "crops", source / "crops", top=1)
    mining.export(catalog, "csv", source / "occurrences.csv")
    mining.write_report(catalog, source / "report")
    assert read_collection(source).images["path"].to_pylist() == paths


@given(st.lists(st.none() | st.sampled_from(["0", "1", "01", "2", "-3", "a", "1.5"])))
def test_coco_ids_are_distinct_and_of_one_type(stated):
    ids = coco_ids(dict(enumerate(stated)))
    assert len(set(ids.values())) == len(stated)
    assert len(set(map(type, ids.values()))) <= 1
    known = [key for key in stated if key is not None]
    if "01" not in known and len(set(known)) == len(known):
        assert all(key in (None, str(ids[name])) for name, key in enumerate(stated))


def test_csv_has_every_occurrence_and_no_formula(odd, tmp_path, fieldmark):
    fieldmark("export", odd.catalog.location, "--format", "CSV", "--all", "--out", tmp_path / "all.csv")
    rows = read_rows(tmp_path / "all.csv")
    assert sorted((row["path"], row["pattern_id"]) for row in rows) == sorted(
        (row["path"], row["pattern_id"]) for row in odd.catalog.occurrences().to_pylist()
    )
    assert not any(cell.startswith("=") for row in rows for cell in row.values())


def test_crops_show_their_boxes_and_stay_in_their_folder(odd, tmp_path):
    out = mining.export(odd.catalog, "crops", tmp_path / "deep/crops")
    expected, files = odd.catalog.query(OWN_BOXES).to_pylist(), list(tmp_path.rglob("*.jpg"))
    assert len(files) == len(expected)
    assert all(file.parents[2] == out for file in files)
    for row in expected[::40]:
        named = out.glob(f"*/{row['pattern_id']}/*{row['image_id']}*")
        file = sorted(named, key=lambda file: (len(file.name), file.name))[row["instance"]]
        box = row["x"], row["y"], row["x"] + row["width"], row["y"] + row["height"]
        original = Image.open(odd.home / "table" / row["path"]).crop(box)
        assert np.abs(np.array(Image.open(file), int) - np.array(original)).mean() < 4


def test_the_matrix_is_full_and_agrees_with_the_occurrences(mined, tmp_path):
    catalog = mined()
    rows = {row["path"]: row for row in read_rows(mining.export(catalog, "matrix", tmp_path / "scores.csv"))}
    assert len(rows) == 144
    assert all(row[key] for row in rows.values() for key in catalog.patterns()["pattern_id"].to_pylist())
    for occurrence in catalog.query(OWN).to_pylist():
        assert float(rows[occurrence["path"]][occurrence["pattern_id"]]) == pytest.approx(occurrence["score"], abs=1e-4)


@given(st.text("./\\:aA é\0<-") | st.sampled_from(["con", "NUL.txt", "x" * 300, "..", ""]))
def test_a_file_name_is_one_harmless_component(text):
    name = file_name(text)
    assert PureWindowsPath(name).parts == (name,)
    assert not PureWindowsPath(name).is_reserved()
    assert name[0] not in ".-" and "\0" not in name and len(name.encode()) < 255
    assert name != file_name(text + "/")


@pytest.mark.parametrize("format", ["coco", "csv", "crops"])
def test_an_export_replaces_only_its_own_kind(format, mined, tmp_path, contents):
    out = tmp_path / "out"
    mining.export(mined(), format, out, category="checkered", top=1)
    mining.export(mined(), format, out, category="eyespot", top=1)
    mining.export(mined(), format, tmp_path / "fresh/out", category="eyespot", top=1)
    assert contents(tmp_path / "fresh").items() <= contents(tmp_path).items()
    assert len(contents(tmp_path)) == 2 * len(contents(tmp_path / "fresh"))

    (out / "eyespot/notes.txt" if format == "crops" else out).write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(InputError, match="Choose"):
        mining.export(mined(), format, out)
    assert contents(tmp_path) == before


def test_images_are_found_after_a_move_and_never_mistaken(aquarium, tmp_path):
    shutil.copytree(aquarium.folder, tmp_path / "project/fish")
    mining.mine(tmp_path / "project/fish", tmp_path / "project/catalog", category="eyespot")
    project = (tmp_path / "project").rename(tmp_path / "moved")

    def crops(**options):
        return len(list(mining.export(project / "catalog", "crops", tmp_path / "crops", **options).rglob("*.jpg")))

    together = crops()
    assert together == len(mining.Catalog.open(project / "catalog").query(OWN))
    (project / "fish").rename(tmp_path / "renamed")
    shutil.copytree(aquarium.folder / "starred", project / "fish/eyespot")  # other pictures under the same names
    with pytest.raises(InputError, match=r"changed since.*--images"):
        crops()
    assert crops(images=tmp_path / "renamed") == together


@pytest.mark.parametrize("format", ["csv", "matrix"])
def test_a_table_to_which_someone_added_a_column_is_kept(format, mined, tmp_path):
    file = mining.export(mined(), format, tmp_path / "table.csv")
    file.write_text(edited := file.read_text().replace("\n", ",my notes\n"))
    with pytest.raises(InputError, match="has changed since"):
        mining.export(mined(), format, file)
    assert file.read_text() == edited


def test_crops_of_a_collection_wide_pattern_leave_out_the_reference(aquarium, tmp_path):
    source, reference = aquarium.folder / "eyespot", aquarium.folder / "starred"
    catalog = mining.mine(source, tmp_path / "catalog", method="upm", against=reference)
    own = catalog.query("SELECT image_id FROM images WHERE NOT is_reference")[0].to_pylist()
    crops = list(mining.export(catalog, "crops", tmp_path / "crops", top=1).rglob("*.jpg"))
    assert crops
    assert all(any(image in crop.name for image in own) for crop in crops)
