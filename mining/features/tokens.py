"""Feature maps as unit vectors, in which a dot product says how alike two places look."""

import numpy as np
import torch

from mining.features.device import best_device


def mean_token(maps: np.ndarray) -> np.ndarray:
    return np.mean([image.astype(np.float32).mean(axis=(0, 1)) for image in maps], axis=0)


def unit_tokens(maps: np.ndarray, mean: np.ndarray) -> torch.Tensor:
    """[images, places, channels]. Without centring, what all places share would dominate every similarity."""
    tokens = torch.from_numpy(maps).to(best_device()).flatten(1, 2).to(torch.float32, copy=True)
    tokens -= as_tensor(mean)
    return tokens.div_(torch.linalg.vector_norm(tokens, dim=-1, keepdim=True).clamp_min(1e-6))


def as_tensor(array: np.ndarray) -> torch.Tensor:
    return torch.tensor(array, device=best_device())


def spherical_kmeans(tokens: torch.Tensor, count: int, random: np.random.Generator, rounds: int = 6) -> torch.Tensor:
    """Unit centres of [tokens, channels]. Written in torch, so that it runs where the tokens are."""
    return refined_centres(tokens, tokens[random.permutation(len(tokens))[:count]], rounds)


def refined_centres(tokens: torch.Tensor, centres: torch.Tensor, rounds: int) -> torch.Tensor:
    """Rounds of spherical k-means from the given centres."""
    for _ in range(rounds):
        nearest = (tokens @ centres.T).argmax(dim=1)
        centres = torch.nn.functional.normalize((1e-3 * centres).index_put_((nearest,), tokens, accumulate=True), dim=1)
    return centres
