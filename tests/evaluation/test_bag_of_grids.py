import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import sparse, stats

import mining
from mining.evaluation import bag_of_grids
from mining.evaluation.bag_of_grids import Fold, compare_bags, paired_tests
from mining.evaluation.intersection import intersection_kernel
from mining.execution.engine import Runner


@given(arrays(np.int32, (5, 7), elements=st.integers(0, 4)))
def test_the_kernel_is_the_sum_of_minima(counts):
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    expected = np.minimum(shares[:, None], shares[None]).sum(axis=-1)
    assert intersection_kernel(sparse.csr_array(counts)) == pytest.approx(expected, abs=1e-6)


def test_the_tests_agree_with_scipy():
    words, with_grids = np.random.default_rng(0).uniform(0.5, 0.7, (2, 10)) + np.array([[0], [0.05]])
    found, plain = paired_tests(words, with_grids), stats.ttest_rel(with_grids, words)
    assert found["p_value"] == pytest.approx(plain.pvalue)
    assert found["corrected_p_value"] == pytest.approx(2 * stats.t.sf(plain.statistic / np.sqrt(1 + 10 / 9), 9))


def test_equal_accuracies_are_no_evidence():
    assert paired_tests(np.ones(10), np.ones(10))["corrected_p_value"] == 1


def shuffled_words(arranged):
    """Every grid holds the same words. If `arranged`, each class keeps a first row in an order of its own."""
    random, labels = np.random.default_rng(0), np.repeat(["a", "b", "c"], 20)
    words = random.permuted(np.tile(np.arange(36) % 6, (60, 1)), axis=1).reshape(60, 6, 6)
    if arranged:
        rows = np.repeat([[6, 7, 8, 9, 10, 11], [6, 8, 10, 7, 9, 11], [7, 11, 8, 6, 9, 10]], 20, axis=0)
        words = np.concatenate([rows[:, None], words], axis=1)
    return [Fold(words, np.arange(60) % 10 != fold) for fold in range(10)], labels


def test_grids_see_an_arrangement_that_words_cannot():
    found = compare_bags(*shuffled_words(arranged=True), 30, Runner())
    assert found["n_ary"]["words"] == pytest.approx(1 / 3)
    assert found["n_ary"]["words_and_grids"] == 1
    assert found["n_ary"]["corrected_p_value"] < 0.001
    assert [figures["words_and_grids"] for figures in found["binary"].values()] == [1, 1, 1]


def test_noise_is_not_learnt_from_the_test_images():
    assert compare_bags(*shuffled_words(arranged=False), 300, Runner())["n_ary"]["words_and_grids"] < 0.5


def test_evaluate_runs_the_experiment_on_a_sift_catalog(aquarium, tmp_path, monkeypatch):
    monkeypatch.setattr(bag_of_grids, "MOST_IMAGES_A_CLASS", 20)
    config = {"methods": {"grima": {"words": 20, "budget": 50}}, "audit": {"overlays": False, "styles": False}}
    catalog = mining.mine(aquarium.folder, tmp_path, method="grima", backbone="sift", image_size=64, config=config)
    found = json.loads(json.dumps(mining.evaluate(catalog, section="bag-of-grids")))[0]["bag_of_grids"]
    assert (found["classes"], found["images"], found["words"]) == (3, 60, 20)
    assert list(found["binary"]) == sorted(aquarium.species)
    assert found["patterns"] >= 50
