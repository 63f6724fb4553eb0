"""From counts on held-out images to the figures of the patterns table. The same for every method."""

from typing import NamedTuple

import numpy as np

from mining.validation import statistics
from mining.validation.stratified import Compared


class Counts(NamedTuple):
    """One entry a pattern."""

    hits: np.ndarray  # counted positives of its target that have it
    positives: np.ndarray
    other_hits: np.ndarray  # counted negatives in the panel that have it
    negatives: np.ndarray
    share: np.ndarray  # of the positives among all counted images on both sides, in the panel or not
    is_contrast: np.ndarray

    def p_values(self) -> np.ndarray:
        """Of being more frequent in the positives than in the negatives or, without a contrast, of recurring."""
        fisher = statistics.fisher_p(self.hits, self.positives, self.other_hits, self.negatives)
        return np.where(self.is_contrast, fisher, statistics.recurrence_p(self.hits, self.positives))


def pattern_figures(
    counts: Counts, tested: np.ndarray | float = np.nan, within: Compared | None = None
) -> dict[str, np.ndarray]:
    """Columns of the patterns table. The false discovery rate is held over all the patterns given.

    `tested` has the p-values of those that have had a test of their own, and NaN for the others. Where there are
    strata, the comparison `within` them decides instead, and the rates stay those of all images.
    """
    hits, positives, other_hits, negatives, share, _ = counts
    frequency, other_rate = statistics.rate(hits, positives), statistics.rate(other_hits, negatives)
    precision = statistics.precision(frequency, other_rate, share)
    low, high = statistics.wilson_interval(hits, positives)
    if within is None:
        q_value = statistics.q_values(np.where(np.isnan(tested), counts.p_values(), tested))
        other_hits = np.where(np.isnan(tested), other_hits, 0)  # their rates have been compared too
        confirmed = statistics.confirmed(q_value, hits, positives, other_hits, negatives)
    else:
        q_value = statistics.q_values(within.p_value)
        confirmed = (q_value <= statistics.FALSE_DISCOVERY_RATE) & (within.rate_ratio >= statistics.LEAST_RATE_RATIO)
    return {
        "frequency": frequency,
        "frequency_low": low,
        "frequency_high": high,
        "precision": precision,
        "other_rate": other_rate,
        "f1": statistics.f1(frequency, precision),
        "held_out_images": positives,
        "other_images": negatives,
        "q_value": q_value,
        "confirmed": confirmed,
    }


def too_few_to_confirm(
    positives: np.ndarray, negatives: np.ndarray, is_contrast: np.ndarray, q_values: np.ndarray
) -> np.ndarray:
    """For targets with these counts: whether even a perfect pattern would fail, in a run with these `q_values`."""
    passed = np.count_nonzero(q_values <= statistics.FALSE_DISCOVERY_RATE)
    needed = statistics.FALSE_DISCOVERY_RATE * min((passed + 1) / max(len(q_values), 1), 1)
    nothing = np.zeros_like(negatives)
    return Counts(positives, positives, nothing, negatives, nothing, is_contrast).p_values() > needed
