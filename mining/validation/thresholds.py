"""Where a score starts to count as an occurrence."""

import numpy as np

from mining.validation import statistics


def standing_out(frequency: np.ndarray, other_rate: np.ndarray, share: float) -> np.ndarray:
    """The F1 of what has these rates inside and outside a target, or zero if it is not much more frequent inside."""
    f1 = statistics.f1(frequency, statistics.precision(frequency, other_rate, np.array(share)))
    return f1 * (frequency >= statistics.LEAST_RATE_RATIO * other_rate)


def best_thresholds(scores: np.ndarray, wanted: np.ndarray, share: float) -> np.ndarray:
    """For each pattern, the threshold with the best F1 at finding its `wanted` images, if they are this share of all.

    Both arrays are [images, patterns]. A threshold lies halfway between two scores.
    """
    order = np.argsort(-scores, axis=0, kind="stable")
    ranked, is_wanted = (np.take_along_axis(values, order, axis=0) for values in (scores, wanted))
    frequency, other_rate = (np.cumsum(side, axis=0)[:-1] / side.sum(axis=0) for side in (is_wanted, ~is_wanted))
    cut = (standing_out(frequency, other_rate, share) * (ranked[:-1] > ranked[1:])).argmax(axis=0)
    return np.take_along_axis(ranked, np.stack([cut, cut + 1]), axis=0).mean(axis=0)
