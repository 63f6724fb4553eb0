"""Targets, families and evidence, against plain sets."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.cluster.hierarchy import DisjointSet

from mining.collection import Collection
from mining.collection.collection import image_table, row_table
from mining.collection.listing import Row
from mining.targets import Population, Target, names_by_row
from mining.targets.target import count_sides
from mining.validation.evidence import HeldOut
from mining.validation.families import find_families, held_out_side
from mining.validation.figures import Counts, pattern_figures

seeds = st.integers(0, 10**6)
IMAGES = 40


def population_of(rows, own_split):
    images, *_ = image_table("source", row_table(rows))
    return Population(Collection("source", "root", "table", images, own_split=own_split), None, None, [])


def tangled(seed, own_split):
    """Random labels, groups and copies, and the families that a union-find makes of them."""
    random = np.random.default_rng(seed)
    rows = [
        Row(f"{row:02}.jpg", str(label), str(random.choice(["train", "test"])) if own_split else None, group)
        for row in range(IMAGES)
        for group in [f"g{random.integers(8)}" if random.random() < 0.4 else None]
        for label in random.permutation(3)[: random.integers(1, 3)]
    ]
    population, copies = population_of(rows, own_split), random.integers(0, IMAGES, (8, 2))
    groups, sets = population.images["group"].to_pylist(), DisjointSet(range(IMAGES))
    for first, second in [*copies.tolist(), *((row, groups.index(g)) for row, g in enumerate(groups) if g)]:
        sets.merge(first, second)
    return population, copies, sets.subsets()


@given(seeds)
def test_a_target_has_the_sides_that_sets_give(seed):
    own, eligible, left_out, among = np.random.default_rng(seed).random((4, IMAGES)) < [[0.3], [0.8], [0.1], [0.7]]
    rows, positives, negatives = np.arange(IMAGES), own & ~left_out, eligible & ~own & ~left_out
    targets = [Target("a", np.flatnonzero(own), eligible).without(np.flatnonzero(left_out)), Target("b", rows, None)]
    assert (targets[0].is_positive(rows) == positives).all()
    assert (targets[0].is_negative(rows) == negatives).all()
    expected = [[(positives & among).sum(), among.sum()], [(negatives & among).sum(), 0]]
    np.testing.assert_array_equal(count_sides(targets, among), expected)
    assert names_by_row(targets, IMAGES).to_pylist() == [["a", "b"] if inside else ["b"] for inside in own]


@given(seeds, st.booleans())
def test_no_evidence_touches_fit_and_a_family_counts_once_on_a_side(seed, own_split):
    population, copies, expected = tangled(seed, own_split)
    families, everything = find_families(population, copies), np.ones(IMAGES, bool)
    assert sorted(map(sorted, expected)) == sorted(np.flatnonzero(families == f).tolist() for f in set(families))
    fitted = ~population.listed_held_out & (np.arange(IMAGES) % 5 == 0)
    side = held_out_side(population, families, fitted)
    assert not (side & fitted).any()
    if own_split:
        assert (side == population.listed_held_out).all()
    else:
        assert all(len(set(side[list(family)])) == 1 for family in expected)

    held_out = HeldOut.of(population, families, side, everything, everything)
    unseen = [list(family) for family in expected if side[list(family)].all()]
    for name, rows in population.members.items():
        target, counted = held_out.independent(Target(name, rows, everything)), np.flatnonzero(held_out.counted)
        inside = np.isin(np.arange(IMAGES), rows)
        for chosen, members in (target.is_positive(counted), inside), (target.is_negative(counted), ~inside):
            assert sorted(families[counted[chosen]]) == sorted(families[f[0]] for f in unseen if members[f].any())


@pytest.mark.parametrize("copies", [2, 4, 18])
def test_families_are_held_out_as_often_as_single_images(copies):
    population = population_of(
        [Row(f"{photo:03}-{n:02}.jpg", "a") for photo in range(500) for n in range(copies)], False
    )
    side = held_out_side(population, np.arange(len(population)) // copies, np.zeros(len(population), bool))
    assert side.mean() == pytest.approx(0.4, abs=0.06)


@given(seeds)
def test_q_values_are_benjamini_and_hochbergs(seed):
    random = np.random.default_rng(seed)
    counts = Counts(
        random.integers(0, 21, 9),
        np.full(9, 20),
        random.integers(0, 15, 9),
        np.full(9, 60),
        np.full(9, 0.25),
        np.ones(9, bool),
    )
    p, figures = counts.p_values(), pattern_figures(counts)
    expected = [min(min(other * 9 / (p <= other).sum(), 1) for other in p if other >= own) for own in p]
    assert figures["q_value"] == pytest.approx(expected)
    twice_as_frequent = counts.hits / 20 >= 2 * counts.other_hits / 60 - 1e-12
    assert (figures["confirmed"] == (figures["q_value"] <= 0.05) & twice_as_frequent).all()


def test_patterns_that_mean_nothing_are_confirmed_in_few_runs():
    random, fooled = np.random.default_rng(0), 0
    for _ in range(200):
        rates = random.uniform(0.05, 0.5, 30)
        counts = Counts(
            random.binomial(30, rates),
            np.full(30, 30),
            random.binomial(90, rates),
            np.full(30, 90),
            np.full(30, 0.25),
            np.ones(30, bool),
        )
        fooled += pattern_figures(counts)["confirmed"].any()
    assert fooled <= 10
