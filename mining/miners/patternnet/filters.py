"""The last convolutional layer: the backbone's own channels, or visual words added on top of it.

Either way a filter is a kernel, and its response is that kernel's rectified dot product with the token at each place.
"""

import numpy as np
import torch
from torch.nn.functional import avg_pool2d, normalize

from mining.engine import BATCH
from mining.features.tokens import as_tensor, mean_token, spherical_kmeans, unit_tokens
from mining.miners.base import Arrays

_FINE_MAP = 13  # a CNN's map of this many rows is noisy enough to gain from averaging neighbours
_SHRINKAGE = 0.2  # of the covariance towards its mean variance
_COVARIANCE_IMAGES = 200
_CLUSTERED_TOKENS = 6000
_CLUSTERING_ROUNDS = 4


def is_rectified(maps: np.ndarray) -> bool:
    return bool(torch.from_numpy(maps).min() >= 0)


def word_space(maps: np.ndarray) -> Arrays:
    """What turns maps into tokens, and the inverse covariance of those tokens across the collection."""
    maps = maps[:_COVARIANCE_IMAGES]
    rectified = is_rectified(maps)
    space = {"root": np.array(rectified), "window": np.array(3 if rectified and maps.shape[1] >= _FINE_MAP else 1)}
    space["mean"] = mean_token(_softened(space, maps))
    sample = tokens(space, maps).flatten(0, 1)
    covariance = (sample.T @ sample / len(sample)).double()
    covariance.diagonal().add_(_SHRINKAGE * covariance.diagonal().mean() + 1e-9)
    return space | {"precision": torch.linalg.inv(covariance).float().cpu().numpy()}


def tokens(space: Arrays, maps: np.ndarray) -> torch.Tensor:
    """[images, places, channels]. An empty `space` stands for the backbone's own channels."""
    if not space:
        return as_tensor(maps).flatten(1, 2).float()
    return unit_tokens(_softened(space, maps), space["mean"])


def words(space: Arrays, own: torch.Tensor, count: int, random: np.random.Generator) -> torch.Tensor:
    """Kernels that tell each cluster of a category's tokens from all the collection's: linear discriminants."""
    every = own.flatten(0, 1)
    sample = every[random.permutation(len(every))[:_CLUSTERED_TOKENS]]
    centres = spherical_kmeans(sample, count, random, _CLUSTERING_ROUNDS)
    return normalize(centres @ as_tensor(space["precision"]), dim=1)


def convolve(space: Arrays, kernels: torch.Tensor, maps: np.ndarray) -> torch.Tensor:
    """[images, filters, places], not yet rectified. In batches, whose tokens stay in the processor's cache."""
    return torch.cat([kernels @ tokens(space, maps[start : start + BATCH]).mT for start in range(0, len(maps), BATCH)])


def _softened(space: Arrays, maps: np.ndarray) -> np.ndarray:
    """After a ReLU a few large values would decide every similarity. Their square roots do not."""
    if not space["root"]:
        return maps
    roots = torch.from_numpy(maps).permute(0, 3, 1, 2).float().clamp_min(0).sqrt_()
    window = space["window"].item()
    return avg_pool2d(roots, window, 1, window // 2, count_include_pad=False).permute(0, 2, 3, 1).numpy()
