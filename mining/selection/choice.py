"""Which candidates become patterns, and in what order."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from mining.geometry.boxes import area, iou
from mining.miners.base import UNSEEN_SCORES, Arrays, Miner, Task, pattern_count, take
from mining.selection.evidence import WIDE, Evidence, gather_evidence, recut
from mining.selection.locality import LocalityCheck
from mining.selection.shortcuts import ShortcutFinder

LARGEST_AREA = 0.25  # of the median box, as a share of the image
_SAME_PLACE = 0.4  # IoU; below the 0.5 that defines a repeat, since unseen images overlap a little differently
_SHORTLIST = 24  # locality checks for a category, each of a few small crops; and as many again for its marks
_MOST_PATTERNS = 15  # for a category, besides its marks
_NEAR_MISS = 0.15  # a locality that earns another try with wider boxes
_LOCALITY_WEIGHT = 0.2


@dataclass(frozen=True)
class Selection:
    detectors: Arrays  # best first
    findings: list[dict[str, Any]]


def select(miner: Miner[Any], task: Task, candidates: Arrays) -> Selection:
    if not pattern_count(candidates):
        return Selection({}, [])
    detectors = {name: array for name, array in candidates.items() if name != UNSEEN_SCORES}
    evidence = gather_evidence(miner, task, detectors, candidates.get(UNSEEN_SCORES))
    merit = evidence.f1 + miner.focus_weight * (evidence.focus + evidence.sameness)
    order = np.lexsort((-merit, ~evidence.is_mark))  # a mark's F1 is low by nature
    sieve = _Sieve(evidence, LocalityCheck(miner, task, detectors, evidence))
    if near_misses := sieve.admit(order[evidence.f1[order] > 0].tolist()):
        sieve.admit(recut(miner, task, detectors, evidence, np.array(near_misses), WIDE).tolist())

    localities = sieve.localities
    kept = sorted(localities, key=lambda pattern: -merit[pattern] - _LOCALITY_WEIGHT * min(localities[pattern] or 0, 1))
    shortcuts = ShortcutFinder(task.own)
    reasons = [shortcuts.reason(*evidence.occurrences(pattern)) for pattern in kept]
    findings = [
        {"locality": localities[pattern], "likely_shortcut": reason is not None, "shortcut_reason": reason}
        | ({"role": "mark" if evidence.is_crisp[pattern] else "background"} if reason else {})
        for pattern, reason in zip(kept, reasons, strict=True)
    ]
    return Selection(take(detectors | {"threshold": evidence.thresholds, "level": evidence.levels}, kept), findings)


class _Sieve:
    """Keeps the patterns whose evidence is in their boxes, and that repeat none kept before."""

    def __init__(self, evidence: Evidence, check: LocalityCheck) -> None:
        self._evidence, self._check = evidence, check
        self._checked: Counter[bool] = Counter()
        self.localities: dict[int, float | None] = {}

    def admit(self, order: list[int]) -> list[int]:
        """Returns the near misses. Crops are embedded in waves; one that fails gives its repeats a turn in the next."""
        near_misses = []
        while wave := self._next_wave(order):
            for pattern, locality in self._check(wave).items():
                if locality is None or locality >= self._check.bars[pattern]:
                    self.localities[pattern] = locality
                elif not self.localities.keys() >= set(wave[pattern]):
                    del wave[pattern]  # it was hidden behind one that failed, so it has another turn
                elif locality >= _NEAR_MISS:
                    near_misses.append(pattern)
            order = [pattern for pattern in order if pattern not in wave]
        return near_misses

    def _next_wave(self, order: list[int]) -> dict[int, list[int]]:
        """Whatever lies next to a mark or a stamp would pass the check with its help, so those are hidden from it."""
        wave: dict[int, list[int]] = {}
        evidence = self._evidence
        for pattern in order:
            better, is_mark = [*self.localities, *wave], bool(evidence.is_mark[pattern])
            has_room = is_mark or np.count_nonzero(~evidence.is_mark[better]) < _MOST_PATTERNS
            if has_room and self._checked[is_mark] < _SHORTLIST and _is_new(evidence, pattern, better):
                self._checked[is_mark] += 1
                wave[pattern] = [other for other in better if evidence.is_crisp[other]]
        return wave


def _is_new(evidence: Evidence, pattern: int, kept: list[int]) -> bool:
    """Local, and in most of its images somewhere else than each of the patterns kept so far."""
    images, boxes = evidence.occurrences(pattern)
    same = (iou(boxes[:, None], evidence.boxes[images][:, kept]) > _SAME_PLACE) & evidence.occurs[images][:, kept]
    return bool(np.median(area(boxes)) <= LARGEST_AREA and not (same.mean(axis=0) > 0.5).any())
