"""A category's feature queue: the tokens that recur in its images and not in the reference."""

import numpy as np
import torch

from mining.features.onednn import dots
from mining.features.tokens import peak_responses, spherical_kmeans

_PROBES = 128
_TOKENS_FOR_PROBES = 12_000
_BEST_PROBES = 40
_REFERENCE_QUANTILE = 0.9
_LEAST_MARGIN = 0.1  # of cosine, between a probe's good matches in the category and its usual ones outside


def cluster_probes(own: torch.Tensor, random: np.random.Generator) -> torch.Tensor:
    """What a category's tokens look like. A mean of many is a less noisy probe than any one of them."""
    tokens = own.flatten(0, 1)
    return spherical_kmeans(tokens[random.permutation(len(tokens))[:_TOKENS_FOR_PROBES]], _PROBES, random)


def feature_queue(
    own: torch.Tensor, reference: torch.Tensor, probes: torch.Tensor, free: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """The image and the place of each token in the queue. Tokens are [images, places, channels].

    Only places that are `free`, [images, places], can enter.
    """
    best, places = dots(own, probes).masked_fill_(~free[..., None], -1).max(dim=1)
    elsewhere = peak_responses(probes, reference)
    bars = elsewhere.quantile(_REFERENCE_QUANTILE, dim=0)
    margins = best.quantile(0.75, dim=0) - elsewhere.median(dim=0).values
    promise = (best - bars).relu().mean(dim=0) * (margins >= min(_LEAST_MARGIN, 0.3 * float(margins.max())))
    chosen = promise.argsort(descending=True, stable=True)[: min(_BEST_PROBES, int(promise.count_nonzero()))]
    images, probe = (best[:, chosen] > bars[chosen]).nonzero(as_tuple=True)
    cells = (images * own.shape[1] + places[:, chosen][images, probe]).unique()
    return cells // own.shape[1], cells % own.shape[1]
