"""Selection on a made-up backbone, for which it is known what each channel can see."""

from types import SimpleNamespace

import numpy as np
import pytest

from mining.collection import ImageFile
from mining.features.embedder import ImageFacts
from mining.features.maps import FeatureSet
from mining.features.views import WHOLE_IMAGE, ViewPlan
from mining.miners.base import Miner, Sample, Task
from mining.selection import select
from mining.settings import Options, SelectionSettings

# Each positive has a mark. Three channels peak at the mark, far from it and beside it, but only while it is in view.
MARK, FAR, BESIDE = range(3)
PLACES = {MARK: (3, 3), FAR: (12, 12), BESIDE: (3, 5)}


class Backbone:
    backbone = SimpleNamespace(plan=ViewPlan(image_size=224, cell=14))

    def __init__(self, side=400):
        self.side = side

    def facts(self, files):
        return [ImageFacts("ok", self.side, self.side) for _ in files]

    def features(self, files, views=None):
        grids = [self.grid(file, view) for file, view in zip(files, views or [WHOLE_IMAGE] * len(files), strict=True)]
        return FeatureSet.of(grids, [grid[0, 0] for grid in grids])

    def grid(self, file, view):
        cells = np.random.default_rng(int(file.content_hash)).normal(0, 0.01, (16, 16, 3)).astype(np.float32)
        left, top, right, bottom = np.round(16 * np.array(view[:4])).astype(int)
        if file.path == "positive" and top <= PLACES[MARK][0] < bottom and left <= PLACES[MARK][1] < right:
            for channel, place in PLACES.items():
                cells[(*place, channel)] = 1
            cells[(*PLACES[BESIDE], FAR)] = cells[0, 0, 0] * -1e3 if cells[0, 0, 0] > 0 else 0  # no two look alike
        return cells[top:bottom, left:right]


class Channels(Miner):
    def fit(self, task):
        return {"channel": np.arange(3)}

    def respond(self, shared, detectors, features):
        return features.maps.transpose(0, 3, 1, 2)[:, detectors["channel"]].clip(min=-0.05)


def localities(backbone, **settings):
    own, reference = (
        Sample([ImageFile("", path, str(number)) for number in numbers], [()] * len(numbers), backbone)
        for path, numbers in (("positive", range(20)), ("negative", range(20, 60)))
    )
    miner, task = Channels(Options()), Task("positive", own, reference, 0.1, {}, 0)
    chosen = select(miner, task, miner.fit(task), SelectionSettings(**settings))
    return {
        channel: found["locality"] for channel, found in zip(chosen.detectors["channel"], chosen.findings, strict=True)
    }


@pytest.fixture(autouse=True)
def no_pixels(monkeypatch):
    monkeypatch.setattr("mining.selection.roles.is_identical", lambda *_: False)


def test_only_the_pattern_whose_box_holds_its_evidence_is_kept():
    assert localities(Backbone()) == {MARK: pytest.approx(1, abs=0.05)}


def test_a_neighbour_would_pass_if_the_mark_were_left_in_its_crop():
    assert localities(Backbone(), left_out_scale=0).keys() == {MARK, BESIDE}


def test_thumbnails_are_not_checked():
    assert localities(Backbone(side=32)) == dict.fromkeys(PLACES)
