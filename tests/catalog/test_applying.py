import json
import os
import pickle
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image
from pycocotools.coco import COCO
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import mining
from mining import InputError
from mining.report.drawing import colour

FIGURES = "score", "x", "y", "width", "height"


def figures(rows):
    return {(row["path"], row["pattern_id"]): [row[name] for name in FIGURES] for row in rows}


def test_every_mined_occurrence_comes_back(two_methods, aquarium):
    matched = figures(mining.match(two_methods, aquarium.folder).to_pylist())
    stored = figures(two_methods.occurrences().to_pylist())
    assert stored.keys() <= matched.keys()
    np.testing.assert_allclose([matched[key] for key in stored], list(stored.values()), atol=0.01)


def test_one_image_needs_neither_the_cache_nor_the_others(copied, mined, aquarium, tmp_path, monkeypatch, fieldmark):
    monkeypatch.setenv("FIELDMARK_CACHE", str(tmp_path / "empty"))
    path = mined().occurrences()["path"][0].as_py()
    image = shutil.copy(aquarium.folder / path, tmp_path / "new.jpg")
    rows = json.loads(fieldmark("match", copied, image, "--json", "--draw", tmp_path / "drawn.png"))
    assert {row["path"] for row in rows} == {"new.jpg"}
    assert {row["pattern_id"] for row in rows} >= set(mined().occurrences(image=path)["pattern_id"].to_pylist())

    drawn, box = Image.open(tmp_path / "drawn.png"), rows[0]
    zoom = drawn.width / Image.open(image).width
    assert drawn.getpixel((int(box["x"] * zoom) + 1, int((box["y"] + box["height"] / 2) * zoom))) == colour(0)


def test_match_writes_coco_and_pictures_and_passes_over_broken_files(odd, tmp_path, fieldmark):
    outputs = "--coco", tmp_path / "boxes.json", "--draw", tmp_path / "drawn"
    fieldmark("match", odd.catalog.location, odd.home / "table/labels.csv", "--top", 1, *outputs)
    coco = COCO(tmp_path / "boxes.json")
    assert len(coco.imgs) == 144
    assert len(list((tmp_path / "drawn").glob("*.jpg"))) == len({box["image_id"] for box in coco.anns.values()}) > 100
    with pytest.raises(InputError, match="No image could be read"):
        mining.match(odd.catalog, odd.home / "pictures/<b>broken.jpg")


class MakesFolder:
    def __init__(self, folder):
        self.folder = str(folder)

    def __reduce__(self):
        return os.mkdir, (self.folder,)


@pytest.mark.parametrize("carrier", ["detectors", "weights", "method", "backbone"])
def test_a_catalog_cannot_bring_code(carrier, copied, aquarium, tmp_path):
    (run,) = copied.glob("runs/*")
    pickled = run / ("detectors.safetensors" if carrier == "detectors" else "weights.pth")
    pickled.write_bytes(pickle.dumps(MakesFolder(tmp_path / "ran"), protocol=2))
    table = pq.read_table(run / "run.parquet")
    changes = {
        "detectors": {},
        "weights": {"settings": json.dumps({"backbone": {"weights": str(pickled)}})},
        "method": {"method": "os:mkdir"},
        "backbone": {"settings": json.dumps({"backbone": {"name": f"local-dir:{run}"}})},
    }
    pq.write_table(pa.Table.from_pylist([table.to_pylist()[0] | changes[carrier]], table.schema), run / "run.parquet")
    with pytest.raises(InputError):
        mining.match(copied, next(aquarium.folder.glob("*/*")))
    assert not (tmp_path / "ran").exists()


def test_a_region_finds_its_own_pattern_and_others_like_it(mined, aquarium, mark_on):
    catalog = mined()
    occurrence = catalog.occurrences(pattern=mark_on(catalog, "eyespot")["pattern_id"]).to_pylist()[0]
    box = [occurrence[name] for name in FIGURES[1:]]
    found = mining.similar(catalog, aquarium.folder / occurrence["path"], box=box, top=5)
    assert found.patterns["pattern_id"][0].as_py() == occurrence["pattern_id"]
    paths = found.occurrences["path"].to_pylist()
    assert len(set(paths) - {occurrence["path"]}) == 5
    assert all(path.startswith("eyespot/") for path in paths)
    with pytest.raises(InputError, match="covers no pixel"):
        mining.similar(catalog, aquarium.folder / occurrence["path"], box=[9000, 0, 10, 10])


def test_a_pattern_finds_its_twin_from_another_source(mined, odd, tmp_path, mark_on, fieldmark):
    merged = mining.merge([mined(), odd.catalog], tmp_path)
    found = json.loads(fieldmark("similar", tmp_path, mark_on(merged, "eyespot")["pattern_id"], "--json"))
    assert found["patterns"][0]["category"] == "=1+1"
    assert found["patterns"][0]["similarity"] > 0.8


def test_the_transformer_agrees_with_mining_and_feeds_a_classifier(two_methods, aquarium):
    images = two_methods.query("FROM images").to_pylist()
    paths = np.array([aquarium.folder / image["path"] for image in images])
    labels, fit = (
        np.array([image["categories"][0] for image in images]),
        np.array([i["split"] == "fit" for i in images]),
    )
    pipeline = clone(make_pipeline(mining.PatternScores(two_methods), StandardScaler(), LogisticRegression()))
    pipeline = pickle.loads(pickle.dumps(pipeline.fit(paths[fit], labels[fit])))
    assert pipeline.score(paths[~fit], labels[~fit]) > 0.9

    scores = dict(zip(pipeline[0].get_feature_names_out(), pipeline[0].transform(paths[:1])[0], strict=True))
    stored = [
        row for row in two_methods.occurrences(image=images[0]["path"]).to_pylist() if row["pattern_id"] in scores
    ]
    assert stored
    assert [scores[row["pattern_id"]] for row in stored] == pytest.approx([row["score"] for row in stored], abs=1e-4)
    with pytest.raises(InputError, match="list of paths"):
        pipeline.predict(np.zeros((2, 8, 8, 3)))
