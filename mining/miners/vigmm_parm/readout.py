"""Whether what a response map points at belongs to the category.

One set of weights for both jobs drifts to wherever the category shows best. Two let a pattern stay on its part.
"""

import torch

_SHARPNESS = 30  # of the softmax over a map


def pointed_at(maps: torch.Tensor, tokens: torch.Tensor) -> torch.Tensor:
    """From maps of [images, patterns, places]: the unit token around each peak, [images, patterns, channels]."""
    # Clamped, since weights that underflow to subnormal numbers are slow to multiply.
    attention = (_SHARPNESS * (maps - maps.amax(dim=2, keepdim=True))).clamp_min_(-30).exp_()
    return torch.nn.functional.normalize(attention @ tokens, dim=2)


def ridge(inputs: torch.Tensor, targets: torch.Tensor, penalty: float) -> tuple[torch.Tensor, ...]:
    """Weights, intercept, and for each of [images, channels] the prediction of a fit that left it out."""
    count, channels = inputs.shape
    mean = inputs.mean(dim=0)
    centred = inputs - mean
    wide = channels > count  # the smaller of the two systems gives the same answer
    gram = centred @ centred.T if wide else centred.T @ centred
    gram.diagonal().add_(penalty)
    lower, offsets = torch.linalg.cholesky(gram), (targets - targets.mean())[:, None]
    if wide:
        inverse = torch.cholesky_inverse(lower)
        weights, leverage = (centred.T @ (inverse @ offsets))[:, 0], 1 - penalty * inverse.diagonal()
    else:
        weights = torch.cholesky_solve(centred.T @ offsets, lower)[:, 0]
        leverage = torch.linalg.solve_triangular(lower, centred.T, upper=False).square_().sum(dim=0)
    residuals = offsets[:, 0] - centred @ weights
    return weights, targets.mean() - mean @ weights, targets - residuals / (1 - 1 / count - leverage)
