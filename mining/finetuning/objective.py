"""VIGMM-PARM's loss. The paper's ablations and plain classification are settings of it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import nn
from torch.nn.functional import normalize

from mining.finetuning.queues import Entries, Queues
from mining.finetuning.softmax import category_scores, cross_entropy
from mining.finetuning.team import Team
from mining.miners.vigmm_parm.losses import multi_pattern_loss, sampled_triplet_loss
from mining.miners.vigmm_parm.mixture import MOST_COMPONENTS
from mining.settings import FinetuneSettings

_FIRST_FEATURES_AN_IMAGE = 4


class Outcome(NamedTuple):
    loss: torch.Tensor  # summed over the images
    anchors: Entries


class Objective(nn.Module):
    """Takes `places`, [images, places, channels], and `labels`, bool [images, classes]."""

    mean: torch.Tensor
    active: torch.Tensor

    def __init__(self, classes: int, mean: torch.Tensor, recipe: FinetuneSettings) -> None:
        super().__init__()
        self.recipe = recipe
        slots = MOST_COMPONENTS if recipe.response_maps else 1
        self.patterns = nn.Parameter(torch.zeros(classes, slots, len(mean)))
        self.register_buffer("active", torch.zeros(classes, slots, dtype=torch.bool))
        self.register_buffer("mean", mean)
        self.queues = Queues(classes, len(mean), recipe)

    def first_features(self, places: torch.Tensor) -> np.ndarray:
        """To fill a category's queue before it has patterns: the places that are most like its images as a whole."""
        tokens = self._tokens(places)
        likeness = tokens @ tokens.mean(dim=(0, 1))
        best = likeness.topk(min(_FIRST_FEATURES_AN_IMAGE, tokens.shape[1]), dim=1).indices
        return tokens.take_along_dim(best[..., None], dim=1).flatten(0, 1).cpu().numpy()

    @torch.no_grad()
    def refit(self, seed: int, team: Team) -> None:
        """Fit the mixtures again, and give each category one response map for each of its Gaussians."""
        if self.active.any() and self.recipe.sampling == "ses":
            return  # it has no mixture, and keeps the patterns that it started with
        self.queues.refit(seed, team)
        for category, (patterns, active) in enumerate(zip(self.patterns, self.active, strict=True)):
            means = torch.from_numpy(self.queues.means(category)).to(patterns)
            means = normalize(means if self.recipe.response_maps else means.mean(dim=0, keepdim=True), dim=1)
            # What has been learnt goes to the nearest Gaussian. One that is left over starts a pattern at its mean.
            likeness = (means @ normalize(patterns, dim=1).T).masked_fill(~active, -2)
            slots = torch.from_numpy(linear_sum_assignment(likeness.cpu(), maximize=True)[1]).to(means.device)
            patterns[slots] = torch.where(active[slots, None], patterns[slots], means)
            active.fill_(False).index_fill_(0, slots, True)

    def scores(self, places: torch.Tensor) -> torch.Tensor:
        return category_scores(self._tokens(places), self.patterns, self.active)[0]

    def forward(self, places: torch.Tensor, labels: torch.Tensor, seed: int) -> Outcome:
        """`places` may hold several views of the images, one after the other."""
        tokens, views = self._tokens(places), len(places) // len(labels)
        labels = labels.repeat(views, 1)
        scores, peaks = category_scores(tokens, self.patterns, self.active)
        rows, categories = labels.nonzero(as_tuple=True)
        anchors = tokens[rows, peaks[rows, categories]]
        entries = list(zip(categories.tolist(), anchors.detach().cpu().numpy()[:, None], strict=True))

        # Even with no weight it stays in the sum: data-parallel training expects a gradient for every parameter.
        loss = cross_entropy(scores, labels).sum() * (self.recipe.loss != "triplet")
        if self.recipe.loss != "ce":
            metric = multi_pattern_loss if self.recipe.loss == "mp+ce" else sampled_triplet_loss
            if self.recipe.sampling == "ses":
                samples = _views_as_samples(anchors, rows % (len(labels) // views), categories)
            else:
                samples = (self.queues.draw(category, anchor[0], seed) for category, anchor in entries)
            losses = torch.stack([metric(anchor, *drawn) for anchor, drawn in zip(anchors, samples, strict=True)])
            loss = loss + self.recipe.balance * (losses / labels.sum(dim=1)[rows]).sum()
        return Outcome(loss / views, entries)

    def _tokens(self, places: torch.Tensor) -> torch.Tensor:
        return normalize(places - self.mean, dim=-1)


def _views_as_samples(
    anchors: torch.Tensor, images: torch.Tensor, categories: torch.Tensor
) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """Self-enhancement sampling: an image's other views are the positives, and all other images the negatives."""
    for index, (image, category) in enumerate(zip(images, categories, strict=True)):
        positive = (images == image) & (categories == category)
        positive[index] = False
        yield anchors[positive], anchors[images != image]
