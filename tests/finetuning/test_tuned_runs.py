"""`mine --finetune`, and all that is later done with its catalog."""

import shutil
from collections import defaultdict
from itertools import permutations

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics.pairwise import cosine_similarity

import mining
from mining.catalog import schema
from mining.catalog.models import load_embedder, load_model
from mining.collection import ImageFile
from mining.features.backbone import Backbone
from mining.features.embedder import Embedder

pytestmark = pytest.mark.long

RECIPE = {"epochs": 4, "learning_rate": 1e-3}


@pytest.fixture(scope="module")
def tuned(tiles, small_job, tmp_path_factory):
    return mining.mine(tiles, tmp_path_factory.mktemp("tuned"), config=small_job(**RECIPE))


def frozen_embedder(run):
    return Embedder(Backbone.resolve(run.settings.backbone), load_embedder(run).cache)


def test_held_out_images_have_no_say_in_the_weights(tuned, tiles, small_job, tmp_path, monkeypatch):
    source = shutil.copytree(tiles, tmp_path / "tiles")
    for path in tuned.query("SELECT path FROM images WHERE split = 'held_out'")["path"].to_pylist():
        Image.open(source / path).rotate(180).save(source / path)
    monkeypatch.setenv("FIELDMARK_CACHE", str(tmp_path / "cache"))
    again = mining.mine(source, tmp_path / "out", config=small_job(**RECIPE))
    assert again.runs[0].row["weights_digest"] == tuned.runs[0].row["weights_digest"]


def test_tuned_and_frozen_features_are_cached_apart(tuned, tiles):
    [run], files = tuned.runs, [ImageFile(str(tiles), "0001/0000.jpg")]
    ours, frozen = (embedder.features(files).tokens() for embedder in (load_embedder(run), frozen_embedder(run)))
    assert np.abs(ours - frozen).max() > 0.1


def test_a_merged_catalog_matches_with_nothing_but_its_own_files(tuned, tiles, tmp_path, monkeypatch):
    merged = mining.merge([shutil.copytree(tuned.location, tmp_path / "copy")], tmp_path / "merged")
    shutil.rmtree(tmp_path / "copy")
    monkeypatch.setenv("FIELDMARK_CACHE", str(tmp_path / "cache"))
    path = tuned.occurrences()["path"][0].as_py()
    mined, matched = (
        {row["pattern_id"]: row["score"] for row in table.to_pylist()}
        for table in (tuned.occurrences(image=path), mining.match(merged, tiles / path))
    )
    assert {pattern: matched.get(pattern) for pattern in mined} == pytest.approx(mined, abs=0.02)


def test_a_catalog_whose_weights_were_swapped_is_refused(tuned, tiles, tmp_path):
    [run] = mining.Catalog.open(shutil.copytree(tuned.location, tmp_path / "copy")).runs
    weights = run.folder / schema.WEIGHTS_FILE
    weights.write_bytes(weights.read_bytes()[:-1] + b"\x01")
    with pytest.raises(mining.InputError, match="are not those that the run"):
        mining.match(tmp_path / "copy", tiles / "0001/0000.jpg")


def test_the_stored_softmax_classifies_held_out_images(tuned):
    [found] = mining.evaluate(tuned, section="joint-softmax")
    assert found["joint_softmax"]["accuracy"] > 0.8
    assert 3 <= found["joint_softmax"]["patterns_a_category"] <= 15
    assert tuned.runs[0].table(schema.EPOCHS_FILE)["epoch"].to_pylist() == [0, 1, 2, 3, 4]


def test_the_frequency_rate_is_a_count_of_pairs_in_the_frozen_space(tuned, tiles):
    def cells(path):
        return embedder.features([ImageFile(str(tiles), path)]).grids[0].astype(np.float32)

    embedder = frozen_embedder(tuned.runs[0])
    instances = tuned.query(
        """SELECT path, category, (x + o.width / 2) / i.width AS x, (y + o.height / 2) / i.height AS y
        FROM occurrences o JOIN patterns USING (pattern_id) JOIN images i USING (image_id)
        WHERE split = 'fit' AND rank <= 5 AND category = categories[1]"""
    ).to_pylist()
    grids = [cells(row["path"]) for row in instances]
    features = [
        grid[int(len(grid) * row["y"]), int(grid.shape[1] * row["x"])]
        for grid, row in zip(grids, instances, strict=True)
    ]
    cosines = {True: [], False: []}
    for image in tuned.query("SELECT path, categories FROM images WHERE counted").to_pylist():
        best = cosine_similarity(features, np.concatenate(cells(image["path"]))).max(axis=1)
        for row, cosine in zip(instances, best, strict=True):
            cosines[row["category"] in image["categories"]].append(cosine)

    found = mining.evaluate(tuned, section="frequency-rate")[0]["frequency_rate"]
    assert found["instances"] == len(instances)
    for same, name in (True, "same_category"), (False, "other_categories"):
        expected = {at: np.mean(np.array(cosines[same]) >= float(at)) for at in ("0.866", "0.892", "0.940")}
        assert found["patterns"][name] == pytest.approx(expected | {"mean_cosine": np.mean(cosines[same])}, abs=2e-3)
    assert found["patterns"]["same_category"]["0.866"] > found["patterns"]["other_categories"]["0.866"]


def test_the_frequency_rate_of_pattern_scores_is_a_count_of_pairs_of_images(tuned, tiles):
    [run] = tuned.runs
    images = tuned.query("SELECT path, categories, split FROM images WHERE counted OR split = 'fit'").to_pylist()
    features = load_embedder(run).features([ImageFile(str(tiles), image["path"]) for image in images])
    cosines = cosine_similarity(features.collect(load_model(run).detect)[0])
    pairs = defaultdict(list)
    for (i, first), (j, second) in permutations(enumerate(images), 2):
        if first["split"] == "fit":
            kind = "same_category" if first["categories"] == second["categories"] else "other_categories"
            pairs[second["split"], kind].append(cosines[i, j])

    found = mining.evaluate(tuned, section="frequency-rate")[0]["frequency_rate"]["pattern_scores"]
    assert len(pairs) == 4
    for (side, kind), expected in pairs.items():
        assert found[side][kind]["0.866"] == pytest.approx(np.mean(np.array(expected) >= 0.866), abs=2e-3)
        assert found[side][kind]["mean_cosine"] == pytest.approx(np.mean(expected), abs=1e-4)


def test_each_of_upms_crop_streams_is_tuned(aquarium, small_job, tmp_path):
    class Notes(mining.progress.Progress):
        def note(self, text):
            notes.append(text)

    notes, config = [], small_job(epochs=1, views=1, validation_share=0) | {"methods": {"upm": {"parts": 2}}}
    for name in "checkered", "eyespot":
        shutil.copytree(aquarium.folder / name, tmp_path / "fish" / name, ignore=shutil.ignore_patterns("00[234]*"))
    catalog = mining.mine(
        tmp_path / "fish", tmp_path / "out", method="upm", layer="layer3", image_size=96, config=config
    )
    found = mining.evaluate(catalog, section="streams", progress=Notes())[0]["streams"]
    assert sum("epoch 1 of" in note for note in notes) == 3
    assert found["image_object_parts"]["accuracy"] > 0.8
    assert not (tmp_path / "out" / schema.STAGING_FOLDER).exists()


def test_one_category_alone_is_refused(tiles, small_job, tmp_path):
    with pytest.raises(mining.InputError, match="tell categories apart"):
        mining.mine(tiles / "0001", tmp_path / "out", method="upm", config=small_job())
