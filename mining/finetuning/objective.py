"""VIGMM-PARM's loss. The paper's ablations and plain classification are settings of it."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import nn
from torch.nn.functional import normalize

from mining.execution.team import Team
from mining.finetuning.queues import Entries, Queues
from mining.finetuning.softmax import JointSoftmax, cross_entropy
from mining.miners.vigmm_parm.losses import multi_pattern_loss, sampled_triplet_loss
from mining.miners.vigmm_parm.mixture import MOST_COMPONENTS
from mining.settings import FinetuneSettings

_FIRST_FEATURES_AN_IMAGE = 4
_NUDGE = 0.1  # of a new pattern, from the one that it splits from towards its own Gaussian


class Outcome(NamedTuple):
    loss: torch.Tensor  # summed over the images
    anchors: Entries


class Objective(nn.Module):
    """Takes `places`, [images, places, channels], and `labels`, bool [images, classes]."""

    def __init__(self, classes: int, typical_places: torch.Tensor, recipe: FinetuneSettings) -> None:
        super().__init__()
        self.recipe = recipe
        self.softmax = JointSoftmax.without_patterns(
            classes, MOST_COMPONENTS if recipe.response_maps else 1, typical_places
        )
        self.queues = Queues(classes, typical_places.shape[-1], recipe)

    def first_features(self, places: torch.Tensor) -> np.ndarray:
        """To fill a category's queue before it has patterns: the places that show most of what sets it apart."""
        centred = places - self.softmax.mean
        best = (centred @ centred.mean(dim=(0, 1))).topk(min(_FIRST_FEATURES_AN_IMAGE, places.shape[1])).indices
        return normalize(centred.take_along_dim(best[..., None], dim=1).flatten(0, 1)).cpu().numpy()

    @torch.no_grad()
    def refit(self, seed: int, team: Team) -> None:
        """Fit the mixtures again, and give each category one response map for each of its Gaussians."""
        if self.softmax.active.any() and self.recipe.sampling == "ses":
            return  # it has no mixture, and keeps the patterns that it started with
        self.queues.refit(seed, team)
        for category, (patterns, active) in enumerate(zip(self.softmax.patterns, self.softmax.active, strict=True)):
            means = torch.from_numpy(self.queues.means(category)).to(patterns)
            means = normalize(means if self.recipe.response_maps else means.mean(dim=0, keepdim=True))
            _follow(patterns, active, means)

    def forward(self, places: torch.Tensor, labels: torch.Tensor, seed: int) -> Outcome:
        """`places` may hold several views of the images, one after the other."""
        images, views = len(labels), len(places) // len(labels)
        labels = labels.repeat(views, 1)
        scores, peaks = self.softmax(places)
        rows, categories = labels.nonzero(as_tuple=True)
        anchors = normalize(places[rows, peaks[rows, categories]] - self.softmax.mean)
        entries = Entries(categories.cpu().numpy(), anchors.detach().cpu().numpy())

        # Even with no weight it stays in the sum: data-parallel training expects a gradient for every parameter.
        loss = cross_entropy(scores, labels).sum() * (self.recipe.loss != "triplet")
        if self.recipe.loss != "ce":
            metric = multi_pattern_loss if self.recipe.loss == "mp+ce" else sampled_triplet_loss
            if self.recipe.sampling == "ses":
                losses = metric(anchors @ anchors.T, *_parts_of_views(rows % images, categories))
            else:
                samples, positive, negative = self.queues.draw(entries, seed)
                losses = metric((samples * anchors[:, None]).sum(dim=2), positive, negative)
            loss = loss + self.recipe.balance * (losses / labels.sum(dim=1)[rows]).sum()
        return Outcome(loss / views, entries)


def _follow(patterns: torch.Tensor, active: torch.Tensor, means: torch.Tensor) -> None:
    """In place: each Gaussian takes over the nearest of a category's patterns, and those left over are dropped.

    A Gaussian that gets none splits from the nearest. Started at its mean, it would outscore all that has been learnt.
    """
    learnt = normalize(patterns)
    likeness = (means @ learnt.T).masked_fill(~active, -2)
    slots = torch.from_numpy(linear_sum_assignment(likeness.cpu(), maximize=True)[1]).to(means.device)
    split = normalize((learnt * active[:, None])[likeness.argmax(dim=1)] + _NUDGE * means)
    patterns[slots] = torch.where(active[slots, None], patterns[slots], split)
    active.fill_(False).index_fill_(0, slots, True)


def _parts_of_views(images: torch.Tensor, categories: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Self-enhancement sampling: an image's other views are the positives, and all other images the negatives."""
    same_image = images[:, None] == images
    return (same_image & (categories[:, None] == categories)).fill_diagonal_(False), ~same_image
