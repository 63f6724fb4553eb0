"""Whether what a response map points at belongs to the category.

One set of weights for both jobs drifts to wherever the category shows best. Two let a pattern stay on its part.
"""

import torch

_SHARPNESS = 30
_RIDGE = 0.3


def pointed_at(maps: torch.Tensor, tokens: torch.Tensor) -> torch.Tensor:
    """From maps of [images, patterns, places]: the unit token around each peak, [images, patterns, channels]."""
    # Clamped, since weights that underflow to subnormal numbers are slow to multiply.
    attention = (_SHARPNESS * (maps - maps.amax(dim=2, keepdim=True))).clamp_min_(-30).exp_()
    return torch.nn.functional.normalize(attention @ tokens, dim=2)


def ridge(inputs: torch.Tensor, targets: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Weights, intercept, and for each of [images, channels] the prediction of a fit that left it out."""
    count, channels = inputs.shape
    mean = inputs.mean(dim=0)
    centred = inputs - mean
    wide = channels > count  # the smaller of the two systems gives the same answer
    gram = centred @ centred.T if wide else centred.T @ centred
    gram.diagonal().add_(_RIDGE)
    solved = torch.cholesky_solve(centred if wide else centred.T, torch.linalg.cholesky(gram))
    influence = solved.T if wide else solved
    weights = influence @ (targets - targets.mean())
    leverage = 1 / count + (centred * influence.T).sum(dim=1)
    residuals = targets - targets.mean() - centred @ weights
    return weights, targets.mean() - mean @ weights, targets - residuals / (1 - leverage)
