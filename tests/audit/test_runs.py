"""From a collection with shortcuts to a clean list."""

import numpy as np
import pytest
from PIL import ImageOps

import mining

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def audited(drawing, tiny, tmp_path_factory):
    """Ten files each of "a" and "b" have one logo, and half of "c" is grey."""
    home, random, marked = tmp_path_factory.mktemp("audited"), np.random.default_rng(0), set()
    for category, number in np.ndindex(3, 40):
        photo, path = drawing.photo(random), f"{'abc'[category]}/{number:02}.jpg"
        if category < 2 and number < 10:
            drawing.logo.put_on(photo, random)
            marked.add(path)
        (home / "images" / path).parent.mkdir(parents=True, exist_ok=True)
        (ImageOps.grayscale(photo) if category == 2 and number < 20 else photo).save(home / "images" / path)
    (home / "images/a/broken.jpg").write_bytes(b"\xff\xd8\xff")
    return home / "images", mining.mine(home / "images", home / "catalog", **tiny), marked


def of_kind(catalog, kind):
    return [pattern for pattern in catalog.patterns().to_pylist() if pattern["kind"] == kind]


def test_a_shared_mark_is_one_pattern_in_each_of_its_classes_with_its_files_in_all(audited):
    _, catalog, marked = audited
    overlays = of_kind(catalog, "overlay")
    assert [(each["category"], each["role"], each["details"]) for each in overlays] == [
        (category, "mark", '{"overlay": 0}') for category in "ab"
    ]
    for pattern in overlays:
        assert set(catalog.occurrences(pattern["pattern_id"])["path"].to_pylist()) == marked


def test_a_style_is_confirmed_on_held_out_images(audited):
    _, catalog, _ = audited
    [style] = of_kind(catalog, "style")
    assert (style["category"], style["role"], style["likely_shortcut"]) == ("c", "style", True)
    assert set(catalog.occurrences(style["pattern_id"])["path"].to_pylist()) == {f"c/{n:02}.jpg" for n in range(20)}


def test_match_and_scores_repeat_the_catalog(audited):
    images, catalog, _ = audited
    columns, paths = ["path", "score", "x", "y", "width", "height"], ["a/00.jpg", "c/00.jpg", "c/39.jpg"]
    scorer = mining.PatternScores(catalog).fit()
    scores = dict(zip(scorer.get_feature_names_out(), scorer.transform([images / p for p in paths]).T, strict=True))
    for pattern in of_kind(catalog, "overlay")[0], of_kind(catalog, "style")[0]:
        stored = catalog.occurrences(pattern["pattern_id"]).sort_by("path").select(columns)
        assert mining.match(catalog, images, pattern=[pattern["pattern_id"]]).select(columns).equals(stored)
        reached = scores[pattern["pattern_id"]] >= pattern["threshold"]
        assert reached.tolist() == [path in stored["path"].to_pylist() for path in paths]


def test_mining_the_keep_list_finds_no_mark(audited, tiny, tmp_path):
    _, catalog, marked = audited
    again = mining.mine(mining.export(catalog, "keep", tmp_path / "keep.csv"), tmp_path / "again", **tiny)
    assert len(again.query("FROM images")) == 120 - len(marked)
    assert not len(again.query("FROM patterns WHERE role = 'mark' AND (confirmed OR kind = 'overlay')"))
