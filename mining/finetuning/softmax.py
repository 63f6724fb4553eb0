"""The joint softmax: a category scores the highest response of any of its patterns, anywhere in the image."""

import torch
from torch.nn.functional import normalize, softplus

SCALE = 16  # from a cosine to a logit
_RESPONSES_AT_ONCE = 2**24


def places(maps: torch.Tensor, pooled: torch.Tensor, response_maps: bool) -> torch.Tensor:
    """[images, places, channels]. Without response maps an image has one place: its pooled vector."""
    return (maps.flatten(1, 2) if response_maps else pooled[:, None]).float()


def category_scores(
    tokens: torch.Tensor, patterns: torch.Tensor, active: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """Each category's score and the place that gave it, both [images, categories].

    `tokens` are unit vectors, [images, places, channels]. `patterns` are [categories, slots, channels], of which
    those marked in `active` count.
    """
    unit = normalize(patterns, dim=-1)
    with torch.no_grad():  # only a map's peak has a gradient, so the maps need not be kept
        step = max(_RESPONSES_AT_ONCE // (tokens[..., 0].numel() * active.shape[1]), 1)
        peaks = torch.cat([_peaks(tokens, *part) for part in zip(unit.split(step), active.split(step), strict=True)], 1)
    slot, place = peaks // tokens.shape[1], peaks % tokens.shape[1]
    found = tokens.gather(1, place[..., None].expand(-1, -1, tokens.shape[2]))
    fired = unit.flatten(0, 1).index_select(0, (slot + torch.arange(len(unit)).to(slot) * unit.shape[1]).flatten())
    return (found * fired.view_as(found)).sum(dim=-1), place


def _peaks(tokens: torch.Tensor, patterns: torch.Tensor, active: torch.Tensor) -> torch.Tensor:
    maps = torch.einsum("ckd,ipd->ickp", patterns, tokens)
    return maps.masked_fill_(~active[..., None], -torch.inf).flatten(2).argmax(dim=2)


def cross_entropy(scores: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """For each image. With several labels, each competes only with the categories that the image lacks."""
    logits = SCALE * scores
    rivals = logits.masked_fill(labels, -1e4).logsumexp(dim=1, keepdim=True)
    return (softplus(rivals - logits) * labels).sum(dim=1) / labels.sum(dim=1)
