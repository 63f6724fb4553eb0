"""The histogram intersection kernel, for histograms that are long and mostly zero."""

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize

from mining.grids.compiled import kernel


def intersection_kernel(counts: sparse.csr_array) -> np.ndarray:
    """For every two rows, the sum of their smaller entries, after each row is scaled to sum to 1."""
    upper = np.zeros((counts.shape[0], counts.shape[0]), np.float32)
    if counts.nnz:
        bins = normalize(counts.astype(np.float32), norm="l1").tocsc()
        _add_minima(bins.indptr.astype(np.int64), bins.indices.astype(np.uint32), bins.data, upper)
    return (upper + np.triu(upper, 1).T).astype(np.float64)


@kernel
def _add_minima(starts: np.ndarray, rows: np.ndarray, values: np.ndarray, upper: np.ndarray) -> None:
    for column in range(len(starts) - 1):
        for first in range(starts[column], starts[column + 1]):
            sums, value = upper[rows[first]], values[first]
            for second in range(np.uint64(first), np.uint64(starts[column + 1])):
                sums[rows[second]] += min(value, values[second])
