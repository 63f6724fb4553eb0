"""Which patterns are clearly rarer or commoner in new images than in earlier ones."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from mining.targets import Target
from mining.updating.changes import Drift
from mining.validation import statistics


def find_drift(
    pattern_ids: Sequence[str], owners: Sequence[Target], found: sparse.csr_array, earlier: np.ndarray, new: np.ndarray
) -> list[Drift]:
    """By a two-sided Fisher test in each pattern's own images, at the usual false discovery rate; the clearest first.

    `found` is [patterns, rows], and not zero where a pattern occurs. The masks of rows are the two samples.
    """
    counts = np.zeros((len(pattern_ids), 4), np.int64)
    for pattern, target in enumerate(owners):
        rows = found.indices[found.indptr[pattern] : found.indptr[pattern + 1]]
        own = rows[target.is_positive(rows)]
        counts[pattern] = [n for mask in (earlier, new) for n in (mask[own].sum(), len(target.positives_among(mask)))]
    tested = np.flatnonzero(counts[:, 1] * counts[:, 3])
    before, after = counts[tested, :2].T, counts[tested, 2:].T
    one_sided = np.minimum(statistics.fisher_p(*before, *after), statistics.fisher_p(*after, *before))
    q_values = statistics.q_values(2 * one_sided)
    return [
        Drift(pattern_ids[tested[at]], *[*counts[tested[at]].tolist(), q_values[at].item()])
        for at in np.argsort(q_values, kind="stable")
        if q_values[at] <= statistics.FALSE_DISCOVERY_RATE
    ]
