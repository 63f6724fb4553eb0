"""What every registered miner must do. tests/ray/test_jobs.py adds that each agrees across engines."""

import numpy as np
import pytest
from upath import UPath

import mining
from benchmarks.planted import boxes_of
from benchmarks.sameness import differences
from mining.catalog.models import load_embedder, load_model, save_model
from mining.collection import ImageFile
from mining.execution.engine import LocalEngine
from mining.geometry.boxes import centres
from mining.miners import LABEL_FREE, REGISTRY
from mining.targets import WHOLE_COLLECTION

pytestmark = [pytest.mark.long, pytest.mark.parametrize("method", REGISTRY)]


def share_on(catalog, pattern_id, truth):
    """Of the held-out images that have the planted thing: those in which the pattern's centre lies on it."""
    found = boxes_of(catalog, pattern_id)
    held_out = set(catalog.query("SELECT path FROM images WHERE counted")["path"].to_pylist())
    points = [(centres(found.get(each.path, np.full(4, -1))), each.box) for each in truth if each.path in held_out]
    return np.mean([(box[:2] <= point).all() and (point <= box[2:]).all() for point, box in points])


def test_it_finds_what_was_planted(method, mined, aquarium):
    catalog = mined(method)
    wanted = {name: species.marks[0] for name, species in aquarium.species.items()}
    for category, name in ({None: "fish"} if method in LABEL_FREE else wanted).items():
        truth = [each for each in aquarium.truth if each.name == name]
        best = catalog.patterns(category, top=3)["pattern_id"].to_pylist()
        assert max((share_on(catalog, pattern, truth) for pattern in best), default=0) >= 0.75, name


def test_it_repeats_exactly_whatever_the_scheduling(method, mined, aquarium, tmp_path):
    again = mining.mine(aquarium.folder, tmp_path, method=method, engine=LocalEngine(workers=3))
    assert differences(again, mined(method)) == []
    everything = "FROM occurrences ORDER BY ALL"
    assert again.query(everything) == mined(method).query(everything)


def test_its_stored_detectors_give_the_mined_occurrences(method, mined, aquarium, tmp_path):
    catalog = mined(method)
    [run] = catalog.runs
    model, path = load_model(run), "eyespot/0000.jpg"
    found = model.detect(load_embedder(run).features([ImageFile(str(aquarium.folder), path)]).batches[0])
    ids = run.table("patterns.parquet")["pattern_id"].to_pylist()
    loaded = {
        ids[i]: found.scores[0, i]
        for i in model.patterns_of([WHOLE_COLLECTION, "eyespot"])
        if found.scores[0, i] >= model.thresholds[i]
    }
    stored = catalog.query(
        """SELECT pattern_id, score FROM occurrences JOIN images USING (image_id) JOIN patterns USING (pattern_id)
        WHERE path = ? AND coalesce(category, 'eyespot') = 'eyespot' AND kind NOT IN ('overlay', 'style')""",
        [path],
    ).to_pylist()
    assert stored
    assert loaded == pytest.approx({row["pattern_id"]: row["score"] for row in stored}, abs=1e-3)

    save_model(model, UPath(tmp_path))
    assert all(file.read_bytes() == (run.folder / file.name).read_bytes() for file in tmp_path.iterdir())
