"""From the thousands of frequent patterns of a category to a few that set it apart and do not repeat each other."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from mining.grids import Matcher, Patterns
from mining.miners.places import with_few_backgrounds
from mining.validation.thresholds import standing_out

_SHORTLIST = 1500
_PER_WORD_SET = 2


def presence(patterns: Patterns, grids: Iterable[np.ndarray]) -> np.ndarray:
    return Matcher(patterns).count(grids, threads=1) > 0


def distinctive(
    patterns: Patterns,
    own: Sequence[np.ndarray],
    reference: Sequence[np.ndarray],
    share: float,
    is_background: np.ndarray,
    most: int,
) -> list[int]:
    """The indices of the best patterns by F1 on these grids, of which none lies inside another."""
    merit = standing_out(presence(patterns, own).mean(axis=0), presence(patterns, reference).mean(axis=0), share)
    # Of two patterns that are in the same images, the larger says more.
    ranked = np.lexsort((-np.diff(patterns.starts), -merit))[: np.count_nonzero(merit)]
    shortlist = np.array(with_few_backgrounds(ranked.tolist(), is_background.tolist(), _SHORTLIST))
    if not len(shortlist):
        return []
    distinct = _distinct(patterns.take(shortlist))
    return shortlist[with_few_backgrounds(distinct, is_background[shortlist].tolist(), most)].tolist()


def _distinct(patterns: Patterns) -> Iterator[int]:
    """The indices of those that are neither nested with an earlier one, nor one of many with the same words."""
    drawn = [pattern.labels for pattern in patterns]
    contains = presence(patterns, drawn)
    kept: list[int] = []
    word_sets: list[set[int]] = []
    for index, labels in enumerate(drawn):
        words = set(labels[labels >= 0].tolist())
        nested = contains[index, kept].any() or contains[kept, index].any()
        if not nested and word_sets.count(words) < _PER_WORD_SET:
            kept.append(index)
            word_sets.append(words)
            yield index
