"""Which candidates become patterns, and in what order."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mining.boxes import area, iou
from mining.miners.base import UNSEEN_SCORES, Arrays, Miner, Task, pattern_count, take
from mining.selection.evidence import Evidence, gather_evidence
from mining.selection.locality import LEAST_LOCALITY, LocalityCheck
from mining.selection.shortcuts import ShortcutFinder

LARGEST_AREA = 0.25  # of the median box, as a share of the image
_SAME_PLACE = 0.4  # IoU; below the 0.5 that defines a repeat, since unseen images overlap a little differently
_SHORTLIST = 24  # locality checks for a category, each of a few small crops
_SHORTLIST_OF_MARKS = 12  # on top of those, since a mark's F1 is low by nature
_FOCUS_WEIGHT = 0.5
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
    merit = evidence.f1 + _FOCUS_WEIGHT * evidence.focus
    order = np.lexsort((-merit, ~evidence.is_mark))
    localities = _local_and_distinct(
        evidence, order[evidence.f1[order] > 0].tolist(), LocalityCheck(miner, task, detectors)
    )
    kept = sorted(localities, key=lambda pattern: -merit[pattern] - _LOCALITY_WEIGHT * min(localities[pattern], 1))
    shortcuts = ShortcutFinder(task.own)
    reasons = [shortcuts.reason(*evidence.occurrences(pattern)) for pattern in kept]
    findings = [
        {"locality": localities[pattern], "likely_shortcut": reason is not None, "shortcut_reason": reason}
        for pattern, reason in zip(kept, reasons, strict=True)
    ]
    return Selection(take(detectors | {"threshold": evidence.thresholds, "level": evidence.levels}, kept), findings)


def _local_and_distinct(evidence: Evidence, order: list[int], check: LocalityCheck) -> dict[int, float]:
    """The localities of the patterns that are kept. A pattern that fails gives its repeats a turn, in the next wave."""
    checks_left = {False: _SHORTLIST, True: _SHORTLIST_OF_MARKS}
    kept: dict[int, float] = {}
    while True:
        wave: list[int] = []
        for pattern in order:
            is_mark = bool(evidence.is_mark[pattern])
            if checks_left[is_mark] and _is_new(evidence, pattern, [*kept, *wave]):
                checks_left[is_mark] -= 1
                wave.append(pattern)
        if not wave:
            return kept
        found = zip(wave, check(evidence, np.array(wave)).tolist(), strict=True)
        kept |= {pattern: locality for pattern, locality in found if locality >= LEAST_LOCALITY}
        order = [pattern for pattern in order if pattern not in wave]


def _is_new(evidence: Evidence, pattern: int, kept: list[int]) -> bool:
    """Local, and in most of its images somewhere else than each of the patterns kept so far."""
    images, boxes = evidence.occurrences(pattern)
    same = (iou(boxes[:, None], evidence.boxes[images][:, kept]) > _SAME_PLACE) & evidence.occurs[images][:, kept]
    return bool(np.median(area(boxes)) <= LARGEST_AREA and not (same.mean(axis=0) > 0.5).any())
