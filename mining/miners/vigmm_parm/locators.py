"""The weights of the response maps, which say where each pattern is."""

import torch
from torch.nn.functional import binary_cross_entropy_with_logits, normalize, one_hot

from mining.features.onednn import dots
from mining.features.tokens import best_matches
from mining.miners.vigmm_parm.losses import BALANCE, triplet_loss
from mining.miners.vigmm_parm.options import VigmmParmOptions

_SCALE = 20  # from cosines to logits


def train_locators(
    queue: torch.Tensor, components: torch.Tensor, own: torch.Tensor, reference: torch.Tensor, options: VigmmParmOptions
) -> torch.Tensor:
    """Unit weights, [patterns, channels], started at the mean of each component of the queue."""
    components = components.unique(return_inverse=True)[1]
    start = normalize(one_hot(components).T.to(queue.dtype) @ queue, dim=1)
    # So few steps hardly move a peak, so the maximum over an image is taken over its first peaks only.
    peaks = torch.cat([best_matches(start, tokens)[1] for tokens in (own, reference)])
    images = torch.arange(len(peaks), device=peaks.device)
    labels = (images < len(own)).to(peaks.dtype)
    balance = peaks.new_tensor(len(reference) / len(own))
    scores = (peaks @ start.T).amax(dim=(1, 2))
    bias = (scores[: len(own)].mean() + scores[len(own) :].mean()) / 2
    weights, bias = start.clone().requires_grad_(), bias.requires_grad_()
    optimiser = torch.optim.Adam([weights, bias], options.learning_rate)
    for _ in range(options.steps):
        unit = normalize(weights, dim=1)
        # Only an image's best pair of a peak and a pattern has a gradient.
        best = dots(peaks, unit.detach()).flatten(1).argmax(dim=1)
        pairs = peaks[images, best // len(unit)], one_hot(best % len(unit), len(unit)).to(unit.dtype) @ unit
        logits = _SCALE * (torch.linalg.vecdot(*pairs) - bias)
        loss = binary_cross_entropy_with_logits(logits, labels, pos_weight=balance)
        optimiser.zero_grad()
        (loss + BALANCE * triplet_loss(queue @ unit.T, components)).backward()
        optimiser.step()
    return normalize(weights.detach(), dim=1)
