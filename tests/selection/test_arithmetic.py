"""Thresholds, boxes and statistics against brute force and SciPy."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from torchvision.ops import box_iou

from mining.geometry.boxes import area, iou
from mining.geometry.regions import peak_boxes
from mining.geometry.repeats import is_repeat
from mining.selection.evidence import peak_focus
from mining.validation import statistics
from mining.validation.figures import Counts, pattern_figures
from mining.validation.thresholds import best_thresholds

seeds = st.integers(0, 10**6)
counts = st.integers(1, 60).flatmap(lambda images: st.tuples(st.integers(0, images), st.just(images)))


@given(seeds, st.floats(0.01, 0.1))
def test_a_threshold_has_the_best_f1_of_all(seed, share):
    random = np.random.default_rng(seed)
    own, other = random.normal(1, 1, (20, 4)).round(1), random.normal(0, 1, (50, 4)).round(1)

    def f1(pattern, threshold):
        frequency, rate = (own[:, pattern] >= threshold).mean(), (other[:, pattern] >= threshold).mean()
        hits, false, missed = frequency * share, rate * (1 - share), (1 - frequency) * share
        return 2 * hits / (2 * hits + false + missed) if frequency >= 2 * rate else 0

    wanted = np.repeat(np.arange(70)[:, None] < 20, 4, axis=1)
    for pattern, threshold in enumerate(best_thresholds(np.vstack([own, other]), wanted, share)):
        assert f1(pattern, threshold) == pytest.approx(max(f1(pattern, cut) for cut in own[:, pattern]))


def test_a_marks_threshold_stays_in_its_gap():
    scores = np.r_[np.linspace(0.9, 1, 10), np.linspace(0.2, 0.3, 20), np.linspace(0, 0.19, 100)][:, None]
    assert best_thresholds(scores, np.arange(130)[:, None] < 10, 0.1) == pytest.approx(0.6)


@given(st.integers(0, 9), st.integers(0, 9), st.integers(1, 6), st.integers(1, 6))
def test_a_box_fits_what_fired_and_not_a_weaker_place(left, top, width, height):
    response = np.zeros((1, 20, 16))
    response[0, top : top + height, left : left + width], response[0, 18:, :3] = 1, 0.9
    assert peak_boxes(response)[0] * [16, 20, 16, 20] == pytest.approx([left, top, left + width, top + height])
    assert peak_focus(response, reach=3)[0] <= 0.1 + 1e-9


@given(seeds)
def test_a_box_holds_its_peak_and_shrinks_as_the_level_rises(seed):
    maps = np.random.default_rng(seed).normal(size=(5, 7, 9))
    low, high = peak_boxes(maps, 0.3), peak_boxes(maps, 0.8)
    row, column = np.divmod(maps.reshape(5, -1).argmax(axis=1), 9)
    peaks = np.column_stack([(column + 0.5) / 9, (row + 0.5) / 7])
    assert ((high[:, :2] < peaks) & (peaks < high[:, 2:])).all()
    assert (area(high) <= area(low)).all()
    assert iou(low[:, None], high) == pytest.approx(box_iou(torch.tensor(low), torch.tensor(high)).numpy(), abs=1e-5)


@given(counts, counts)
def test_the_test_and_the_interval_are_scipys(inside, outside):
    table = [[hits, images - hits] for hits, images in (inside, outside)]
    arrays = [np.array([count]) for count in (*inside, *outside)]
    assert statistics.fisher_p(*arrays)[0] == pytest.approx(stats.fisher_exact(table, "greater").pvalue)
    interval = stats.binomtest(*inside).proportion_ci(method="wilson")
    assert np.ravel(statistics.wilson_interval(*arrays[:2])) == pytest.approx(tuple(interval), abs=1e-6)


@given(st.lists(st.floats(0, 1), min_size=1, max_size=30))
def test_a_q_value_is_the_lowest_false_discovery_rate_at_which_a_pattern_passes(p_values):
    def rate_at(cut):
        return min(cut * len(p_values) / sum(p <= cut for p in p_values), 1)

    expected = [min(rate_at(cut) for cut in p_values if cut >= p) for p in p_values]
    assert statistics.q_values(np.array(p_values)) == pytest.approx(expected)


def test_the_false_discovery_rate_is_held_among_real_patterns_and_noise():
    random, is_real, rates = np.random.default_rng(0), np.arange(100) < 20, []
    for _ in range(200):
        hits, other_hits = random.binomial(30, np.where(is_real, 0.7, 0.2)), random.binomial(300, 0.2, 100)
        sizes = np.full(100, 30), np.full(100, 300)
        counts = Counts(hits, sizes[0], other_hits, sizes[1], np.full(100, 0.1), np.ones(100, bool))
        confirmed = pattern_figures(counts)["confirmed"]
        assert confirmed[is_real].mean() >= 0.9
        rates.append(confirmed[~is_real].sum() / confirmed.sum())
    assert 0 < np.mean(rates) <= 0.05


@given(seeds)
def test_a_repeat_has_the_same_box_in_over_half_of_the_images(seed):
    random = np.random.default_rng(seed)
    boxes = np.tile(random.random((9, 2)), 2) + np.array([0, 0, 0.2, 0.2])
    near = random.random((9, 5)) < 0.5
    others = boxes[:, None] + np.where(near, 0.02, 0.1)[..., None]  # an IoU of 0.68, or of 0.14
    assert is_repeat(boxes, others).tolist() == (near.sum(axis=0) >= 5).tolist()
