"""Which targets a mark goes with.

Whether an image has a mark is decided without its label, so `fit` images are evidence too. Held-out images alone
could never confirm a mark that is in ten images of two hundred.
"""

from collections.abc import Sequence

import numpy as np

from mining.targets import Target
from mining.targets.target import count_sides
from mining.validation import statistics


def find_carriers(
    targets: Sequence[Target], marked: np.ndarray, independent: np.ndarray, fewest: int
) -> dict[int, float]:
    """The targets that have the mark far more often than the others, by index, each with a p-value.

    The masks have an entry for each row. The clearest carrier is set aside before the next is tested, so that targets
    which share a mark do not hide each other. P-values allow for the choice among the targets.
    """
    hits, positives = (count_sides(targets, mask)[0] for mask in (marked & independent, independent))
    candidates, among, p_values, worst = np.flatnonzero(hits >= fewest).tolist(), independent.copy(), {}, 0.0

    def counts(chosen: list[int]) -> tuple[np.ndarray, ...]:
        some = [targets[index] for index in chosen]
        return hits[chosen], positives[chosen], count_sides(some, marked & among)[1], count_sides(some, among)[1]

    while candidates and (chances := statistics.fisher_p(*counts(candidates))).min() <= statistics.FALSE_DISCOVERY_RATE:
        carrier, worst = candidates.pop(int(chances.argmin())), max(worst, chances.min())
        p_values[carrier] = min(float(worst) * len(targets), 1.0)
        among[targets[carrier].positives] = False
    stands_out = statistics.confirmed(np.zeros(len(p_values)), *counts(list(p_values)))
    return {carrier: p for (carrier, p), kept in zip(p_values.items(), stands_out, strict=True) if kept}
