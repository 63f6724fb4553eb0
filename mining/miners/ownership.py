"""Which places belong to a category, and which to the others that occur with it, as a table does with chairs."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch
from torch.nn.functional import normalize

from mining.features.tokens import as_tensor, unit_tokens
from mining.features.whitening import precision_matrix
from mining.miners.base import Task

_MOST_COMPANIONS = 64
_IMAGES_FOR_A_COVARIANCE = 24  # of each side
_CORE = 0.8  # of an image's peak


def share_with_companions(labels: Sequence[Sequence[str]]) -> float:
    """Of images with these labels, the share that has more than one."""
    return float(np.mean([len(each) > 1 for each in labels]))


def ownership_maps(task: Task, mean: np.ndarray) -> list[np.ndarray]:
    """For each own image, [rows, columns]: 1 where it is most like the category, and 0 where it is like any image.

    The class tokens are regressed on all labels at once, so that what a companion explains is not the category's.
    That direction then moves to the tokens at which it peaks, which show the thing and no longer its scene.
    """
    grids, others = task.own.features.grids, task.reference.features[:_IMAGES_FOR_A_COVARIANCE].grids
    tokens = [unit_tokens(grid[None], mean)[0] for grid in grids]
    some = tokens[:_IMAGES_FOR_A_COVARIANCE] + [unit_tokens(grid[None], mean)[0] for grid in others]
    precision = precision_matrix(torch.cat(some))

    pooled = as_tensor(np.concatenate([task.own.features.pooled, task.reference.features.pooled])).float()
    direction = precision @ (as_tensor(_effect_weights(task)) @ normalize(pooled - pooled.mean(dim=0), dim=1))
    cores = [each[_heights(each @ direction) >= _CORE].mean(dim=0) for each in tokens]
    direction = precision @ torch.stack(cores).mean(dim=0)
    maps = (_heights(each @ direction).cpu().numpy() for each in tokens)
    return [each.reshape(grid.shape[:2]) for each, grid in zip(maps, grids, strict=True)]


def _heights(responses: torch.Tensor) -> torch.Tensor:
    """1 at the peak, even if that is below zero."""
    peak = responses.max()
    return 1 + (responses - peak) / peak.abs().clamp_min(1e-9)


def _effect_weights(task: Task) -> np.ndarray:
    """[own images and then reference images]: the weights that give the target's coefficient in a ridge regression."""
    counts = Counter(name for labels in task.own.categories for name in labels if name != task.target)
    companions = [name for name, _ in counts.most_common(_MOST_COMPANIONS)]
    labelled = enumerate([*task.own.categories, *task.reference.categories])
    design = np.array([[row < len(task.own), 1, *(name in own for name in companions)] for row, own in labelled], "f")
    return np.linalg.solve(design.T @ design + np.eye(design.shape[1], dtype="f"), design.T)[0]
