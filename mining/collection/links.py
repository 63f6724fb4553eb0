"""Which images a chain of links joins."""

import numpy as np


def components(pairs: np.ndarray, count: int) -> np.ndarray:
    """A label for each of `count` rows, equal for those that [pairs, 2] connect."""
    # Imported here because workers, which only make fingerprints, should start quickly.
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    return connected_components(coo_array((np.ones(len(pairs), bool), pairs.T), (count, count)), directed=False)[1]
