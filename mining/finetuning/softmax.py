"""The joint softmax: a category scores the highest response of any of its patterns, anywhere in the image."""

from typing import Self

import torch
from torch import nn
from torch.nn.functional import normalize, softplus

SCALE = 16  # from a response to a logit
_RESPONSES_AT_ONCE = 2**24


def places(maps: torch.Tensor, pooled: torch.Tensor, response_maps: bool) -> torch.Tensor:
    """[images, places, channels]. Without response maps an image has one place: its pooled vector."""
    return (maps.flatten(1, 2) if response_maps else pooled[:, None]).float()


class JointSoftmax(nn.Module):
    """`patterns` are [classes, slots, channels], of which those marked in `active` count."""

    active: torch.Tensor
    mean: torch.Tensor
    spread: torch.Tensor

    def __init__(self, patterns: torch.Tensor, active: torch.Tensor, mean: torch.Tensor, spread: torch.Tensor) -> None:
        super().__init__()
        self.patterns = nn.Parameter(patterns)
        self.register_buffer("active", active)
        self.register_buffer("mean", mean)
        self.register_buffer("spread", spread)

    @classmethod
    def without_patterns(cls, classes: int, slots: int, typical_places: torch.Tensor) -> Self:
        variance, mean = torch.var_mean(typical_places, dim=(0, 1), correction=0)
        active = mean.new_zeros((classes, slots), dtype=torch.bool)
        return cls(mean.new_zeros(classes, slots, len(mean)), active, mean, variance.sum().clamp_min(1e-12).sqrt())

    def tokens(self, places: torch.Tensor) -> torch.Tensor:
        """Centred and shorter than 1, so that one learning rate suits every backbone.

        Not of unit length: a convolutional network says that a place holds nothing by a short vector.
        """
        centred = places - self.mean
        return centred * (centred.square().sum(dim=-1, keepdim=True) + self.spread**2).rsqrt()

    def forward(self, places: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Each class's score and the place that gave it, both [images, classes]."""
        tokens, unit = self.tokens(places), normalize(self.patterns, dim=-1)
        classes, slots = self.active.shape
        with torch.no_grad():  # only a map's peak has a gradient, so the maps need not be kept
            step = max(_RESPONSES_AT_ONCE // (tokens[..., 0].numel() * slots), 1)
            parts = zip(unit.split(step), self.active.split(step), strict=True)
            peaks = torch.cat([_peaks(tokens, *part) for part in parts], dim=1)
        slot, place = peaks // tokens.shape[1], peaks % tokens.shape[1]
        found = tokens.gather(1, place[..., None].expand(-1, -1, tokens.shape[2]))
        fired = unit.flatten(0, 1).index_select(0, (slot + torch.arange(classes).to(slot) * slots).flatten())
        return (found * fired.view_as(found)).sum(dim=-1), place


def _peaks(tokens: torch.Tensor, patterns: torch.Tensor, active: torch.Tensor) -> torch.Tensor:
    maps = torch.einsum("ckd,ipd->ickp", patterns, tokens)
    return maps.masked_fill_(~active[..., None], -torch.inf).flatten(2).argmax(dim=2)


def cross_entropy(scores: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """For each image. With several labels, each competes only with the categories that the image lacks."""
    logits = SCALE * scores
    rivals = logits.masked_fill(labels, -1e4).logsumexp(dim=1, keepdim=True)
    return (softplus(rivals - logits) * labels).sum(dim=1) / labels.sum(dim=1)
