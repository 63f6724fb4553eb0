"""The threshold layer, the fully connected layer, and the wiring that keeps its neurons apart."""

from collections.abc import Iterator

import torch

_STEPS = 100
WEIGHT_DECAY = 0.02
_DEFLATION = 0.5
_RANK_POWER = 4  # rewards responses that top nearly all of the reference, even in only a part of the category
_LEAST_TOGETHERNESS = 0.25


def ranked_anchors(own: torch.Tensor, places: torch.Tensor, reference: torch.Tensor) -> Iterator[int]:
    """The filters by how well they set the category apart. Each one taken devalues those that peak in the same places.

    `own` and `reference` are pooled responses, [images, filters]; `places` says where each of `own` was found.
    """
    ranks = torch.searchsorted(reference.T.sort(dim=1).values.contiguous(), own.T.contiguous()) / len(reference)
    by_chance = 1 / (_RANK_POWER + 1)
    merit = (ranks.pow(_RANK_POWER).mean(dim=1) - by_chance).clamp_min(1e-3)
    for _ in range(len(merit)):
        yield (anchor := int(merit.argmax()))
        merit *= 1 - _DEFLATION * (places == places[:, anchor, None]).float().mean(dim=0)
        merit[anchor] = -1


def wire(responses: torch.Tensor, active: torch.Tensor, anchors: torch.Tensor, inputs: int) -> torch.Tensor:
    """Which filters each neuron may use, [neurons, filters]: those that peak where its anchor does.

    `responses` is [images, filters, places], and `active` the threshold layer's output for the same images.
    """
    pooled, places = responses.amax(dim=2), responses[:, anchors].argmax(dim=2)
    at_anchor = responses.gather(2, places[:, None].expand(-1, responses.shape[1], -1))
    share_of_peak = at_anchor * (active / pooled.clamp_min(1e-12))[..., None]
    weights = active[:, anchors] / active[:, anchors].sum(dim=0).clamp_min(1)
    togetherness = torch.einsum("ifn,in->nf", share_of_peak, weights)
    cutoff = togetherness.topk(min(inputs, togetherness.shape[1])).values[:, -1:]
    return togetherness >= cutoff.clamp_min(_LEAST_TOGETHERNESS)


def train(own: torch.Tensor, reference: torch.Tensor, wired: torch.Tensor) -> torch.Tensor:
    """Non-negative weights, [neurons, filters], that minimise each neuron's cross-entropy on the 0/1 inputs.

    The category and the reference weigh the same. The loss is convex, so neurons that are wired alike learn alike.
    """
    inputs = torch.cat([own, reference]) - 0.5
    labels = torch.cat([own.new_ones(len(own)), own.new_zeros(len(reference))])
    importance = torch.where(labels > 0, 0.5 / len(own), 0.5 / len(reference))
    weights, biases = inputs.new_zeros(wired.shape), inputs.new_zeros(len(wired), 1)
    step = 1 / ((wired.sum(dim=1, keepdim=True) / 4 + 1) / 4 + WEIGHT_DECAY)  # over a bound on the loss's curvature
    rate = step * wired
    for _ in range(_STEPS):
        errors = (torch.sigmoid(weights @ inputs.T + biases) - labels) * importance
        weights = (weights - rate * (errors @ inputs + WEIGHT_DECAY * weights)).clamp_min(0)
        biases -= step * errors.sum(dim=1, keepdim=True)
    return weights


def filter_sets(weights: torch.Tensor, anchors: torch.Tensor, size: int) -> torch.Tensor:
    """[patterns, size], all different: each neuron's anchor and heaviest filters. The anchor fills any gap."""
    heaviest = weights.scatter(1, anchors[:, None], torch.inf).topk(min(size, weights.shape[1]))
    sets = torch.where(heaviest.values > 0, heaviest.indices, anchors[:, None])
    return sets.sort(dim=1).values.unique(dim=0)
