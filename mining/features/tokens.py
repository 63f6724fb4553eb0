"""Feature maps as unit vectors, in which a dot product says how alike two places look."""

from collections.abc import Callable, Iterable

import numpy as np
import torch

from mining.execution.batching import BATCH
from mining.features.device import best_device, inference_dtype
from mining.features.maps import Arrays, FeatureSet
from mining.features.onednn import dots
from mining.features.whitening import Whitener

TOKENS_A_CLUSTER = 100
_TOKENS_FOR_A_COVARIANCE = 20_000
_TOKENS_AT_ONCE = 1024  # so that they stay in a core's cache from one step to the next


def mean_token(maps: Iterable[np.ndarray]) -> np.ndarray:
    return np.mean([image.astype(np.float32).mean(axis=(0, 1)) for image in maps], axis=0)


def unit_tokens(maps: np.ndarray, mean: np.ndarray) -> torch.Tensor:
    """[images, places, channels]. Without centring, what all places share would dominate every similarity."""
    tokens = torch.from_numpy(maps).to(best_device()).flatten(1, 2).to(torch.float32, copy=True)
    tokens -= as_tensor(mean)
    return tokens.div_(torch.linalg.vector_norm(tokens, dim=-1, keepdim=True).clamp_min(1e-6))


def token_sample(features: FeatureSet) -> np.ndarray:
    """[tokens, channels]: enough of the cells, at random, to estimate their mean and covariance."""
    cells = features.tokens()
    return cells[np.sort(np.random.default_rng(0).permutation(len(cells))[:_TOKENS_FOR_A_COVARIANCE])]


def whitened_tokens(maps: np.ndarray, space: Arrays) -> torch.Tensor:
    """[images, places, channels]: less the space's "mean", whitened by its other arrays, and of unit length."""
    tokens = torch.from_numpy(maps).to(best_device()).flatten(0, 2).to(torch.float32, copy=True)
    mean, whiten = as_tensor(space["mean"]), Whitener(space, tokens.device)
    for part in tokens.split(_TOKENS_AT_ONCE if tokens.is_cpu else len(tokens)):
        whiten(part.sub_(mean))
        part /= torch.linalg.vector_norm(part, dim=-1, keepdim=True).clamp_min(1e-6)
    return tokens.unflatten(0, (len(maps), -1))


def as_tensor(array: np.ndarray) -> torch.Tensor:
    return torch.tensor(array, device=best_device())


def rough(tokens: torch.Tensor) -> torch.Tensor:
    """In the backbone's precision: where two digits of a cosine will do, it halves both the work and the memory."""
    return tokens.to(inference_dtype())


def stacked_tokens(
    features: FeatureSet,
    derive: Callable[[np.ndarray, Arrays], torch.Tensor],
    shared: Arrays,
    dtype: torch.dtype = torch.float32,
) -> torch.Tensor:
    """[images, places, channels]: the tokens that `derive` gives, for learning that ignores where a token lies.

    Grids differ by a few cells. A smaller one repeats its first tokens, which changes no maximum.
    """
    images = features.each(lambda batch: batch.derived(derive, shared))
    stacked = images[0].new_empty(len(images), max(map(len, images)), images[0].shape[1], dtype=dtype)
    for row, tokens in zip(stacked, images, strict=True):
        for part in row.split(len(tokens)):
            part.copy_(tokens[: len(part)])
    return stacked


def response_maps(probes: torch.Tensor, tokens: torch.Tensor) -> torch.Tensor:
    """[images, probes, places]"""
    return dots(tokens, probes).mT.contiguous()


def peak_responses(probes: torch.Tensor, tokens: torch.Tensor) -> torch.Tensor:
    """Each probe's peak in each image, [images, probes]. The tokens may be `rough`, here and in `best_matches`."""
    cast, images = probes.to(tokens.dtype), max(_TOKENS_AT_ONCE // tokens.shape[1], 1)
    parts = tokens.split(images if tokens.is_cpu else BATCH)
    return torch.cat([dots(part, cast).amax(dim=1) for part in parts]).to(probes.dtype)


def best_matches(probes: torch.Tensor, tokens: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Each probe's peak in each image, [images, probes], and the token there."""
    peaks, places = dots(tokens, probes.to(tokens.dtype)).max(dim=1)
    matches = tokens[torch.arange(len(tokens), device=tokens.device)[:, None], places]
    return peaks.to(probes.dtype), matches.to(probes.dtype)


def tokens_to_cluster(tokens: torch.Tensor, count: int, random: np.random.Generator) -> torch.Tensor:
    """[tokens, channels]: enough of [images, places, channels], at random, to find `count` clusters."""
    flat = tokens.flatten(0, 1)
    return flat[random.permutation(len(flat))[: TOKENS_A_CLUSTER * count]]


def spherical_kmeans(tokens: torch.Tensor, count: int, random: np.random.Generator, rounds: int = 6) -> torch.Tensor:
    """Unit centres of [tokens, channels]. Written in torch, so that it runs where the tokens are."""
    return refined_centres(tokens, tokens[random.permutation(len(tokens))[:count]], rounds)


def refined_centres(tokens: torch.Tensor, centres: torch.Tensor, rounds: int) -> torch.Tensor:
    """Rounds of spherical k-means from the given centres."""
    parts = rough(tokens).split(2 * _TOKENS_AT_ONCE if tokens.is_cpu else len(tokens))
    for _ in range(rounds):
        cast = rough(centres)
        nearest = torch.cat([dots(part, cast).max(dim=1).indices for part in parts])
        centres = torch.nn.functional.normalize((1e-3 * centres).index_put_((nearest,), tokens, accumulate=True), dim=1)
    return centres
