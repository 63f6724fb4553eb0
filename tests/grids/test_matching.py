import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mining.errors import InputError
from mining.grids import Grid, Limits, Matcher, batches, matching, mine_grids
from tests.grids.brute_force import all_occurrences, names, small_grids


@given(small_grids(min_size=2), st.booleans(), st.integers(1, 3))
def test_counts_and_boxes_in_new_grids_match_brute_force(grids, induced, every):
    mined = mine_grids(grids[:-1], 1, induced=induced).patterns
    patterns = mined.take(range(0, len(mined), every)[::-1])  # Some prefixes are then no patterns themselves.
    truth = all_occurrences(grids[1:], induced)
    matcher = Matcher(patterns)
    counts, found = matcher.count(grids[1:]), matcher.locate(grids[1:])
    boxes = np.column_stack([found.grid, found.top, found.left, found.height, found.width])
    for index, name in enumerate(names(patterns)):
        assert sorted(map(tuple, boxes[found.pattern == index].tolist())) == truth.get(name, [])
        assert np.repeat(np.arange(len(grids) - 1), counts[:, index]).tolist() == [
            box[0] for box in truth.get(name, [])
        ]


def test_an_occurrence_shows_the_pattern_turned_clockwise():
    grids = np.random.default_rng(0).integers(0, 3, (5, 6, 7))
    mined = mine_grids(grids, 4, induced=True)
    found = mined.occurrences([len(mined) - 1, 40])
    assert np.bincount(found.pattern)[[40, -1]].tolist() == mined.counts[[40, -1]].tolist()
    for pattern, grid, rotation, top, left, height, width in zip(*found, strict=True):
        turned = np.rot90(mined.patterns[pattern].grid.labels, -rotation)
        assert (grids[grid, top : top + height, left : left + width] == turned)[turned >= 0].all()


def test_threads_count_alike(monkeypatch):
    monkeypatch.setattr(batches, "SMALLEST_BATCH", 10)
    grids = np.random.default_rng(1).integers(0, 4, (9, 8, 8))
    mined = mine_grids(grids, 5)
    counts = Matcher(mined.patterns).count(grids, threads=3)
    assert (counts.sum(axis=0) == mined.counts).all()
    assert ((counts > 0).sum(axis=0) == mined.supports).all()


def test_no_patterns_have_no_occurrences():
    mined = mine_grids([[[-1, 3]]], 1)
    assert Matcher(mined.patterns).count([[[1, 2]]]).shape == (1, 0)
    assert len(mined.occurrences().pattern) == 0


def test_edge_labels_must_be_on_both_sides_or_neither():
    with pytest.raises(InputError, match="edge labels"):
        Matcher(mine_grids([[[1, 2]]], 1).patterns).count([Grid([[1, 2]], [[0]], np.empty((0, 2), int))])


def test_too_many_occurrences_are_refused(monkeypatch):
    mined = mine_grids([np.zeros((6, 6), int)], 1, limits=Limits(nodes=4))
    assert len(mined.occurrences().pattern) == mined.counts.sum()
    monkeypatch.setattr(matching, "MAX_OCCURRENCES", 100)
    with pytest.raises(InputError, match="fewer patterns"):
        mined.occurrences()
