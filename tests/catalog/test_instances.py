"""Every box of a pattern reaches the exports and the pictures."""

import csv
import json

import numpy as np
import pyarrow as pa
import pytest
from bs4 import BeautifulSoup
from PIL import Image
from pycocotools.coco import COCO
from scipy import ndimage

import mining
from mining.catalog import schema
from mining.catalog.findings import Findings
from mining.io.digests import digest
from mining.report.drawing import colour
from mining.report.overlays import write_overlays

MANY = [(5 + 20 * number, 30, 12, 20 + number) for number in range(14)]


@pytest.fixture
def catalog(shelf):
    return shelf.add_run("run", 1, {("cat-1", "cat/0.jpg"): MANY, ("dog-1", "dog/0.jpg"): MANY[:1]})


def outlines(picture):
    return ndimage.label((np.array(picture) == colour(0)).all(axis=2))[1]


def read_page(file):
    return BeautifulSoup(file.read_text(encoding="utf-8"), "html.parser")


def test_coco_and_crops_have_every_box_and_the_csv_has_the_best(catalog, tmp_path):
    coco = COCO(mining.export(catalog, "coco", tmp_path / "boxes.json", category="cat"))
    assert [(tuple(box["bbox"]), box["instance"]) for box in coco.anns.values()] == [(b, n) for n, b in enumerate(MANY)]
    crops = mining.export(catalog, "crops", tmp_path / "crops", category="cat").rglob("*.jpg")
    assert sorted(Image.open(file).size for file in crops) == [box[2:] for box in MANY]
    rows = list(csv.DictReader(mining.export(catalog, "csv", tmp_path / "best.csv").read_text().splitlines()))
    assert [(row["pattern_id"], row["x"]) for row in rows] == [("cat-1", "5"), ("dog-1", "5")]
    assert "instance" not in rows[0]


def test_a_sheet_and_an_overlay_draw_every_box(catalog, shelf, tmp_path):
    sheet = Image.open(mining.write_sheet(catalog, "cat-1", tmp_path / "sheet.png"))
    assert outlines(sheet.crop((0, 72, 220, 272))) == len(MANY)
    image = catalog.query("FROM images WHERE path = 'cat/0.jpg'").append_column("root", pa.array([str(shelf.source)]))
    write_overlays(Findings(catalog.patterns(), image, catalog.query("FROM instances"), {}), tmp_path / "drawn.png")
    assert outlines(Image.open(tmp_path / "drawn.png").crop((0, 120, 1024, 341))) == len(MANY)


def test_the_report_counts_copies_once_and_gives_the_notes(shelf, tmp_path):
    pairs = [("cat/0.jpg", "cat/1.jpg", "fit"), ("dog/0.jpg", "dog/1.jpg", "held_out")]
    rows = [
        dict(zip(schema.COPIES.names, ("run", digest(one), digest(other), "mirrored", split, "held_out"), strict=True))
        for one, other, split in pairs
    ]
    notes = json.dumps({"cat": "only 2 independent images remain"})
    for run_id, method in ("run", "grima"), ("again", "upm"):
        copies = {schema.COPIES_FILE: (schema.COPIES, [row | {"run_id": run_id} for row in rows])}
        catalog = shelf.add_run(run_id, 1, {}, tables=copies, category_notes=notes, method=method)
    assert len(catalog.query("FROM copies")) == 2
    index = mining.write_report(catalog, tmp_path / "report")
    page = read_page(index)
    assert "Compared 6 images, of which 4 have a copy" in page.select_one(".checks").text
    assert "only 2 independent images remain" in page.header.text
