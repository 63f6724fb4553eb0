"""Like with like: the Cochran-Mantel-Haenszel test, and the rate ratio that goes with it."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from mining.targets import Target


class Compared(NamedTuple):
    """One entry a pattern."""

    p_value: np.ndarray
    rate_ratio: np.ndarray  # Mantel and Haenszel's; infinite if no comparable negative has it, and NaN if nothing has


def compare_within(
    targets: Sequence[Target], owners: np.ndarray, found: sparse.csr_array, positive: np.ndarray, negative: np.ndarray
) -> Compared:
    """Each pattern's rate in its owner's positives, against that in the negatives of the same strata.

    `found` is [patterns, rows], and not zero where a pattern occurs. The masks say which rows count on each side.
    """
    p_values, ratios = np.ones(len(owners)), np.full(len(owners), np.nan)
    for number in np.unique(owners).tolist():
        target = targets[number]
        assert target.strata is not None
        strata, rows = target.strata, (target.positives_among(positive), np.flatnonzero(negative))
        sides = rows[0], rows[1][target.is_negative(rows[1])]
        shared = np.intersect1d(*(strata[side] for side in sides))
        members = [_members(side[np.isin(strata[side], shared)], strata, shared) for side in sides]
        images, others = (each.sum(axis=0) for each in members)
        patterns = np.flatnonzero(owners == number)
        for pattern, hits, other_hits in zip(
            patterns, *((found[patterns] @ m).toarray() for m in members), strict=True
        ):
            p_values[pattern] = exact_cmh_p(hits, images, other_hits, others)
            ratios[pattern] = rate_ratio(hits, images, other_hits, others)
    return Compared(p_values, ratios)


def exact_cmh_p(hits: np.ndarray, images: np.ndarray, other_hits: np.ndarray, others: np.ndarray) -> float:
    """One-sided, from counts by stratum. With one stratum it is Fisher's test.

    It is exact, since the usual normal approximation is far too bold for a rare pattern in a small category.
    """
    found = hits + other_hits
    chances = (_hypergeometric(*counts) for counts in np.column_stack([found, images, others])[found > 0].tolist())
    return float(min(reduce(np.convolve, chances, np.ones(1))[hits.sum() :].sum(), 1))


def rate_ratio(hits: np.ndarray, images: np.ndarray, other_hits: np.ndarray, others: np.ndarray) -> float:
    """From counts by stratum."""
    total = np.maximum(images + others, 1)
    with np.errstate(divide="ignore", invalid="ignore"):
        return float((hits * others / total).sum() / (other_hits * images / total).sum())


def _members(rows: np.ndarray, strata: np.ndarray, shared: np.ndarray) -> sparse.csr_array:
    """[all rows, shared strata]"""
    places = rows, np.searchsorted(shared, strata[rows])
    return sparse.csr_array((np.ones(len(rows), np.int64), places), (len(strata), len(shared)))


def _hypergeometric(found: int, images: int, others: int) -> np.ndarray:
    """The chances that 0, 1, 2 and so on of the found are among the images, and not among the others."""
    hits = np.arange(min(found, images) + 1)
    ways = -special.gammaln([hits + 1, images - hits + 1, found - hits + 1, others - found + hits + 1]).sum(axis=0)
    return special.softmax(ways)
