"""The held-out figures of patterns, from counts. Every argument is an array with one entry a pattern."""

import numpy as np
import scipy  # its `stats` loads on first use, which saves `match` a second

FALSE_DISCOVERY_RATE = 0.05
LEAST_RATE_RATIO = 2
LEAST_COLLECTION_FREQUENCY = 0.25


def rate(hits: np.ndarray, images: np.ndarray) -> np.ndarray:
    """NaN where there is nothing to divide by."""
    return np.divide(hits, images, out=np.full(np.shape(hits), np.nan), where=images > 0)


def precision(frequency: np.ndarray, other_rate: np.ndarray, share: np.ndarray) -> np.ndarray:
    """Bayes' rule: the chance that an image with the pattern is of the category. Zero if it never occurs."""
    own, total = frequency * share, frequency * share + other_rate * (1 - share)
    return np.where(total == 0, 0.0, rate(own, total))


def f1(frequency: np.ndarray, precision: np.ndarray) -> np.ndarray:
    return 2 * frequency * precision / np.maximum(frequency + precision, 1e-12)


def wilson_interval(hits: np.ndarray, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The 95% interval of a share. Unlike the normal one, it holds near 0 and 1 and for few images."""
    z = 1.959964
    centre = (hits + z**2 / 2) / (images + z**2)
    reach = z / (images + z**2) * np.sqrt(hits * (images - hits) / np.maximum(images, 1) + z**2 / 4)
    return np.where(hits == 0, 0.0, centre - reach), np.where(hits == images, 1.0, centre + reach)


def fisher_p(hits: np.ndarray, images: np.ndarray, other_hits: np.ndarray, others: np.ndarray) -> np.ndarray:
    """One-sided: the chance of so many hits inside the category if it made no difference."""
    return np.nan_to_num(scipy.stats.hypergeom.sf(hits - 1, images + others, hits + other_hits, images), nan=1.0)


def recurrence_p(hits: np.ndarray, images: np.ndarray) -> np.ndarray:
    """For a pattern without a category: the chance of so many hits if it were in only a quarter of all images."""
    return scipy.stats.binom.sf(hits - 1, images, LEAST_COLLECTION_FREQUENCY)


def confirmed(
    q_value: np.ndarray, hits: np.ndarray, images: np.ndarray, other_hits: np.ndarray, others: np.ndarray
) -> np.ndarray:
    """Without other images, as for a pattern that has no category, the q-value alone decides."""
    return (q_value <= FALSE_DISCOVERY_RATE) & (hits * others >= LEAST_RATE_RATIO * other_hits * images)


def q_values(p_values: np.ndarray) -> np.ndarray:
    return scipy.stats.false_discovery_control(np.clip(p_values, 0, 1), method="bh") if len(p_values) else p_values
