"""What miners are told of the places in their own images: which lie under an overlay, and which show background."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
import torch

from mining.features.tokens import as_tensor, stacked_tokens
from mining.geometry.coverage import coverage
from mining.miners.base import Arrays, Task

BACKGROUND_SHARE = 0.25  # of a miner's candidates at most, or a strong background would leave none for the subject


def overlaid_cells(task: Task) -> list[np.ndarray]:
    """For each own image, [rows, columns]: whether an overlay touches the cell."""
    grids = task.own.features.grids
    overlays = task.overlays or [np.zeros((0, 4))] * len(grids)
    return [coverage(boxes, *grid.shape[:2]) > 0 for boxes, grid in zip(overlays, grids, strict=True)]


def own_tokens(task: Task, derive: Callable[[np.ndarray, Arrays], torch.Tensor]) -> torch.Tensor:
    """The own images' `stacked_tokens`. Those under an overlay are zero, and so match nothing."""
    tokens = stacked_tokens(task.own.features, derive, task.shared)
    if task.overlays:
        tokens[_stacked(overlaid_cells(task))] = 0
    return tokens


def owned_cells(task: Task, among: torch.Tensor) -> torch.Tensor:
    """Those of the cells `among`, [images, places], that show the target's own thing and not what comes with it."""
    return among & (_stacked(task.ownership) > 0) if task.ownership else among


def on_background(task: Task, places: torch.Tensor, found: torch.Tensor) -> torch.Tensor:
    """For each probe, whether it shows background: at its `places` among `own_tokens`, in the images where `found`.

    Both are [images, probes].
    """
    if not task.prominence:
        return torch.zeros_like(found[0])
    return (_stacked(task.prominence).gather(1, places) * found).sum(dim=0) < 0


def with_few_backgrounds(ranked: Iterable[int], is_background: Sequence[bool], count: int) -> list[int]:
    """The first `count` of the ranked, passing over backgrounds beyond their share."""
    chosen: list[int] = []
    backgrounds = 0
    for index in ranked:
        backgrounds += is_background[index]
        if not is_background[index] or backgrounds <= np.ceil(BACKGROUND_SHARE * count):
            chosen.append(index)
        if len(chosen) == count:
            break
    return chosen


def _stacked(maps: Sequence[np.ndarray]) -> torch.Tensor:
    """[images, places], laid out as `stacked_tokens` are."""
    places = max(each.size for each in maps)
    return as_tensor(np.stack([np.resize(each, places) for each in maps]))
