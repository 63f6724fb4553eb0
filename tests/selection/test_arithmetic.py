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
from mining.selection.evidence import peak_focus
from mining.validation import statistics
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

    for pattern, (threshold, reported, is_mark) in enumerate(zip(*best_thresholds(own, other, share), strict=True)):
        if reported:
            assert f1(pattern, threshold) == pytest.approx(reported)
        if not is_mark:
            assert reported == pytest.approx(max(f1(pattern, cut) for cut in own[:, pattern]))


def test_a_marks_threshold_stays_in_its_gap():
    own = np.r_[np.linspace(0.9, 1, 10), np.linspace(0.2, 0.3, 20)][:, None]
    thresholds, _, is_mark = best_thresholds(own, np.linspace(0, 0.19, 100)[:, None], 0.1)
    assert is_mark.all()
    assert (own >= thresholds).sum() == 10


@given(st.integers(0, 9), st.integers(0, 9), st.integers(1, 6), st.integers(1, 6))
def test_a_box_fits_what_fired_and_not_a_weaker_place(left, top, width, height):
    response = np.zeros((1, 20, 16))
    response[0, top : top + height, left : left + width], response[0, 18:, :3] = 1, 0.9
    assert peak_boxes(response)[0] * [16, 20, 16, 20] == pytest.approx([left, top, left + width, top + height])
    assert peak_focus(response)[0] <= 0.1 + 1e-9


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
