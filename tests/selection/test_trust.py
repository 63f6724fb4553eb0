"""The default miner on drawn fish, where all that tells the species apart is known."""

import numpy as np
import pytest

import mining
from benchmarks.planted import boxes_of, with_shuffled_labels
from mining.geometry.boxes import iou


def local_patterns(catalog, category=None):
    return [row for row in catalog.patterns(category).to_pylist() if row["kind"] != "style"]


def planted_under(catalog, pattern, truth):
    """What most of the pattern's boxes fit, if anything. A thin oval is under two cells wide, so its box is loose."""
    found = boxes_of(catalog, pattern["pattern_id"])
    names = [each.name for each in truth if each.path in found and iou(found[each.path], np.array(each.box)) >= 0.4]
    return next((name for name in names if names.count(name) >= 0.8 * len(found)), None)


def test_the_patterns_are_the_marks_and_nothing_around_them(mined, aquarium):
    found = [(row["category"], planted_under(mined(), row, aquarium.truth)) for row in local_patterns(mined())]
    assert found == [("checkered", "checks"), ("eyespot", "eyespot"), ("starred", "star"), ("starred", "watermark")]


def test_a_watermark_in_half_of_a_category_is_a_shortcut_and_the_star_is_not(mined):
    star, watermark = local_patterns(mined(), "starred")
    assert not star["likely_shortcut"]
    assert (watermark["role"], watermark["kind"], watermark["likely_shortcut"]) == ("mark", "overlay", True)
    assert watermark["frequency_low"] < 0.5 < watermark["frequency_high"]
    assert watermark["other_rate"] == 0


def test_thumbnails_keep_their_patterns_without_a_locality(tiles, tiny, tmp_path):
    patterns = mining.mine(tiles, tmp_path, config={"audit": {"overlays": False, "styles": False}}, **tiny).patterns()
    assert len(set(patterns["category"].to_pylist())) == 4
    assert patterns["locality"].null_count == len(patterns)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.long
def test_shuffled_labels_confirm_nothing(aquarium, tmp_path, seed):
    table = with_shuffled_labels(aquarium.folder, tmp_path / "shuffled.csv", categories=3, seed=seed)
    # With the locality check there might be no candidate left for the statistics to refuse.
    lenient = {
        "selection": {"least_locality": -1e9, "least_rigid_locality": -1e9, "locality_checks": 4, "most_crops": 1}
    }
    catalog = mining.mine(table, tmp_path / "catalog", config=lenient | {"audit": {"overlays": False}})
    assert len(catalog.patterns(unconfirmed=True)) >= 3
    assert len(catalog.patterns()) == 0
