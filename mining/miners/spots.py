"""Spots: small things, such as defects, in images that are otherwise alike.

They are too rare for a cluster of their own. And since every token of a plain surface knows that its image has a
defect, contrast between images points anywhere. So a spot is learned against the rest of its own image.
"""

import numpy as np
import torch
from pydantic import Field
from torch.nn.functional import normalize

from mining.features.onednn import dots
from mining.features.tokens import peak_responses
from mining.features.whitening import precision_matrix
from mining.settings import Options

_SEEDING_IMAGES = 32
_TOKENS_FOR_A_COVARIANCE = 8000
_REFERENCE_QUANTILE = 0.9


class SpotOptions(Options):
    """docs/defects.md explains each."""

    images: int = Field(default=128, ge=4)
    seeds_an_image: int = Field(default=3, ge=1)
    rounds: int = Field(default=4, ge=1)
    least_share: float = Field(default=0.5, ge=0, le=1)


def find_spot(
    own: torch.Tensor, reference: torch.Tensor, options: SpotOptions, random: np.random.Generator
) -> torch.Tensor:
    """Weights, [1 or 0, channels], to which a usual spot responds by 1 more than its image does on average.

    Tokens are [images, places, channels].
    """
    own, reference = own[: options.images], reference[: options.images].to(own.dtype)
    ordinary = [_drawn(tokens, random) for tokens in (own, reference)]
    precision = precision_matrix(torch.cat(ordinary))
    own, reference = (tokens - tokens.mean(dim=1, keepdim=True) for tokens in (own, reference))
    images = torch.arange(len(own), device=own.device)

    # Each image's oddest tokens are seeds. Those that the reference has too, such as a tile's corner, lead by little.
    first = own[:_SEEDING_IMAGES]
    oddness = torch.linalg.vecdot(dots(first, precision_matrix(ordinary[1])), first)
    oddest = oddness.topk(min(options.seeds_an_image, own.shape[1])).indices
    seeds = normalize(first[images[: len(first), None], oddest].flatten(0, 1) @ precision, dim=1)
    leads = peak_responses(seeds, own).quantile(0.75, dim=0) - _high_peaks(seeds, reference)
    responses = own @ seeds[leads.topk(max(len(seeds) // 8, 1)).indices].mean(dim=0)

    for _ in range(options.rounds):
        spots = own[images, responses.argmax(dim=1)]
        # An image is searched with the other images' spots, or it would find its own choice again.
        left_out = (spots.sum(dim=0) - spots) / (len(own) - 1) @ precision
        responses = torch.linalg.vecdot(own, left_out[:, None])
    weights, peaks = (spots.mean(dim=0) @ precision)[None], responses.amax(dim=1)
    if (peaks > _high_peaks(weights, reference)).float().mean() < options.least_share:
        return weights[:0]
    return weights / peaks.median()


def _drawn(tokens: torch.Tensor, random: np.random.Generator) -> torch.Tensor:
    flat = tokens.flatten(0, 1)
    return flat[random.permutation(len(flat))[:_TOKENS_FOR_A_COVARIANCE]]


def _high_peaks(probes: torch.Tensor, reference: torch.Tensor) -> torch.Tensor:
    return peak_responses(probes, reference).quantile(_REFERENCE_QUANTILE, dim=0)
