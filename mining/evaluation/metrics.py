"""Figures of a classifier, from [images, classes] arrays of the truth and of its decision values."""

import numpy as np
from scipy import stats
from sklearn.metrics import f1_score

_RESAMPLES = 1000


def is_single_label(truth: np.ndarray) -> bool:
    return bool((truth.sum(axis=1) == 1).all())


def correct(truth: np.ndarray, decisions: np.ndarray) -> np.ndarray:
    return truth[np.arange(len(truth)), decisions.argmax(axis=1)]


def macro_f1(truth: np.ndarray, decisions: np.ndarray) -> float:
    labels = truth.argmax(axis=1)
    return float(f1_score(labels, decisions.argmax(axis=1), labels=np.unique(labels), average="macro"))


def mean_average_precision(truth: np.ndarray, decisions: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Over the classes that occur. One figure, or one for each row of `weights`, [resamples, images]."""
    weights = np.ones(len(truth)) if weights is None else weights
    total, classes = np.zeros(weights.shape[:-1]), np.zeros(weights.shape[:-1])
    for present, values in zip(truth.T, decisions.T, strict=True):
        order = np.argsort(-values, kind="stable")
        last_tied = np.searchsorted(-values[order], -values[order], side="right") - 1
        ranked = weights[..., order]
        found = ranked * present[order]
        precision = (found.cumsum(axis=-1) / np.maximum(ranked.cumsum(axis=-1), 1))[..., last_tied]
        total += (precision * found).sum(axis=-1) / np.maximum(found.sum(axis=-1), 1)
        classes += found.any(axis=-1)
    return total / np.maximum(classes, 1)


def accuracy_difference_interval(first: np.ndarray, second: np.ndarray) -> tuple[float, float]:
    """The 95% interval of first minus second, from which images each got right (Agresti and Min, 2005).

    Half an image is added to each of the four outcomes, so that it has a width even where the two never disagree.
    """
    count = len(first) + 2
    gained, lost = np.count_nonzero(first & ~second) + 0.5, np.count_nonzero(~first & second) + 0.5
    reach = stats.norm.ppf(0.975) * np.sqrt(gained + lost - (gained - lost) ** 2 / count) / count
    return max(float((gained - lost) / count - reach), -1.0), min(float((gained - lost) / count + reach), 1.0)


def precision_difference_interval(truth: np.ndarray, first: np.ndarray, second: np.ndarray) -> tuple[float, float]:
    """The 95% interval of the difference in mean average precision, with both judged on the same resamples."""
    count = len(truth)
    weights = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), _RESAMPLES).astype(np.float32)
    differences = mean_average_precision(truth, first, weights) - mean_average_precision(truth, second, weights)
    low, high = np.quantile(differences, [0.025, 0.975])
    return float(low), float(high)
