"""GriMA behind the interface of all miners."""

from collections.abc import Sequence
from itertools import combinations, compress

import numpy as np

from mining.features.maps import Features
from mining.geometry.instances import Instances
from mining.grids import Patterns, merge_patterns
from mining.grids.holes import hollowed
from mining.grids.inputs import HOLE
from mining.grids.patterns import LABEL
from mining.miners.base import Arrays, Description, Detections, Miner, Sample, Task
from mining.miners.grima.choice import distinctive, presence
from mining.miners.grima.detectors import (
    all_occurrences,
    as_detectors,
    as_patterns,
    best_occurrences,
    response_maps,
    word_likeness,
)
from mining.miners.grima.folds import mine_fold, outside_fold
from mining.miners.grima.options import GrimaOptions
from mining.miners.grima.words import fit_vocabulary, nearest_words
from mining.miners.places import overlaid_cells

_WORDS_PER_CATEGORY = 36
_WORD_RANGE = 100, 2048


class Grima(Miner[GrimaOptions]):
    options_type = GrimaOptions
    placement = "tasks"
    focus_weight = 0.1  # a match is all or nothing, so a second one says little against the first

    def prepare(self, sample: Sample, seed: int) -> Arrays:
        categories = {name for names in sample.categories for name in names}
        words = self.options.words or int(np.clip(_WORDS_PER_CATEGORY * len(categories), *_WORD_RANGE))
        return fit_vocabulary(sample.features.tokens(), words, seed)

    @property
    def folds(self) -> int:
        return self.options.folds

    def fit(self, task: Task) -> Arrays:
        grids = _own_grids(task)
        training = list(compress(grids, outside_fold(len(grids), task.fold, self.folds)))
        mined = mine_fold(training, self.options.budget, self.options.most_nodes)
        cut_short = np.array(bool(set(mined.cut_by) - {"nodes"}))  # the size is a choice, not a loss
        return as_detectors(mined.patterns, self.options.most_nodes) | {"cut_short": cut_short}

    def combine(self, task: Task, fitted: list[Arrays]) -> Arrays:
        merged, indices = merge_patterns([as_patterns(part) for part in fitted])
        folds = np.bincount(np.concatenate(indices), minlength=len(merged))
        stable = np.flatnonzero(2 * folds > len(fitted))
        own, reference = _own_grids(task), _word_grids(task.reference, task.shared)
        is_background = _on_background(merged.take(stable), own, task.prominence)
        ranked = distinctive(merged.take(stable), own, reference, task.share, is_background, self.options.candidates)
        chosen = stable[ranked]
        patterns = merged.take(chosen)
        return as_detectors(patterns, self.options.most_nodes) | {
            "folds": folds[chosen],
            "folds_cut_short": np.full(len(chosen), sum(int(part["cut_short"]) for part in fitted)),
            "support": presence(patterns, own).sum(axis=0),
        }

    def respond(self, shared: Arrays, detectors: Arrays, features: Features) -> np.ndarray:
        return response_maps(detectors, features.derived(nearest_words, shared))

    def detect(self, shared: Arrays, detectors: Arrays, features: Features) -> Detections:
        return best_occurrences(detectors, features.derived(nearest_words, shared))

    def instances(self, shared: Arrays, detectors: Arrays, features: Features) -> Instances:
        return all_occurrences(detectors, features.derived(nearest_words, shared))

    def likeness(self, shared: Arrays, detectors: Arrays, features: Features) -> np.ndarray:
        """A zoom moves the cells and changes some of their words, so an exact match would fail nearly every crop."""
        return word_likeness(detectors, shared, features.maps)

    def describe(self, detector: Arrays) -> Description:
        [pattern] = as_patterns({name: array[None] for name, array in detector.items()})
        cells = [[*cell, word] for cell, word in np.ndenumerate(pattern.labels.astype(object)) if word >= 0]
        edges = [
            [i, j] for (i, a), (j, b) in combinations(enumerate(cells), 2) if abs(a[0] - b[0]) + abs(a[1] - b[1]) == 1
        ]
        facts = {name: int(detector[name]) for name in ("folds", "folds_cut_short", "support")}
        return Description("grid", {"code": pattern.code, "cells": cells, "edges": edges} | facts)


def _on_background(patterns: Patterns, grids: list[np.ndarray], prominence: Sequence[np.ndarray]) -> np.ndarray:
    """For each pattern, whether its words lie on the background in these grids, on the whole."""
    if not prominence or not len(patterns):
        return np.zeros(len(patterns), bool)
    words, values = (np.concatenate([each.ravel() for each in maps]) for maps in (grids, prominence))
    by_word = np.bincount(words[words != HOLE], values[words != HOLE]) / np.bincount(words[words != HOLE]).clip(min=1)
    return np.add.reduceat(by_word[patterns.steps[:, LABEL]], patterns.starts[:-1]) < 0


def _own_grids(task: Task) -> list[np.ndarray]:
    """With holes under the overlays too."""
    grids = _word_grids(task.own, task.shared)
    return [np.where(overlaid, HOLE, grid) for grid, overlaid in zip(grids, overlaid_cells(task), strict=True)]


def _word_grids(sample: Sample, vocabulary: Arrays) -> list[np.ndarray]:
    """Each image's words, with holes cut."""
    return sample.features.each(lambda batch: hollowed(batch.derived(nearest_words, vocabulary).words))
