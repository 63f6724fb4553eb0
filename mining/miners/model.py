"""A fitted method: all that is needed to find its patterns in any image."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from mining.features.maps import Features
from mining.miners.base import Arrays, Detections, Miner, take

PATTERNS_AT_ONCE = 1024  # bounds the memory of the response maps


@dataclass(frozen=True)
class Model:
    miner: Miner[Any]
    shared: Arrays
    detectors: Arrays
    categories: list[str | None]  # of each pattern; best first within a category

    def __len__(self) -> int:
        return len(self.categories)

    @property
    def thresholds(self) -> np.ndarray:
        return self.detectors.get("threshold", np.zeros(0, np.float32))

    def patterns_of(self, categories: Iterable[str]) -> list[int]:
        """The patterns of these categories, and the collection-wide ones."""
        return [pattern for name in (None, *categories) for pattern in self._by_category.get(name, [])]

    def subset(self, patterns: Sequence[int] | np.ndarray) -> "Model":
        categories = [self.categories[pattern] for pattern in patterns]
        return replace(self, detectors=take(self.detectors, patterns), categories=categories)

    def with_threshold(self, threshold: float) -> "Model":
        """At infinity `detect` spends no time on boxes, and at minus infinity it gives them all."""
        return replace(self, detectors=self.detectors | {"threshold": np.full(len(self), threshold, np.float32)})

    def detect(self, features: Features, patterns: np.ndarray | None = None) -> Detections:
        """Scores and boxes of all patterns, or of those given."""
        patterns = np.arange(len(self)) if patterns is None else patterns
        scores = np.zeros((len(features), len(patterns)), np.float32)
        boxes = np.zeros((*scores.shape, 4), np.float32)
        for start in range(0, len(patterns), PATTERNS_AT_ONCE):
            part = slice(start, start + PATTERNS_AT_ONCE)
            found = self.miner.detect(self.shared, take(self.detectors, patterns[part]), features)
            scores[:, part], boxes[:, part] = found.scores, found.boxes
        return Detections(scores, boxes)

    @cached_property
    def _by_category(self) -> dict[str | None, list[int]]:
        patterns = defaultdict(list)
        for pattern, category in enumerate(self.categories):
            patterns[category].append(pattern)
        return dict(patterns)
