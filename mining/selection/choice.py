"""Which candidates become patterns, and in what order."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from mining.geometry.boxes import area
from mining.geometry.repeats import is_repeat
from mining.miners.base import Arrays, Miner, Task, pattern_count, take
from mining.selection.evidence import Evidence, gather_evidence, widen
from mining.selection.locality import LocalityCheck
from mining.selection.shortcuts import ShortcutFinder
from mining.settings import SelectionSettings


@dataclass(frozen=True)
class Selection:
    detectors: Arrays  # best first
    findings: list[dict[str, Any]]  # for each, columns of the patterns table


def select(miner: Miner[Any], task: Task, candidates: Arrays, settings: SelectionSettings) -> Selection:
    """The candidates that stand out, are local, repeat no better one and have their evidence in their boxes."""
    if not pattern_count(candidates):
        return Selection({}, [])
    evidence = gather_evidence(miner, task, candidates, settings)
    merit = evidence.f1 + miner.focus_weight * (evidence.focus + evidence.sameness)
    order = np.lexsort((-merit, ~evidence.is_mark))  # marks first: their F1 is low by nature
    chooser = _Chooser(evidence, LocalityCheck(miner, task, evidence, settings), settings)
    # A candidate can fire in the right images and point at anything there, because every token knows its image.
    best_sameness = evidence.sameness.max(where=(evidence.f1 > 0) & ~evidence.is_rigid, initial=0)
    eligible = (evidence.f1 > 0) & (evidence.sameness >= settings.least_sameness * best_sameness)
    if near_misses := chooser.consider(order[eligible[order]].tolist()):
        chooser.consider(widen(miner, task, evidence, np.array(near_misses), settings).tolist())

    kept = sorted(chooser.localities, key=lambda pattern: -merit[pattern])
    shortcuts, findings = ShortcutFinder(task.own, settings), []
    for pattern in kept:
        reason = shortcuts.reason(*evidence.occurrences(pattern))
        role = "subject" if reason is None else "mark" if evidence.is_rigid[pattern] else "background"
        flags = {"role": role, "likely_shortcut": reason is not None, "shortcut_reason": reason}
        findings.append({"locality": chooser.localities[pattern]} | flags)
    return Selection(take(evidence.detectors, kept), findings)


class _Chooser:
    """Goes down a ranking of candidates. `localities` holds those that it has kept."""

    def __init__(self, evidence: Evidence, check: LocalityCheck, settings: SelectionSettings) -> None:
        self._evidence, self._check, self._settings = evidence, check, settings
        self._checks_used: Counter[bool] = Counter()  # by marks, and by the others
        self.localities: dict[int, float | None] = {}

    def consider(self, order: list[int]) -> list[int]:
        """Keep the candidates that pass. Gives those that failed the locality check with some evidence in their boxes.

        Candidates are checked in batches. If one fails, the repeats that it suppressed are checked next.
        """
        near_misses = []
        while batch := self._next_batch(order):
            for pattern, locality in self._check(batch).items():
                if locality is None or locality >= self._check.thresholds[pattern]:
                    self.localities[pattern] = locality
                elif not self.localities.keys() >= set(batch[pattern]):
                    del batch[pattern]  # its crops left out a candidate that has failed, so check it again
                elif locality > 0:
                    near_misses.append(pattern)
            order = [pattern for pattern in order if pattern not in batch]
        return near_misses

    def _next_batch(self, order: list[int]) -> dict[int, list[int]]:
        """Candidates to check, each with the better patterns that its crops must leave out.

        Whatever lies next to a rigid pattern, such as a logo, would pass the check with its help.
        """
        batch: dict[int, list[int]] = {}
        is_mark, settings = self._evidence.is_mark, self._settings
        for pattern in order:
            better, kind = [*self.localities, *batch], bool(is_mark[pattern])
            has_room = kind or np.count_nonzero(~is_mark[better]) < settings.most_patterns
            if (
                has_room
                and self._checks_used[kind] < settings.locality_checks
                and self._is_local_and_new(pattern, better)
            ):
                self._checks_used[kind] += 1
                batch[pattern] = [other for other in better if self._evidence.is_rigid[other]]
        return batch

    def _is_local_and_new(self, pattern: int, better: list[int]) -> bool:
        evidence = self._evidence
        images, boxes = evidence.occurrences(pattern)
        others = evidence.boxes[images][:, better] * evidence.occurs[images][:, better, None]
        return bool(np.median(area(boxes)) <= self._settings.largest_area and not is_repeat(boxes, others).any())
