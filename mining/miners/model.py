"""A fitted method: all that is needed to find its patterns in any image."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from mining.execution.batching import chunks
from mining.features.maps import Features
from mining.geometry.instances import Instances
from mining.miners.base import Arrays, Detections, Miner, take

PATTERNS_AT_ONCE = 1024  # bounds the memory of the response maps


@dataclass(frozen=True)
class Model:
    miner: Miner[Any]
    shared: Arrays
    detectors: Arrays
    targets: list[str]  # the name of each pattern's; a target's patterns are together, best first
    everywhere: Sequence[int] = ()  # the patterns that mining looks for in the images of all targets

    def __len__(self) -> int:
        return len(self.targets)

    @property
    def thresholds(self) -> np.ndarray:
        return self.detectors.get("threshold", np.zeros(0, np.float32))

    def patterns_of(self, targets: Iterable[str]) -> list[int]:
        return [pattern for name in targets for pattern in self._by_target.get(name, [])]

    def patterns_met(self, targets: Iterable[str]) -> np.ndarray:
        """By an image of these targets, in mining."""
        return np.unique(np.array([*self.patterns_of(targets), *self.everywhere], np.intp))

    def subset(self, patterns: Sequence[int] | np.ndarray) -> "Model":
        targets = [self.targets[pattern] for pattern in patterns]
        return replace(self, detectors=take(self.detectors, patterns), targets=targets, everywhere=())

    def with_threshold(self, threshold: float) -> "Model":
        """At infinity `detect` spends no time on boxes, and at minus infinity it gives them all."""
        return replace(self, detectors=self.detectors | {"threshold": np.full(len(self), threshold, np.float32)})

    def detect(self, features: Features, patterns: np.ndarray | None = None) -> Detections:
        """The best score and box in each image, of all patterns or of those given."""
        patterns = np.arange(len(self)) if patterns is None else patterns
        scores = np.zeros((len(features), len(patterns)), np.float32)
        boxes = np.zeros((*scores.shape, 4), np.float32)
        for part in chunks(np.arange(len(patterns)), PATTERNS_AT_ONCE):
            scores[:, part], boxes[:, part] = self.miner.detect(
                self.shared, take(self.detectors, patterns[part]), features
            )
        return Detections(scores, boxes)

    def instances(self, features: Features, patterns: np.ndarray) -> Instances:
        """Every place where these patterns occur. Those of one pattern in one image are together, best first."""
        parts = []
        for part in chunks(patterns, PATTERNS_AT_ONCE):
            found = self.miner.instances(self.shared, take(self.detectors, part), features)
            parts.append(found._replace(pattern=part[found.pattern]))
        return Instances.joined(parts)

    @cached_property
    def _by_target(self) -> dict[str, list[int]]:
        patterns = defaultdict(list)
        for pattern, target in enumerate(self.targets):
            patterns[target].append(pattern)
        return dict(patterns)
