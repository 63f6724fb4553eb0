import json
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mining.features.maps import FeatureSet
from mining.grids import Limits, Matcher, cut_holes, mine_grids
from mining.miners import create_miner
from mining.miners.base import Task, pattern_count, take
from mining.miners.grima.detectors import as_detectors, as_patterns, best_occurrences, response_maps
from mining.miners.grima.words import WordMaps, fit_vocabulary, nearest_words

WORDS = 12
VOCABULARY = {"mean": np.zeros(WORDS, np.float32), "words": np.eye(WORDS, dtype=np.float32)}
MARK = np.array([[8, 9], [10, 11]])


class Drawn:
    """A sample whose features spell out the given words."""

    def __init__(self, words):
        self.words = words
        self.features = FeatureSet.of(np.eye(WORDS, dtype=np.float16)[words], np.zeros((len(words), WORDS), np.float16))


def planted(seed, marked):
    """Noise in all words, with the mark turned and placed at random in the first `marked` grids."""
    random = np.random.default_rng(seed)
    words, corners = random.integers(0, WORDS, (20, 8, 10)), random.integers(0, 7, (marked, 2))
    for grid, (top, left) in zip(words, corners, strict=False):
        grid[top : top + 2, left : left + 2] = np.rot90(MARK, random.integers(4))
    return SimpleNamespace(sample=Drawn(words), corners=corners)


def fitted(own, reference, **options):
    miner = create_miner("grima", options)
    tasks = [Task("a", own, reference, 0.5, VOCABULARY, 0, fold) for fold in range(miner.folds)]
    return miner, miner.combine(tasks[0], [miner.fit(task) for task in tasks])


def test_a_planted_grid_comes_first_and_is_boxed_in_new_images():
    miner, detectors = fitted(planted(0, 20).sample, planted(1, 0).sample, budget=100)
    details = miner.describe(take(detectors, 0)).details
    assert details == {
        "code": "8 0R9 0D10 1D11",
        "cells": [[0, 0, 8], [0, 1, 9], [1, 0, 10], [1, 1, 11]],
        "edges": [[0, 1], [0, 2], [1, 3], [2, 3]],
        "folds": 5,
        "folds_cut_short": 0,
        "support": 20,
    }
    assert json.loads(json.dumps(details)) == details
    new = planted(2, 10)
    found = miner.detect(VOCABULARY, take(detectors, [0]), new.sample.features.batches[0])
    assert found.scores[:, 0].tolist() == [1] * 10 + [0] * 10
    corners = new.corners[:, ::-1]
    assert found.boxes[:10, 0] * [10, 8, 10, 8] == pytest.approx(np.hstack([corners, corners + 2]))


def test_likeness_survives_a_zoom_and_falls_with_each_missing_word():
    miner, detectors = fitted(planted(0, 20).sample, planted(1, 0).sample, budget=100)
    zoomed = np.zeros((4, 4), int)
    zoomed[::3, ::3] = MARK
    crops = Drawn(np.stack([zoomed, zoomed % 11, zoomed % 8])).features.batches[0]
    assert not miner.detect(VOCABULARY, take(detectors, [0]), crops).scores.any()
    assert miner.likeness(VOCABULARY, take(detectors, [0]), crops)[:, 0].tolist() == [1, 0.75, 0]


def test_candidates_are_capped_stable_and_not_inside_each_other():
    _, detectors = fitted(planted(0, 12).sample, planted(1, 0).sample, budget=300, candidates=15)
    patterns = as_patterns(detectors)
    assert len(patterns) == 15
    assert (detectors["folds"] >= 3).all()
    assert ((Matcher(patterns).count([pattern.grid.labels for pattern in patterns]) > 0) == np.eye(15)).all()


def test_a_unit_never_sees_its_own_fold():
    words = np.random.default_rng(0).integers(0, 8, (10, 6, 6))
    words[[1, 6], :2, :2] = MARK
    miner = create_miner("grima")
    results = [miner.fit(Task("a", Drawn(words), None, 0.5, VOCABULARY, 0, fold)) for fold in range(miner.folds)]
    assert ["8 0R9" in {p.code for p in as_patterns(result)} for result in results] == [True, False, True, True, True]


@pytest.mark.parametrize("side", [1, 12])
def test_blank_images_give_no_candidates(side):
    blank = Drawn(np.zeros((4, side, side), int))
    assert pattern_count(fitted(blank, blank)[1]) == 0


@given(st.integers(0, 1000))
def test_scores_and_maps_match_sliding_each_turn_over_the_grid(seed):
    random = np.random.default_rng(seed)
    maps = WordMaps(random.choice(3, (2, 4, 5), p=[0.7, 0.2, 0.1]), random.uniform(0.1, 1, (2, 4, 5)).astype("f"))
    mined = mine_grids(maps.words[:1], 1, induced=True, limits=Limits(nodes=5)).patterns
    patterns = mined.take(random.permutation(len(mined))[:6])
    expected = np.zeros((2, len(patterns), 4, 5))
    for image, index, turn, top, left in np.ndindex(2, len(patterns), 4, 4, 5):
        labels = np.rot90(patterns[index].grid.labels, turn)
        window = np.s_[top : top + labels.shape[0], left : left + labels.shape[1]]
        seen = cut_holes(maps.words[image])[window]
        if seen.shape == labels.shape and (seen == labels)[labels >= 0].all():
            score = maps.likeness[image][window][labels >= 0].mean()
            expected[image, index][window] = np.maximum(expected[image, index][window], score * (labels >= 0))
    detectors = as_detectors(patterns, 6)
    assert response_maps(detectors, maps) == pytest.approx(expected, abs=1e-6)
    assert best_occurrences(detectors, maps).scores == pytest.approx(expected.max(axis=(2, 3)), abs=1e-6)


def test_a_word_is_the_nearest_centre_of_its_own_vocabulary():
    maps = np.random.default_rng(0).normal(3, 1, (6, 5, 5, 16)).astype(np.float16)
    for seed in 0, 1, 0:
        vocabulary = fit_vocabulary(maps.reshape(-1, 16), 7, seed)
        centred = maps - vocabulary["mean"]
        cosines = centred / np.linalg.norm(centred, axis=-1, keepdims=True) @ vocabulary["words"].T
        found = nearest_words(maps, vocabulary)
        assert (found.words == cosines.argmax(axis=-1)).all()
        assert found.likeness == pytest.approx(cosines.max(axis=-1), abs=1e-5)
