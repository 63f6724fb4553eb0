"""Slices: the images that score highest for some candidate, and in which a model is wrong more often.

The candidates were proposed without knowing the errors, so every error is evidence. The best slice is compared with
the best that the same search finds once the errors have been dealt out anew within each stratum (Westfall and Young's
permutation test). That allows for all candidates, thresholds and classes at once, however alike they are.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special, stats

from mining.execution.batching import chunks
from mining.targets.errors import FEWEST_ERRORS
from mining.validation.statistics import FALSE_DISCOVERY_RATE

_DEALS = 999
_MOST_SLICES = 8
_SAME_IMAGES = 2 / 3  # of the images in either slice
_TIE = 1e-3  # ratios that differ by less are equal, but for rounding
_SIZE_STEP, _LARGEST_SHARE = 1.3, 0.6  # the sizes that are tried, from `FEWEST_ERRORS` images up
_CANDIDATES_AT_ONCE = 32


class Errors(NamedTuple):
    """Of one class, or of all. Both are masks of the images, and `among` takes whole strata."""

    among: np.ndarray
    wrong: np.ndarray


class Slice(NamedTuple):
    errors: int  # an index, as is the candidate
    candidate: int
    threshold: float  # the slice's scores are at least this
    p_value: float  # allowing for the whole search, and for the slices before it


def find_slices(
    scores: np.ndarray,
    priors: np.ndarray,
    is_vague: np.ndarray,
    areas: np.ndarray,
    errors: Sequence[Errors],
    strata: np.ndarray,
    seed: int,
) -> list[Slice]:
    """Best first, each explaining errors that those before it do not. The list ends at the first that may be chance.

    `scores` is [images, candidates], with minus infinity where a candidate cannot be. `priors` are their shares of the
    false discovery rate. The first of `errors` are those of all classes, and get as large a share as all others.

    Several candidates may find the same images. Then one that `is_vague` gives way to the best that is not. The first
    candidates have `areas`, [images, words]: how much of each image they cover. Of those, the one that covers most is
    taken: a background, and not its edge.
    """
    random, slices = np.random.default_rng(seed), list[Slice]()
    shares = np.append(1, np.full(len(errors) - 1, 1 / max(len(errors) - 1, 1)))
    while len(slices) < _MOST_SLICES and (not slices or slices[-1].p_value <= FALSE_DISCOVERY_RATE):
        deals = _deals(strata, random)
        by_chance, real = np.full(_DEALS, -np.inf), np.full((len(errors), len(priors)), -np.inf)
        for number, each in enumerate(errors):
            if each.wrong.sum() >= FEWEST_ERRORS:
                merits = _best_ratios(scores, each, strata, deals) + np.log(priors * shares[number])
                real[number], by_chance = merits[0], np.maximum(by_chance, merits[1:].max(axis=1))
        if real.max() == -np.inf:
            break
        p_values = (1 + _DEALS - np.searchsorted(np.sort(by_chance), real - _TIE)) / (1 + _DEALS)
        number, candidate = map(int, np.unravel_index(real.argmax(), real.shape))
        own, passes = errors[number], p_values[number] <= FALSE_DISCOVERY_RATE
        if is_vague[candidate]:
            rivals = np.where(is_vague, -np.inf, real[number]).argmax(axis=0, keepdims=True)
            candidate = _first_alike(candidate, rivals[passes[rivals]], scores, own, strata)
        if candidate < areas.shape[1] and passes[candidate]:
            inside = _best_slice(scores[:, candidate], own, strata)[1]
            rivals = np.argsort(-areas[inside].mean(axis=0), kind="stable")
            candidate = _first_alike(candidate, rivals[passes[rivals]], scores, own, strata)
        threshold, inside = _best_slice(scores[:, candidate], own, strata)
        p_value = max([float(p_values[number, candidate]), *(each.p_value for each in slices)])
        slices.append(Slice(number, candidate, threshold, p_value))
        strata = np.unique(2 * strata + inside, return_inverse=True)[1]
    return slices


def errors_needed(prior: float, share: float, rate_ratio: float) -> int:
    """For an even chance to confirm a cause that is in this share of the images, and multiplies the error rate."""
    of_errors = share * rate_ratio / (share * rate_ratio + 1 - share)
    evidence_an_error = special.rel_entr([of_errors, 1 - of_errors], [share, 1 - share]).sum()
    return int(np.ceil(stats.norm.isf(FALSE_DISCOVERY_RATE * prior / 2) ** 2 / 2 / evidence_an_error))


def _first_alike(candidate: int, rivals: np.ndarray, scores: np.ndarray, errors: Errors, strata: np.ndarray) -> int:
    """The first of the rivals whose slice has much the same images as the candidate's, or else the candidate."""
    inside = _best_slice(scores[:, candidate], errors, strata)[1]
    for rival in rivals.tolist():
        images = _best_slice(scores[:, rival], errors, strata)[1]
        if (images & inside).sum() >= _SAME_IMAGES * (images | inside).sum():
            return rival
    return candidate


def _deals(strata: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """[1 + deals, images]: whose outcome each image gets. In the first, its own."""
    deals = np.tile(np.arange(len(strata)), (1 + _DEALS, 1))
    deals[1:, np.argsort(strata, kind="stable")] = np.argsort(strata + random.random((_DEALS, len(strata))), axis=1)
    return deals


def _best_ratios(scores: np.ndarray, errors: Errors, strata: np.ndarray, deals: np.ndarray) -> np.ndarray:
    """[deals, candidates]: the log-likelihood ratio of each candidate's best slice."""
    rows = np.flatnonzero(errors.among)
    wrong, expected = errors.wrong[deals[:, rows]].astype(np.float32), _error_rates(errors, strata)[rows]
    steps = np.arange(max(np.log(_LARGEST_SHARE * len(rows) / FEWEST_ERRORS) / np.log(_SIZE_STEP), 1))
    sizes = np.unique(np.round(FEWEST_ERRORS * _SIZE_STEP**steps).astype(int))
    best = []
    for some in chunks(scores[rows].T, _CANDIDATES_AT_ONCE):
        inside = _top(some, sizes).transpose(1, 0, 2).reshape(-1, len(rows))
        best.append(_log_ratios(inside, wrong, expected).reshape(len(deals), len(sizes), -1).max(axis=1))
    return np.concatenate(best, axis=1)


def _best_slice(scores: np.ndarray, errors: Errors, strata: np.ndarray) -> tuple[float, np.ndarray]:
    """One candidate's threshold, halfway between two scores, and a mask of its slice. Every size is tried."""
    own, sizes = scores[errors.among], np.arange(1, np.count_nonzero(errors.among) + 1)
    inside, expected = _top(own[None], sizes)[0], _error_rates(errors, strata)[errors.among]
    best = inside[_log_ratios(inside, errors.wrong[None, errors.among].astype(np.float32), expected).argmax()]
    lowest, next_lower = own[best].min(), own[~best].max(initial=-np.inf)
    threshold = float(lowest if next_lower == -np.inf else (float(lowest) + float(next_lower)) / 2)
    return threshold, errors.among & (scores >= lowest)


def _top(scores: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """[candidates, sizes, images]: masks of the highest of [candidates, images], with all that tie."""
    cuts = -np.sort(-scores, axis=1)[:, sizes - 1]
    return (scores[:, None] >= cuts[..., None]) & (scores[:, None] > -np.inf)


def _error_rates(errors: Errors, strata: np.ndarray) -> np.ndarray:
    """For each image, that of its stratum."""
    return (np.bincount(strata, errors.wrong) / np.maximum(np.bincount(strata), 1))[strata].astype(np.float32)


def _log_ratios(inside: np.ndarray, wrong: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """[deals, slices]: half the G statistic of wrong or right by inside or outside, against what the strata expect.

    Minus infinity for a slice without an excess of errors. A stratum that is all right or all wrong tells nothing.
    """
    tells = (expected > 0) & (expected < 1)
    inside, wrong, expected = inside[:, tells].astype(np.float32), wrong[:, tells], expected[tells]
    found, usual, sizes, total = wrong @ inside.T, inside @ expected, inside.sum(axis=1), wrong[0].sum()

    def cells(errors: np.ndarray) -> list[np.ndarray]:
        return [errors, sizes - errors, total - errors, len(expected) - total - sizes + errors]

    ratios = np.zeros_like(found)
    for count, usually in zip(cells(found), cells(usual), strict=True):
        ratios += count * np.log(count.clip(min=1e-3) / usually.clip(min=1e-3))
    return np.where(found > usual + 0.5, ratios, -np.inf)
