"""Instances, against planted peaks and a plain loop."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mining.geometry.instances import Instances, map_instances, suppressed
from mining.geometry.regions import peak_boxes

seeds = st.integers(0, 10**6)


@given(seeds, st.integers(1, 6))
def test_each_planted_place_is_one_instance_with_its_own_score(seed, count):
    random = np.random.default_rng(seed)
    maps, heights = np.zeros((1, 1, 12, 20)), np.sort(random.uniform(0.8, 1, count))[::-1]
    corners = np.column_stack(np.divmod(random.permutation(15)[:count], 3)) * 4 + 1
    for (left, top), height in zip(corners, heights, strict=True):
        maps[0, 0, top : top + 2, left : left + 2] = height
    found = map_instances(maps, np.array([0.5]), np.array([0.5]))
    assert found.score.tolist() == heights.tolist()
    assert found.numbers().tolist() == list(range(count))
    assert found.box * [20, 12, 20, 12] == pytest.approx(np.hstack([corners, corners + 2]), abs=1e-4)
    assert len(map_instances(maps, np.array([0.9]), np.array([0.5])).score) == np.count_nonzero(heights >= 0.9)


@given(seeds, st.integers(1, 6))
def test_weaker_spots_count_in_an_image_whose_strongest_reaches_the_threshold(seed, count):
    random = np.random.default_rng(seed)
    maps, heights = np.zeros((1, 1, 12, 20)), np.append(1, np.sort(random.uniform(0.45, 0.7, count))[::-1])
    rows, columns = np.array(np.divmod(random.permutation(15)[: count + 1], 5)) * 4 + 1
    maps[0, 0, rows, columns], maps[0, 0, 11, 19] = heights, 0.3
    found = map_instances(maps, np.array([0.8]), np.array([0.5]), np.array([True]))
    assert found.score == pytest.approx(0.8 + 0.2 * heights)
    assert found.box[:, :2] * [20, 12] == pytest.approx(np.column_stack([columns, rows]), abs=1e-4)
    assert len(map_instances(maps, np.array([0.8]), np.array([0.5])).score) == 1
    assert len(map_instances(maps, np.array([1.1]), np.array([0.5]), np.array([True])).score) == 0


@given(seeds)
def test_the_first_instance_is_the_best_box(seed):
    maps = np.random.default_rng(seed).normal(size=(3, 4, 7, 9))
    found = map_instances(maps, np.full(4, 2.2), np.full(4, 0.6))
    best, occurs = found.take(found.numbers() == 0), maps.max(axis=(2, 3)) >= 2.2
    np.testing.assert_array_equal([best.image, best.pattern], np.nonzero(occurs))
    np.testing.assert_allclose(best.box, peak_boxes(maps[occurs], 0.6), atol=1e-6)


@given(seeds)
def test_suppression_is_the_greedy_loop(seed):
    random = np.random.default_rng(seed)
    starts = random.random((40, 2))
    boxes = np.hstack([starts, starts + random.uniform(0.05, 0.5, (40, 2))])
    given = Instances(random.integers(0, 2, 40), random.integers(0, 2, 40), random.random(40), boxes)

    def holds(a, b):
        return all(boxes[a, axis] <= (boxes[b, axis] + boxes[b, axis + 2]) / 2 <= boxes[a, axis + 2] for axis in (0, 1))

    kept = []
    for new in np.argsort(-given.score):
        rivals = [
            old for old in kept if (given.image[old], given.pattern[old]) == (given.image[new], given.pattern[new])
        ]
        if not any(holds(old, new) or holds(new, old) for old in rivals):
            kept.append(new)
    assert sorted(suppressed(given).score) == sorted(given.score[kept])
