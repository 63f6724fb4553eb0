"""Which targets a mark goes with.

Whether an image has a mark is decided without its label, so `fit` images are evidence too. Held-out images alone
could never confirm a mark that is in ten images of two hundred.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy import stats

from mining.targets import Target
from mining.targets.target import count_sides, eligible_for_any
from mining.validation import statistics


def find_carriers(
    targets: Sequence[Target], marked: np.ndarray, independent: np.ndarray, fewest: int
) -> dict[int, float]:
    """The targets that have the mark far more often than the others, by index, each with a p-value.

    The masks have an entry for each row. Targets that share a mark are tested together, or they would hide each other.
    P-values allow for all the ways to choose so many targets.
    """
    hits, positives = (count_sides(targets, mask)[0] for mask in (marked & independent, independent))
    ranked = [index for index in np.argsort(-hits / np.maximum(positives, 1), kind="stable") if hits[index] >= fewest]
    outside = eligible_for_any(targets, len(marked))
    for index in ranked:  # with --against, positives are no negatives of any target
        outside[targets[index].positives] = True
    outside &= independent
    total = np.array([np.count_nonzero(marked & outside), np.count_nonzero(outside)])
    inside, best, carriers = np.zeros(2, np.int64), 0.0, dict[int, float]()
    for count, index in enumerate(ranked, 1):
        rows = targets[index].positives_among(outside)
        outside[rows] = False
        inside += np.array([np.count_nonzero(marked[rows]), len(rows)])
        rest, chosen = total - inside, ranked[:count]
        if rest[1] and hits[index] * rest[1] >= statistics.LEAST_RATE_RATIO * rest[0] * positives[index]:
            log_p = stats.hypergeom.logsf(inside[0] - 1, total[1], total[0], inside[1])
            log_p += _log_choices(len(targets), count)
            if log_p < best:
                each = statistics.fisher_p(hits[chosen], positives[chosen], *rest).clip(np.exp(log_p))
                best, carriers = log_p, dict(zip(map(int, chosen), each.tolist(), strict=True))
    return carriers


def _log_choices(targets: int, chosen: int) -> float:
    """Choices of k targets share 1 / 2^k of the error rate. Of two targets, only one can be chosen."""
    return math.log(math.comb(targets, chosen)) + math.log(2) * chosen * (targets > 2)
