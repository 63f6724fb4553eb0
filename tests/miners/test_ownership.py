"""Ownership among made-up tokens: chairs that mostly stand at a table, and tables that also stand alone."""

from types import SimpleNamespace

import numpy as np
import pytest

from mining.features.maps import FeatureSet
from mining.miners.base import Task
from mining.miners.ownership import ownership_maps

CHAIR, TABLE = np.s_[:2, :2], np.s_[4:, 2:]
CHANNELS = 32


class Drawn(SimpleNamespace):
    def __len__(self):
        return len(self.categories)


def drawn(labels, looks, random):
    grids = random.normal(size=(len(labels), 8, 8, CHANNELS)).astype(np.float32)
    for grid, names in zip(grids, labels, strict=True):
        grid[CHAIR] += ("chair" in names) * looks[0]
        grid[TABLE] += ("table" in names) * looks[1]
    return Drawn(categories=labels, features=FeatureSet.of(grids, grids.mean(axis=(1, 2))))


@pytest.mark.parametrize("seed", range(3))
def test_a_large_companion_is_not_the_categorys_own(seed):
    random = np.random.default_rng(seed)
    looks = 8 * np.linalg.qr(random.normal(size=(CHANNELS, 2)))[0].T
    own = drawn([("chair", "table")] * 32 + [("chair",)] * 8, looks, random)
    reference = drawn([("table",), ("dog",), ("cat",), ("bus",)] * 20, looks, random)
    mean = np.concatenate([own.features.tokens(), reference.features.tokens()]).mean(axis=0)
    maps = np.stack(ownership_maps(Task("chair", own, reference, 0.1, {}, 0), mean))[:32].mean(axis=0)
    assert maps[CHAIR].min() > 0.7
    assert maps[TABLE].max() < 0.3
