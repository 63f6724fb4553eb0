"""Where a score starts to count as an occurrence."""

import numpy as np

from mining.validation import statistics

# In a category that is half of all images, firing everywhere has a fine F1. Judge it as if it were rarer.
_LARGEST_SHARE = 0.1
FEWEST_MARKED = 3  # images
LARGEST_MARKED_SHARE = 0.7  # of the category
MARK_RATE_RATIO = 4  # inside the category against outside it
_MARK_GAP = 0.6  # of the spread from the median score to the highest under the gap


def standing_out(frequency: np.ndarray, other_rate: np.ndarray, share: float) -> np.ndarray:
    """The F1 of what has these rates inside and outside a category, or zero if it is not much more frequent inside."""
    f1 = statistics.f1(frequency, statistics.precision(frequency, other_rate, np.array(min(share, _LARGEST_SHARE))))
    return f1 * (frequency >= statistics.LEAST_RATE_RATIO * other_rate)


def best_thresholds(own: np.ndarray, other: np.ndarray, share: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For scores of [images, patterns] inside and outside a category: thresholds, their F1, and which are marks.

    A threshold gives the best F1, except that of a mark. A logo in a third of a category would gain F1 by also
    firing on whatever looks most like it in the other two thirds, so its threshold stays in the gap above those.
    """
    scores = np.concatenate([own, other])
    order = np.argsort(-scores, axis=0, kind="stable")
    ranked = np.take_along_axis(scores, order, axis=0)
    hits, other_hits = np.cumsum(order < len(own), axis=0)[:-1], np.cumsum(order >= len(own), axis=0)[:-1]
    frequency, other_rate = hits / len(own), other_hits / len(other)
    gaps = ranked[:-1] - ranked[1:]
    f1 = standing_out(frequency, other_rate, share) * (gaps > 0)

    spread = ranked[1:] - np.median(other, axis=0)
    marked = (hits >= FEWEST_MARKED) & (frequency <= LARGEST_MARKED_SHARE)
    marked &= (frequency >= MARK_RATE_RATIO * other_rate) & (spread > 0) & (gaps > _MARK_GAP * spread)
    is_mark, patterns = marked.sum(axis=0) > 0, np.arange(scores.shape[1])
    cut = np.where(is_mark, (gaps * marked).argmax(axis=0), f1.argmax(axis=0))
    middle = (ranked[cut, patterns] + ranked[cut + 1, patterns]) / 2
    # One faint copy of a mark would pull the gap's middle down among the look-alikes of unseen images.
    halfway = (ranked[cut // 2, patterns] + np.median(other, axis=0)) / 2
    return np.where(is_mark, halfway.clip(middle, ranked[cut, patterns]), middle), f1[cut, patterns], is_mark
