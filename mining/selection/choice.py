"""Thresholds, ranks and the folding of duplicates."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mining.boxes import area, iou
from mining.miners.base import Arrays, Miner, Task, pattern_count, take
from mining.selection.thresholds import best_thresholds


@dataclass(frozen=True)
class Selection:
    detectors: Arrays  # best first
    findings: list[dict[str, Any]]


def select(miner: Miner[Any], task: Task, candidates: Arrays) -> Selection:
    count = pattern_count(candidates)
    if not count:
        return Selection({}, [])
    own = miner.detect(task.shared, candidates, task.own.features)
    other = miner.detect(task.shared, candidates | {"threshold": np.full(count, np.inf)}, task.reference.features)
    thresholds, merit = best_thresholds(own.scores, other.scores, task.share)
    occurs = own.scores >= thresholds
    kept: list[int] = []
    for pattern in np.argsort(-merit, kind="stable")[: np.count_nonzero(merit)]:
        mine = occurs[:, pattern]
        same = (iou(own.boxes[mine][:, [pattern]], own.boxes[mine][:, kept]) > 0.4) & occurs[mine][:, kept]
        if np.median(area(own.boxes[mine, pattern])) <= 0.25 and not (same.mean(axis=0) > 0.5).any():
            kept.append(pattern)
    findings = [{"likely_shortcut": False} for _ in kept[:20]]
    return Selection(take(candidates | {"threshold": thresholds}, kept[:20]), findings)
