"""Roles, overlays and repeats, on made-up features in which it is known what lies where."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from mining.collection import ImageFile
from mining.features.embedder import ImageFacts
from mining.features.maps import FeatureSet
from mining.features.views import ViewPlan
from mining.miners.base import Miner, Sample, Task
from mining.miners.places import with_few_backgrounds
from mining.miners.subject import backdrop, prominence_maps
from mining.selection import select
from mining.settings import Options, SelectionSettings

PLAN, IMAGES, CHANNELS = ViewPlan(image_size=16, cell=1), 20, 8


class Channels(Miner):
    def fit(self, task):
        return {"channel": np.arange(CHANNELS)}

    def respond(self, shared, detectors, features):
        return features.maps.transpose(0, 3, 1, 2)[:, detectors["channel"]]


def sample(grids, files=None, extract=None):
    """Of thumbnails, which have no locality check."""
    files = files or [ImageFile("", str(number)) for number in range(len(grids))]
    embedder = SimpleNamespace(
        backbone=SimpleNamespace(plan=PLAN, extractor=lambda: extract),
        facts=lambda some: [ImageFacts("ok", 16, 16)] * len(some),
        features=lambda some: FeatureSet.of(chosen := grids[list(map(files.index, some))], chosen[:, 0, 0]),
    )
    return Sample(files, [()] * len(files), embedder)


def blank():
    return np.zeros((IMAGES, 16, 16, CHANNELS), np.float32)


def roles(own, reference, settings=None, **known):
    """Of the chosen channels, in order."""
    miner, task = Channels(Options()), replace(Task("own", own, reference, 0.1, {}, 0), **known)
    chosen = select(miner, task, miner.fit(task), SelectionSettings(**settings or {}))
    assert all(each["likely_shortcut"] == (each["role"] != "subject") for each in chosen.findings)
    assert all(each["likely_shortcut"] == bool(each["shortcut_reason"]) for each in chosen.findings)
    return list(zip(chosen.detectors["channel"].tolist(), (each["role"] for each in chosen.findings), strict=True))


@pytest.fixture(autouse=True)
def no_identical_pixels(monkeypatch):
    monkeypatch.setattr("mining.selection.roles.is_identical", lambda *_: False)


@pytest.mark.parametrize("seed", range(3))
def test_a_thing_before_a_background_is_prominent_wherever_it_stands(seed):
    random = np.random.default_rng(seed)
    thing, ground = random.normal(size=(2, 64))
    is_thing = np.zeros((IMAGES, 12, 16), bool)
    for mask, (top, left) in zip(is_thing, [(0, 0), *random.integers([2, 4], [6, 8], (IMAGES - 1, 2))], strict=True):
        mask[top : top + 5, left : left + 5] = True
    grids = (np.where(is_thing[..., None], thing, ground) + random.normal(0, 0.3, (*is_thing.shape, 64))).astype("f")
    features, mean = FeatureSet.of(grids, grids.mean(axis=(1, 2))), np.zeros(64, "f")
    assert backdrop(features, mean) > SelectionSettings().least_backdrop
    assert np.array_equal(np.stack(prominence_maps(features, mean)) > 0.5, is_thing)


def test_a_place_of_sky_and_land_has_no_backdrop():
    random = np.random.default_rng(0)
    layers = random.normal(size=(IMAGES, 2, 1, 64)).repeat(6, axis=1)
    grids = (layers + random.normal(0, 0.3, (IMAGES, 12, 16, 64))).astype("f")
    assert backdrop(FeatureSet.of(grids, grids[:, 0, 0]), np.zeros(64, "f")) < SelectionSettings().least_backdrop


def test_backgrounds_get_a_quarter_of_the_candidates():
    assert with_few_backgrounds(range(20), [True] * 10 + [False] * 10, 8) == [0, 1, *range(10, 16)]


def test_a_weak_subject_ranks_before_strong_backgrounds_and_keeps_its_place():
    own, prominence = blank(), np.full((16, 16), -1.0)
    for channel in range(4):
        own[:, 3, 3 + 3 * channel, channel] = 1
    own[:12, 9, 8, 4] = prominence[9, 8] = 1
    sides, settings = (sample(own), sample(blank())), {"most_patterns": 2, "most_backgrounds": 2}
    found = roles(*sides, settings, prominence=[prominence] * IMAGES)
    assert found == [(4, "subject"), (0, "background"), (1, "background")]
    assert roles(*sides, settings) == [(0, "subject"), (1, "subject")]


def test_two_patterns_that_prefer_different_instances_of_one_thing_are_repeats():
    own = blank()
    own[:, 4, 4, :2], own[:, 11, 11, :2], own[:, 4, 11, 2] = (1, 0.9), (0.9, 1), 1
    assert [channel for channel, _ in roles(sample(own), sample(blank()))] in ([2, 0], [2, 1])


LOGO, WITH_LOGO, WITHOUT_LOGO, PART = range(4)


def extract(pixels):
    """A logo is red and a part is green. Two cells of blank wall know whether there is a logo."""
    maps = np.zeros((*pixels.shape[:3], CHANNELS), np.float32)
    maps[..., LOGO], maps[..., PART] = pixels[..., 0] > 128, pixels[..., 1] > 128
    has_logo = maps[..., LOGO].any(axis=(1, 2))
    maps[:, 11, 4, WITH_LOGO], maps[:, 11, 11, WITHOUT_LOGO] = has_logo, ~has_logo
    return maps, maps[:, 0, 0]


def drawn(folder, logos, has_part):
    """A sample, and its overlays."""
    pixels = np.zeros((IMAGES, 16, 16, 3), np.uint8)
    pixels[:logos, 3:5, 3:5, 0], pixels[:, 7, 9, 1] = 255, 255 * has_part
    folder.mkdir()
    files = [ImageFile(str(folder), f"{number}.png") for number in range(IMAGES)]
    for file, picture in zip(files, pixels, strict=True):
        Image.fromarray(picture).save(folder / file.path)
    box = np.array([[3, 3, 5, 5]]) / 16
    return sample(extract(pixels)[0], files, extract), [box[: int(image < logos)] for image in range(IMAGES)]


@pytest.mark.parametrize(
    ("own_logos", "other_logos", "misled"),
    [(0, 20, {WITHOUT_LOGO}), (0, 15, {WITHOUT_LOGO}), (20, 0, {LOGO, WITH_LOGO}), (6, 0, {LOGO, WITH_LOGO})],
)
def test_neither_an_overlay_nor_the_lack_of_one_is_a_mined_pattern(own_logos, other_logos, misled, tmp_path):
    own, overlays = drawn(tmp_path / "own", own_logos, has_part=True)
    reference, others = drawn(tmp_path / "reference", other_logos, has_part=False)
    assert dict(roles(own, reference)).keys() == {PART, *misled}
    assert roles(own, reference, overlays=overlays, reference_overlays=others) == [(PART, "subject")]
