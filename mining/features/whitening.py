"""Whitening: damping the directions in which all tokens vary most.

Those directions say "sky" or "near the edge", and drown out the ones that tell a wing from a tail.
"""

import numpy as np
import torch

from mining.features.maps import Arrays
from mining.features.onednn import dots


def fit_whitening(tokens: torch.Tensor, power: float, shrinkage: float, directions: int | None = None) -> Arrays:
    """The strongest principal "directions" of centred [tokens, channels], and the "damping" of each.

    A direction is scaled by its variance to the minus `power`, relative to the strongest one that is left alone.
    `shrinkage` times the mean variance is added to every variance first.
    """
    variances, axes = np.linalg.eigh(dots(tokens.T, tokens.T).cpu().numpy())
    count = min(directions or len(variances), len(variances) - 1)
    scales = (variances[-count - 1 :] + shrinkage * variances.mean() + 1e-9) ** -power
    return {"directions": axes[:, len(variances) - count :].copy(), "damping": 1 - scales[1:] / scales[0]}


def precision_matrix(tokens: torch.Tensor) -> torch.Tensor:
    """The inverse covariance of [tokens, channels], after their mean variance is added to every variance."""
    centred = (tokens - tokens.mean(dim=0)).T
    covariance = dots(centred, centred) / len(tokens)
    covariance.diagonal().add_(covariance.diagonal().mean() + 1e-9)
    return torch.cholesky_inverse(torch.linalg.cholesky(covariance))


class Whitener:
    """Applies the arrays of `fit_whitening`."""

    def __init__(self, whitening: Arrays, device: torch.device) -> None:
        directions, damping = (torch.tensor(whitening[name], device=device) for name in ("directions", "damping"))
        self._along, self._back = directions.T.contiguous(), directions * damping

    def __call__(self, vectors: torch.Tensor) -> torch.Tensor:
        """Of [vectors, channels], in place."""
        return vectors.sub_(dots(dots(vectors, self._along), self._back))
