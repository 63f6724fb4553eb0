"""`--within`: like is compared with like."""

from itertools import combinations, product

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image
from scipy import stats

import mining
from mining.collection import read_collection
from mining.execution.engine import Runner
from mining.pipeline.asking import ask
from mining.settings import QuestionSettings
from mining.targets.strata import matched
from mining.validation.stratified import exact_cmh_p, rate_ratio


@pytest.mark.parametrize("seed", range(10))
def test_the_p_value_is_the_share_of_all_deals_with_so_many_hits(seed):
    random = np.random.default_rng(seed)
    images, others = random.integers(1, 4, (2, 3))
    hits, other_hits = random.binomial(images, 0.7), random.binomial(others, 0.3)
    deals = [
        [sum(image < found for image in chosen) for chosen in combinations(range(own + other), own)]
        for found, own, other in zip(hits + other_hits, images, others, strict=True)
    ]
    expected = np.mean([sum(deal) >= hits.sum() for deal in product(*deals)])
    assert exact_cmh_p(hits, images, other_hits, others) == pytest.approx(expected)


def test_one_stratum_gives_fishers_test_and_the_plain_ratio():
    counts = np.array([[300], [2000], [500], [5000]])
    assert exact_cmh_p(*counts) == pytest.approx(stats.fisher_exact([[300, 1700], [500, 4500]], "greater").pvalue)
    assert rate_ratio(*counts) == pytest.approx(1.5)


def test_matching_gives_both_sides_the_same_strata():
    strata = np.repeat([0, 1, 2, 0, 1, 3], [90, 10, 7, 30, 270, 5])
    own, other = matched(strata, np.arange(107), np.arange(107, len(strata)))
    shares = [np.bincount(strata[rows], minlength=4) / len(rows) for rows in (own, other)]
    assert shares[0] == pytest.approx(shares[1], abs=0.03)
    assert len(own) >= 20 and shares[0][2:].sum() == 0


def test_small_samples_of_many_strata_meet_in_the_same_ones(write_csv):
    rows = [(f"{n}.jpg", "ab"[n % 2], n // 10, n / 7) for n in range(4000)]
    collection = read_collection(write_csv("path label patient dose", rows))
    population = ask(collection, QuestionSettings(within="Patient"), [], None, Runner())
    first, second = (set(population.strata[population.first(rows, 100)]) for rows in population.members.values())
    assert first == second and population.strata.max() == 399
    by_dose = ask(collection, QuestionSettings(within="dose"), [], None, Runner())
    assert np.bincount(by_dose.strata).tolist() == [800] * 5


def test_what_only_reflects_the_stratum_is_not_confirmed(write_csv, tiny, tmp_path):
    """The north has most of the sick, and a yellow square in every image. Half of the sick have a blue one."""
    random, rows, squares = np.random.default_rng(0), [], {"yellow": set(), "blue": set()}
    for number in range(240):
        is_sick, is_north = number % 2, (number % 2 == 1) != (number % 10 < 2)
        picture = Image.fromarray(random.integers(64, 192, (4, 4, 3), np.uint8)).resize((32, 32))
        for colour, top, is_there in ("yellow", 1, is_north), ("blue", 21, is_sick and random.random() < 0.5):
            if is_there:
                picture.paste(colour, (left := random.integers(22), top, left + 10, top + 10))
                squares[colour].add(f"{number}.png")
        picture.save(tmp_path / f"{number}.png")
        rows.append((f"{number}.png", ("well", "sick")[is_sick], ("south", "north")[is_north]))
    table, config = write_csv("path label site", rows), {"audit": {"overlays": False}}

    def confirmed_squares(**question):
        catalog = mining.mine(table, tmp_path / "out", category="sick", config=config, **question, **tiny)
        patterns = catalog.patterns()
        own = patterns.filter(pa.array(np.array(patterns["run_id"]) == catalog.added[0].run_id))
        found = [set(catalog.occurrences(each)["path"].to_pylist()) for each in own["pattern_id"].to_pylist()]
        return {max(squares, key=lambda c: len(squares[c] & each) / len(squares[c] | each)) for each in found}

    assert "yellow" in confirmed_squares()
    assert confirmed_squares(within="site") == {"blue"}
    assert len(mining.Catalog(tmp_path / "out").runs) == 2
