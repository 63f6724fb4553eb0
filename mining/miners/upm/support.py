"""Transactions and support maps. The items are an image's cells; a cell's support is the share that hold it.

A cell lies in a frequent itemset exactly when it is frequent alone, so no itemset is ever enumerated.
"""

import numpy as np
import torch
from torch.nn.functional import interpolate, max_pool2d, normalize

from mining.features.device import best_device
from mining.features.tokens import rough, unit_tokens

_ALIKE = 0.25  # the cosine above which a token is an item in another's transaction
_MOST_TOKEN_TRANSACTIONS = 1024  # keeps the cost linear in the number of cells
_RIDGE = 0.3  # as a share of the mean variance of a channel


def support(transactions: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    """[images, cells], from 0 or 1 in [images, transactions, cells] and [images or 1, transactions] weights."""
    return (normalize(weights, p=1, dim=1)[:, None] @ transactions)[:, 0]


def activation_transactions(maps: np.ndarray) -> torch.Tensor:
    """The paper's: each channel, and its max-pool resized, holds the cells above the mean of its positive values."""
    relu = torch.from_numpy(maps).to(best_device()).permute(0, 3, 1, 2).float()
    pool = interpolate(max_pool2d(relu, 2, ceil_mode=True), relu.shape[2:], mode="bilinear")
    values = torch.cat([relu, pool], dim=1).flatten(2).clamp_min_(0)
    means = values.sum(2, keepdim=True) / values.sign().sum(2, keepdim=True).clamp_min(1)
    return values.gt_(means)


def central_maps(holdings: torch.Tensor, shape: tuple[int, int], share: float) -> torch.Tensor:
    """1 for the `share` of the maps whose items lie nearest the middle, given [maps, cells] counts over a sample.

    The others fire on backgrounds and on the padding at the image's edge.
    """
    centrality = normalize(holdings, p=1, dim=1) @ centre_prior(shape)
    kept = centrality.argsort(descending=True, stable=True)[: max(round(share * len(holdings)), 1)]
    return torch.zeros_like(centrality).index_fill_(0, kept, 1)


def rough_foreground(maps: np.ndarray) -> torch.Tensor:
    """[images, cells]: 1 on central cells that are unlike their image's border."""
    uncentred = unit_tokens(maps, np.zeros(1, np.float32))
    border = torch.ones(maps.shape[1:3], device=uncentred.device)
    border[1:-1, 1:-1] = 0
    unlike_border = -(uncentred @ (border.flatten() @ uncentred)[..., None])[..., 0]
    return (stretched(stretched(unlike_border) * centre_prior(maps.shape[1:3]).sqrt()) > 0.5).float()


def foreground_probe(tokens: torch.Tensor, guess: torch.Tensor) -> torch.Tensor:
    """A direction that tells objects from backgrounds throughout a sample: a ridge regression on [images, cells]."""
    inputs = tokens.flatten(0, 1)
    mean = inputs.mean(0)
    covariance = inputs.T @ inputs / len(inputs) - mean.outer(mean)
    covariance.diagonal().add_(_RIDGE * covariance.diagonal().mean() + 1e-6)
    return torch.linalg.solve(covariance, (guess - guess.mean()).flatten() @ inputs / len(inputs))


def token_support(tokens: torch.Tensor, probe: torch.Tensor) -> torch.Tensor:
    """Each foreground token is a transaction of the cells that look like it. Support is blended with the probe."""
    foreground = stretched(tokens @ probe)
    seeds = slice(None, None, tokens.shape[1] // _MOST_TOKEN_TRANSACTIONS + 1)
    relative = rough(normalize(tokens - tokens.mean(1, keepdim=True), dim=2))
    transactions = (relative[:, seeds] @ relative.mT).gt_(_ALIKE).float()
    likely = (foreground > 0.5).float()
    purity = (transactions @ likely[..., None])[..., 0] / transactions.sum(2).clamp_min(1)
    held = stretched(support(transactions, likely[:, seeds] * purity**2))
    return (held * foreground * (2 * foreground).clamp_max(1)).sqrt()


def otsu_threshold(values: torch.Tensor) -> float:
    """The cut that leaves the least variance within the values above and below it."""
    ordered = values.flatten().double().cpu().sort().values
    if len(ordered) < 2:
        return float(ordered[0])
    below = torch.arange(1, len(ordered))
    between = (ordered - ordered.mean()).cumsum(0)[:-1] ** 2 / (below * (len(ordered) - below))
    cut = int(between.argmax())
    return float(ordered[cut : cut + 2].mean())


def cell_centres(shape: tuple[int, ...]) -> torch.Tensor:
    """[cells, 2]: x and y as shares of the image."""
    rows, columns = ((torch.arange(side, device=best_device()) + 0.5) / side for side in shape)
    return torch.cartesian_prod(rows, columns).flip(1)


def centre_prior(shape: tuple[int, ...]) -> torch.Tensor:
    return torch.exp(-7 * (cell_centres(shape) - 0.5).square().sum(1))


def stretched(values: torch.Tensor) -> torch.Tensor:
    """Each row of [images, cells] scaled to run from 0 to 1."""
    lifted = values - values.amin(1, keepdim=True)
    return lifted / lifted.amax(1, keepdim=True).clamp_min(1e-6)
