"""Where a score starts to count as an occurrence."""

import numpy as np

from mining import statistics

# In a category that is half of all images, firing everywhere has a fine F1. Judge it as if it were rarer.
_LARGEST_SHARE = 0.1


def best_thresholds(own: np.ndarray, other: np.ndarray, share: float) -> tuple[np.ndarray, np.ndarray]:
    """For scores of [images, patterns] inside and outside a category: each pattern's threshold, and its F1."""
    scores = np.concatenate([own, other])
    order = np.argsort(-scores, axis=0, kind="stable")
    ranked = np.take_along_axis(scores, order, axis=0)
    frequency = np.cumsum(order < len(own), axis=0)[:-1] / len(own)
    other_rate = np.cumsum(order >= len(own), axis=0)[:-1] / len(other)
    f1 = statistics.f1(frequency, statistics.precision(frequency, other_rate, np.array(min(share, _LARGEST_SHARE))))
    f1[(ranked[:-1] == ranked[1:]) | (frequency < statistics.LEAST_RATE_RATIO * other_rate)] = 0
    cut, patterns = f1.argmax(axis=0), np.arange(scores.shape[1])
    return (ranked[cut, patterns] + ranked[cut + 1, patterns]) / 2, f1[cut, patterns]
