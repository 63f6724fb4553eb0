"""What bounds a search: the support that a pattern needs, which rises as better ones are found, and the limits."""

from dataclasses import dataclass

import numpy as np

from mining.errors import InputError


@dataclass(frozen=True)
class Limits:
    """Bounds on a search. None reads a clock, so a search that is cut short still gives the same result every time."""

    patterns: int | None = None  # In the result. By default 1,000,000, or with a budget twice the budget plus 10,000.
    nodes: int = 128  # In one pattern.
    occurrences: int = 2**27  # Held for the patterns of one size, at four bytes each. Two sizes are held at once.
    work: int = 10**10  # Look-ups in the grids, or their equivalent in other work.

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if (name, value) != ("patterns", None) and not (isinstance(value, int | np.integer) and value >= 1):
                raise InputError(f"The limit on {name} must be a positive integer, not {value!r}.")


class Bounds:
    def __init__(self, grids: int, support: int, budget: int | None, limits: Limits) -> None:
        self.support = support  # What the result promises: all patterns that are this frequent.
        self.floor = support  # What a new pattern needs. Higher than `support` once the result is full.
        self.limits = limits
        self.most_patterns = limits.patterns or (1_000_000 if budget is None else 2 * budget + 10_000)
        self._budget = budget
        self._histogram = np.zeros(grids + 1, np.int64)
        self._work_left = limits.work
        self._best_loss: dict[str, int] = {}

    @property
    def cut_by(self) -> tuple[str, ...]:
        """The limits that may have cost the result a pattern. A loss below the final support is no loss."""
        return tuple(sorted(limit for limit, support in self._best_loss.items() if support >= self.support))

    def record(self, supports: np.ndarray) -> None:
        """Takes note of new patterns, and raises the support as far as they allow."""
        self._histogram += np.bincount(supports, minlength=len(self._histogram))
        if self._budget is not None:
            self.support = max(self.support, self._support_of_rank(self._budget))
        overflow = self._support_of_rank(self.most_patterns + 1)
        self._lose("patterns", overflow)
        self.floor = max(self.support, overflow + 1)

    def small_enough(self, steps: np.ndarray) -> np.ndarray:
        """Which of these patterns are within the limit on nodes."""
        small = steps["nodes"] <= self.limits.nodes
        if not small.all():
            self._lose("nodes", steps["support"][~small].max())
        return small

    def affordable(self, steps: np.ndarray, work: np.ndarray) -> np.ndarray | slice:
        """Which of these patterns to extend: all, or the most frequent that fit. Their work counts as spent."""
        needs = {
            "occurrences": (steps["places"], self.limits.occurrences),
            "patterns": (np.ones_like(work), self.most_patterns),
            "work": (work, self._work_left),
        }
        chosen: np.ndarray | slice = slice(None)
        if any(need.sum() > available for need, available in needs.values()):
            order = np.argsort(-steps["support"], kind="stable")
            fitting = {
                name: int((need[order].cumsum() <= available).sum()) for name, (need, available) in needs.items()
            }
            tightest = min(fitting, key=fitting.__getitem__)
            self._lose(tightest, steps["support"][order[fitting[tightest]]])
            chosen = np.sort(order[: fitting[tightest]])
        self._work_left -= int(work[chosen].sum())
        return chosen

    def _support_of_rank(self, rank: int) -> int:
        """The support of the pattern that is `rank`-th most frequent so far, or 0 if there are fewer."""
        return max(0, len(self._histogram) - 1 - int(self._histogram[::-1].cumsum().searchsorted(rank)))

    def _lose(self, limit: str, support: int) -> None:
        self._best_loss[limit] = max(self._best_loss.get(limit, 0), support)
