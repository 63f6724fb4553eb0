"""A few pairs for each image that may be copies: near in the backbone's features, or in many keypoints."""

import numpy as np

from mining.collection.copies.keypoints import DESCRIPTOR_LENGTH, descriptors_of
from mining.collection.copies.neighbours import near_pairs

_BY_FEATURES, _BY_KEYPOINTS = 4, 5  # candidates for each image
_VOTE_DISTANCE = 0.1 * DESCRIPTOR_LENGTH**2  # the squared distance at which a vote falls to 1 / e


def candidate_pairs(records: np.ndarray, families: np.ndarray, seeking: np.ndarray) -> np.ndarray:
    """Distinct [pairs, 2] rows, the lower first. Each pair has a seeker, and spans two families."""
    pairs = [
        near_pairs(_centred(records["features"]), families, seeking, _BY_FEATURES, trees=8, leaf_size=1024)[:2],
        _sharing_keypoints(records["keypoints"], families, seeking),
    ]
    return np.unique(np.sort(np.hstack(pairs).T, axis=1), axis=0)


def _centred(vectors: np.ndarray) -> np.ndarray:
    """int8 vectors of one length, without what all images share."""
    centred = _unit(vectors.astype(np.float32))
    centred -= centred.mean(axis=0)
    return np.rint(127 * _unit(centred)).astype(np.int8)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-9)


def _sharing_keypoints(records: np.ndarray, families: np.ndarray, seeking: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Seekers and the images that their keypoints vote for most."""
    present = records["scale"] > 0
    owners = np.nonzero(present)[0]
    descriptors = descriptors_of(records[present])
    voters, chosen, distances = near_pairs(descriptors, families[owners], seeking[owners], 2, trees=4, leaf_size=384)
    pairs, pair_of_vote = np.unique(owners[voters] * len(records) + owners[chosen], return_inverse=True)
    # Whole numbers, so that the order of the sum cannot matter. A distant match still counts a little.
    votes = np.bincount(pair_of_vote, np.rint(1000 * np.exp(-distances / _VOTE_DISTANCE)) + 100)
    seekers, others = np.divmod(pairs, len(records))
    best = best_of_each(seekers, votes, _BY_KEYPOINTS)
    return seekers[best], others[best]


def best_of_each(owners: np.ndarray, scores: np.ndarray, count: int) -> np.ndarray:
    """The indices of each owner's `count` highest scores."""
    order = np.lexsort((-scores, owners))
    ranks = np.arange(len(order)) - np.searchsorted(owners[order], owners[order])
    return order[ranks < count]
