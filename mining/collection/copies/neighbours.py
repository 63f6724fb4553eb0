"""Approximate nearest neighbours in time n log n, by random projection trees.

Vectors are small whole numbers, whose products are exact in float32. So no machine or thread count changes the result.
"""

from collections.abc import Iterator

import numpy as np

_ROWS_AT_ONCE = 65_536


def near_pairs(
    vectors: np.ndarray, groups: np.ndarray, seeking: np.ndarray, count: int, trees: int, leaf_size: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rows of seekers, rows of their neighbours in other groups, and squared distances. No pair comes twice.

    `vectors` is int8 [rows, dimensions]; `groups` and the mask `seeking` are [rows]. Each seeker gets its `count`
    nearest among those that share a leaf with it in any tree. The search is exact if one leaf holds all rows.
    """
    nearest = np.zeros((len(vectors), count), np.int32)
    distances = np.full((len(vectors), count), np.inf, np.float32)
    for tree in range(trees if len(vectors) > leaf_size else 1):
        for leaf in _leaves(vectors, seeking, leaf_size, np.random.default_rng(tree)):
            seekers = leaf[seeking[leaf]]
            found, apart = _nearest_in_leaf(vectors, groups, seekers, leaf, count)
            apart[(found[:, :, None] == nearest[seekers, None]).any(axis=2) & (tree > 0)] = np.inf
            found, apart = np.hstack([nearest[seekers], found]), np.hstack([distances[seekers], apart])
            best = np.arange(len(seekers))[:, None], np.argsort(apart, axis=1, kind="stable")[:, :count]
            nearest[seekers], distances[seekers] = found[best], apart[best]
    known = np.isfinite(distances)
    return np.nonzero(known)[0], nearest[known], distances[known]


def _leaves(
    vectors: np.ndarray, seeking: np.ndarray, leaf_size: int, random: np.random.Generator
) -> Iterator[np.ndarray]:
    """The rows of each leaf that has a seeker. Nodes are halved along the line between two of their members."""
    nodes = [np.arange(len(vectors))]
    while nodes:
        rows = nodes.pop()
        if not seeking[rows].any():
            continue
        if len(rows) <= leaf_size:
            yield rows
            continue
        start, end = vectors[rows[random.integers(len(rows), size=2)]].astype(np.float32)
        parts = np.split(rows, range(_ROWS_AT_ONCE, len(rows), _ROWS_AT_ONCE))
        along = np.concatenate([vectors[part] @ (end - start) for part in parts])
        nodes += np.array_split(rows[np.argsort(along, kind="stable")], 2)


def _nearest_in_leaf(
    vectors: np.ndarray, groups: np.ndarray, seekers: np.ndarray, leaf: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Rows and squared distances, both [seekers, count]. The distance is infinite where neighbours run out."""
    queries, members = vectors[seekers].astype(np.float32), vectors[leaf].astype(np.float32)
    distances = queries @ (-2 * members.T)
    distances += np.square(members).sum(axis=1)
    np.putmask(distances, groups[seekers, None] == groups[leaf], np.inf)
    each = np.arange(len(seekers))
    found, apart = np.empty((len(seekers), count), np.int32), np.empty((len(seekers), count), np.float32)
    for rank in range(count):
        best = distances.argmin(axis=1)
        found[:, rank], apart[:, rank] = leaf[best], distances[each, best]
        distances[each, best] = np.inf
    return found, apart + np.square(queries).sum(axis=1, keepdims=True)
