"""Whole runs on drawn pictures of any shape, with one or several of a mark."""

from functools import partial

import numpy as np
import pytest

import mining
from benchmarks.planted import draw_scattered
from mining.geometry.boxes import iou

pytestmark = pytest.mark.long

ORDINARY, WIDE, TALL = (400, 336), (1020, 136), (136, 1020)


def corners(table):
    x, y, width, height = (table[name].to_numpy() for name in ("x", "y", "width", "height"))
    return np.column_stack([x, y, x + width, y + height])


@pytest.fixture(scope="module")
def scattered(tmp_path_factory):
    """Each image's planted boxes, and the pattern that was mined from them."""
    home = tmp_path_factory.mktemp("scattered")
    truth = draw_scattered(home / "images", [ORDINARY, WIDE, TALL, ORDINARY], images=30, most=3)
    catalog = mining.mine(home / "images", home / "catalog", category="marked")
    return home / "images", truth, catalog


def test_one_pattern_boxes_a_mark_in_panoramas_and_in_ordinary_pictures(scattered):
    _, truth, catalog = scattered
    [pattern] = catalog.patterns(top=1)["pattern_id"].to_pylist()
    overlaps = [
        iou(corners(catalog.occurrences(pattern, path))[:, None], np.array(truth[path])).max(initial=0)
        for path in truth
    ]
    for shape in range(3):
        assert np.median(overlaps[shape::4]) >= 0.6


def test_every_instance_is_found_and_statistics_count_images(scattered):
    images, truth, catalog = scattered
    [pattern] = catalog.patterns(top=1).to_pylist()
    found = {path: corners(catalog.instances(pattern["pattern_id"], path)) for path in truth}
    right = sum((iou(found[path][:, None], np.array(truth[path])) >= 0.5).any(axis=0).sum() for path in truth)
    assert right >= 0.9 * sum(map(len, truth.values()))
    assert right >= 0.9 * sum(map(len, found.values()))
    assert len(catalog.occurrences(pattern["pattern_id"])) <= len(truth)
    assert pattern["frequency"] <= 1
    match = partial(mining.match, catalog, images / "marked/0002.jpg", pattern=[pattern["pattern_id"]])
    assert corners(match(instances=True)) == pytest.approx(found["marked/0002.jpg"], abs=2)
    assert corners(match()) == pytest.approx(found["marked/0002.jpg"][:1], abs=2)


def test_tiles_are_stored_with_the_run_and_used_by_match(tiles, tiny, tmp_path):
    catalog = mining.mine(tiles, tmp_path, category="0000", config={"backbone": {"tiles": 2}}, **tiny)
    [pattern, *_] = catalog.patterns()["pattern_id"].to_pylist()
    mined = catalog.occurrences(pattern).sort_by("path")
    first = mined["path"][0].as_py()
    matched = mining.match(catalog, tiles / first, pattern=[pattern])
    assert corners(matched)[0] == pytest.approx(corners(mined)[0], abs=0.5)
    assert '"tiles":2' in catalog.runs[0].row["view_plan"]
