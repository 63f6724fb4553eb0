"""Which candidates become patterns, and in what order."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mining.boxes import area, iou
from mining.miners.base import UNSEEN_SCORES, Arrays, Miner, Task, pattern_count, take
from mining.selection.evidence import Evidence, gather_evidence
from mining.selection.locality import LEAST_LOCALITY, locality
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
    checks_left = {False: _SHORTLIST, True: _SHORTLIST_OF_MARKS}
    localities: dict[int, float] = {}
    for pattern in np.lexsort((-merit, ~evidence.is_mark)).tolist():
        is_mark = bool(evidence.is_mark[pattern])
        if evidence.f1[pattern] and checks_left[is_mark] and _is_new(evidence, pattern, list(localities)):
            checks_left[is_mark] -= 1
            if (found := locality(miner, task, take(detectors, [pattern]), evidence, pattern)) >= LEAST_LOCALITY:
                localities[pattern] = found

    kept = sorted(localities, key=lambda pattern: -merit[pattern] - _LOCALITY_WEIGHT * min(localities[pattern], 1))
    shortcuts = ShortcutFinder(task.own)
    reasons = [shortcuts.reason(*evidence.occurrences(pattern)) for pattern in kept]
    findings = [
        {"locality": localities[pattern], "likely_shortcut": reason is not None, "shortcut_reason": reason}
        for pattern, reason in zip(kept, reasons, strict=True)
    ]
    return Selection(take(detectors | {"threshold": evidence.thresholds}, kept), findings)


def _is_new(evidence: Evidence, pattern: int, kept: list[int]) -> bool:
    """Local, and in most of its images somewhere else than each of the patterns kept so far."""
    images, boxes = evidence.occurrences(pattern)
    same = (iou(boxes[:, None], evidence.boxes[images][:, kept]) > _SAME_PLACE) & evidence.occurs[images][:, kept]
    return bool(np.median(area(boxes)) <= LARGEST_AREA and not (same.mean(axis=0) > 0.5).any())
