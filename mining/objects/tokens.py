"""The form in which this package sees an image: a bounded grid of unit tokens. All its maths is NumPy, on a CPU."""

from collections.abc import Sequence

import numpy as np
import torch

_MOST_CELLS = 1600  # affinities take the square of this
_TEMPERATURE = 0.1
_TOKENS_FOR_A_COVARIANCE = 40_000


def unit_grid(grid: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """[rows, columns, channels], centred and of unit length. A very fine grid is averaged down first."""
    tokens = grid.astype(np.float32)
    if (shrinking := (_MOST_CELLS / tokens[..., 0].size) ** 0.5) < 1:
        shape = [max(int(shrinking * side), 1) for side in tokens.shape[:2]]
        pooled = torch.nn.functional.adaptive_avg_pool2d(torch.from_numpy(tokens).permute(2, 0, 1), tuple(shape))  # type: ignore[arg-type]
        tokens = pooled.permute(1, 2, 0).contiguous().numpy()
    return unit(tokens - mean)


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


def flat(grid: np.ndarray) -> np.ndarray:
    """[cells, channels]"""
    return grid.reshape(grid.shape[0] * grid.shape[1], grid.shape[2])


def places(grid: np.ndarray) -> np.ndarray:
    """[cells, 2]: the x and y of each cell's centre, as shares of the image."""
    rows, columns = grid.shape[:2]
    return ((np.indices((rows, columns))[::-1].reshape(2, -1).T + 0.5) / (columns, rows)).astype(np.float32)


def diffused(grid: np.ndarray, maps: np.ndarray) -> np.ndarray:
    """[rows, columns, maps] after one step of a random walk between cells that look alike."""
    tokens = flat(grid)
    affinities = np.exp((tokens @ tokens.T - 1) / _TEMPERATURE)
    return (affinities @ flat(maps) / affinities.sum(axis=1, keepdims=True)).reshape(maps.shape)


def covariance(groups: Sequence[np.ndarray], shrinkage: float) -> np.ndarray:
    """Of groups of centred [tokens, channels], with `shrinkage` times the mean variance added to each variance."""
    step = sum(map(len, groups)) // _TOKENS_FOR_A_COVARIANCE + 1
    sample = np.concatenate([tokens[number % step :: step] for number, tokens in enumerate(groups)])
    moments = sample.T @ sample / len(sample)
    return moments + (shrinkage * moments.diagonal().mean() + 1e-12) * np.eye(len(moments), dtype=np.float32)
