"""Which candidates become patterns, and in what order."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from mining.geometry.boxes import area, centres
from mining.geometry.cells import cells_at
from mining.miners.base import FIT_F1, Arrays, Miner, Task, pattern_count, take
from mining.selection.evidence import Evidence, gather_evidence, widen
from mining.selection.locality import LocalityCheck
from mining.selection.roles import is_background, role_of
from mining.settings import SelectionSettings


@dataclass(frozen=True)
class Selection:
    detectors: Arrays  # best first, and those on the subject before all others
    findings: list[dict[str, Any]]  # for each, columns of the patterns table


def select(miner: Miner[Any], task: Task, candidates: Arrays, settings: SelectionSettings) -> Selection:
    """The candidates that stand out, are local, repeat no better one and have their evidence in their boxes."""
    if not pattern_count(candidates):
        return Selection({}, [])
    evidence = gather_evidence(miner, task, candidates, settings)
    merit = evidence.f1 + miner.focus_weight * (evidence.focus + evidence.sameness)
    if task.ownership:
        merit += settings.ownership_weight * _ownership(task, evidence)
    # What lies near a spot is judged without it. Marks come next: their F1 is low by nature.
    order = np.lexsort((-merit, ~evidence.is_mark, ~evidence.is_spot))
    chooser = _Chooser(task, evidence, LocalityCheck(miner, task, evidence, settings), settings)
    # A candidate can fire in the right images and point at anything there, because every token knows its image.
    best_sameness = evidence.sameness.max(where=(evidence.f1 > 0) & ~evidence.is_rigid, initial=0)
    eligible = (evidence.f1 > 0) & (evidence.is_spot | (evidence.sameness >= settings.least_sameness * best_sameness))
    if near_misses := chooser.consider(order[eligible[order]].tolist()):
        chooser.consider(widen(miner, task, evidence, np.array(near_misses), settings).tolist())

    roles = {pattern: role_of(task, evidence, pattern, settings) for pattern in chooser.localities}
    kept = sorted(roles, key=lambda pattern: (roles[pattern].name != "subject", -merit[pattern]))
    findings = [{"locality": chooser.localities[pattern]} | roles[pattern].columns for pattern in kept]
    return Selection(take(evidence.detectors | {FIT_F1: evidence.f1.astype(np.float32)}, kept), findings)


def _ownership(task: Task, evidence: Evidence) -> np.ndarray:
    """For each pattern, the mean of the task's `ownership` at its occurrences."""
    heights = cells_at(task.ownership, centres(evidence.boxes))
    return (heights * evidence.occurs).sum(axis=0) / np.maximum(evidence.occurs.sum(axis=0), 1)


class _Chooser:
    """Goes down a ranking of candidates. `localities` holds those that it has kept."""

    def __init__(self, task: Task, evidence: Evidence, check: LocalityCheck, settings: SelectionSettings) -> None:
        self._task, self._evidence, self._check, self._settings = task, evidence, check, settings
        self._checks_used: Counter[str] = Counter()  # by group
        self._groups: dict[int, str] = {}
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
        for pattern in order:
            better = [*self.localities, *batch]
            self._groups[pattern] = group = self._group(pattern)
            if self._has_room(group, better) and self._is_local_and_new(pattern, better):
                self._checks_used[group] += 1
                batch[pattern] = [other for other in better if self._evidence.is_rigid[other]]
        return batch

    def _group(self, pattern: int) -> str:
        """Each group has its own places and checks, so that none crowds out another."""
        if self._evidence.is_mark[pattern]:
            return "mark"
        return "background" if is_background(self._task, self._evidence, pattern) else "subject"

    def _has_room(self, group: str, better: list[int]) -> bool:
        settings = self._settings
        places, checks = settings.most_patterns, settings.locality_checks
        if group == "background":
            places, checks = settings.most_backgrounds, checks * settings.most_backgrounds // places
        taken = sum(self._groups[other] == group for other in better)
        return self._checks_used[group] < checks and (group == "mark" or taken < places)

    def _is_local_and_new(self, pattern: int, better: list[int]) -> bool:
        evidence = self._evidence
        is_local = np.median(area(evidence.occurrences(pattern)[1])) <= self._settings.largest_area
        return bool(is_local and not evidence.repeats(pattern, better))
