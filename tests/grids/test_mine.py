import csv
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mining.grids import Grid, Limits, batches, load_grids, merge_patterns, mine_grids, search
from tests.grids.brute_force import all_occurrences, all_supports, names, small_grids


def supports_by_name(mined):
    found = dict(zip(names(mined.patterns), mined.supports.tolist(), strict=True))
    assert len(found) == len(mined), "a pattern is listed twice"
    return found


def summary(mined):
    return mined.patterns.steps.tolist(), mined.supports.tolist(), mined.counts.tolist(), mined.support, mined.cut_by


def random_grids(seed=0, labels=4):
    return np.random.default_rng(seed).integers(-1, labels, (12, 9, 11))


@given(small_grids(), st.booleans(), st.integers(1, 3))
def test_patterns_supports_and_counts_match_brute_force(grids, induced, support):
    support = min(support, len(grids))
    mined = mine_grids(grids, support, induced=induced)
    truth = all_occurrences(grids, induced)
    supports = {name: len({box[0] for box in boxes}) for name, boxes in truth.items()}
    assert supports_by_name(mined) == {name: found for name, found in supports.items() if found >= support}
    assert mined.counts.tolist() == [len(truth[name]) for name in names(mined.patterns)]
    assert mined.complete


@given(small_grids(min_size=2), st.booleans(), st.integers(1, 40))
@pytest.mark.long
def test_a_budget_picks_the_highest_support_that_meets_it(grids, induced, budget):
    truth = all_supports(grids, induced)
    support = sorted(truth.values())[-budget] if len(truth) >= budget else 1
    mined = mine_grids(grids, budget=budget, induced=induced)
    assert mined.support == support
    assert supports_by_name(mined) == {name: found for name, found in truth.items() if found >= support}


@given(small_grids(min_size=2), st.booleans(), st.integers(1, 30))
def test_a_full_result_keeps_the_most_frequent_patterns(grids, induced, most):
    truth = all_supports(grids, induced)
    mined = mine_grids(grids, 1, induced=induced, limits=Limits(patterns=most))
    assert supports_by_name(mined).items() <= truth.items()
    assert len(mined) <= most
    assert not mined.complete or len(mined) == len(truth)
    if not (induced and grids[0].edge_labelled):  # There, unfinished patterns count against the limit too.
        assert mined.supports.tolist() == sorted(truth.values(), reverse=True)[:most]
        assert mined.complete == (len(truth) <= most)


@given(small_grids(), st.booleans(), st.sampled_from([{"work": 3000}, {"occurrences": 40}, {"nodes": 3}]))
def test_a_search_that_loses_patterns_says_so(grids, induced, limit):
    truth = all_supports(grids, induced)
    mined = mine_grids(grids, 1, induced=induced, limits=Limits(**limit))
    assert supports_by_name(mined).items() <= truth.items()
    assert len(mined) == len(truth) or mined.cut_by == tuple(limit)


@given(small_grids(min_size=2), st.booleans())
def test_codes_do_not_depend_on_the_grids_they_came_from(grids, induced):
    parts = [mine_grids(part, 1, induced=induced).patterns for part in (grids[:1], grids[1:])]
    union, indices = merge_patterns(parts)
    assert sorted(p.code for p in union) == sorted(p.code for p in mine_grids(grids, 1, induced=induced).patterns)
    assert len({pattern.code for pattern in union}) == len(union)
    assert all(list(union.take(index)) == list(part) for part, index in zip(parts, indices, strict=True))


def test_a_uniform_grid_holds_the_one_sided_polyominoes():
    mined = mine_grids([np.zeros((8, 8), int)], 1, induced=True, limits=Limits(nodes=8))
    assert np.bincount(np.diff(mined.patterns.starts))[2:].tolist() == [1, 2, 7, 18, 60, 196, 704]  # OEIS A000988
    assert mined.cut_by == ("nodes",)


def test_rotations_are_equal_and_mirror_images_are_not():
    grid = np.array([[1, 2], [3, -1]])
    assert len(mine_grids([grid, np.rot90(grid)], 2)) == 3
    assert len(mine_grids([grid, np.fliplr(grid)], 2)) == 2


def test_the_code_lists_a_walk_from_the_smallest_label():
    assert mine_grids([[[7, 2], [-1, 5]]], 1).patterns[-1].code == "2 0R5 0D7"
    assert mine_grids([Grid([[7, 2]], [[9]], np.empty((0, 2), int))], 1).patterns[0].code == "2 0R7/9"


def test_uniform_regions_stay_within_the_limits():
    mined = mine_grids(np.zeros((3, 12, 12), int), budget=100, induced=True, limits=Limits(patterns=500))
    assert (len(mined), mined.support, mined.cut_by) == (500, 3, ("patterns",))
    assert np.diff(mined.patterns.starts).max() == 8  # There are 284 smaller ones.


def test_a_budget_stops_at_the_given_support():
    assert summary(mine_grids(random_grids(), 9, budget=10**6)) == summary(mine_grids(random_grids(), 9))


def test_a_float_support_is_a_share():
    assert mine_grids([[[0, 1]]] * 100, 0.07).support == 7


@pytest.mark.parametrize("limits", [Limits(), Limits(patterns=700), Limits(work=400_000), Limits(occurrences=9000)])
@pytest.mark.parametrize("goal", [{"support": 3}, {"budget": 2000}])
def test_threads_never_change_the_result(monkeypatch, limits, goal):
    monkeypatch.setattr(batches, "SMALLEST_BATCH", 10)
    monkeypatch.setattr(search, "CHUNK", 2000)
    results = [summary(mine_grids(random_grids(), **goal, limits=limits, threads=threads)) for threads in (1, 2, 5)]
    assert results[0] == results[1] == results[2]


def test_waves_do_not_change_a_complete_result(monkeypatch):
    whole = summary(mine_grids(random_grids(), budget=2000))
    monkeypatch.setattr(search, "CHUNK", 500)
    assert summary(mine_grids(random_grids(), budget=2000)) == whole


def test_callers_may_be_threads():
    def mine(seed):
        return summary(mine_grids(random_grids(seed), 4))

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(mine, range(4))) == list(map(mine, range(4)))


def test_counts_equal_those_of_the_authors_program(shared_data):
    for case in csv.DictReader((shared_data / "grids/expected.csv").read_text().splitlines()):
        grids = load_grids(shared_data / "grids" / case["file"]).values()
        assert len(mine_grids(grids, int(case["support"]), induced=case["induced"] == "true")) == int(case["patterns"])
