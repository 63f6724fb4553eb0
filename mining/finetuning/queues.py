"""A queue of recent features for each category, and the mixture that sorts it into patterns."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from mining.execution.team import Team
from mining.io.digests import seed_for
from mining.miners.vigmm_parm.mixture import FEWEST_COMPONENTS, MOST_COMPONENTS, Mixture, fit_mixture
from mining.settings import FinetuneSettings


class Entries(NamedTuple):
    categories: np.ndarray  # [entries]
    features: np.ndarray  # [entries, channels], of unit length


class Queues(nn.Module):
    """The same on every worker. A checkpoint holds only the features: each epoch starts by refitting."""

    features: torch.Tensor
    written: torch.Tensor

    def __init__(self, classes: int, channels: int, recipe: FinetuneSettings) -> None:
        super().__init__()
        self.recipe = recipe
        self.register_buffer("features", torch.zeros(classes, recipe.queue, channels, dtype=torch.float16))
        self.register_buffer("written", torch.zeros(classes, dtype=torch.int64))
        self._mixtures: dict[int, Mixture] = {}
        self._components = np.full((classes, recipe.queue), -1)

    def enqueue(self, parts: Iterable[Entries]) -> None:
        """Over the oldest features."""
        categories, features = map(np.concatenate, zip(*parts, strict=True))
        for category in np.unique(categories).tolist():
            newest = features[categories == category][-self.recipe.queue :]
            slots = (int(self.written[category]) + np.arange(len(newest))) % self.recipe.queue
            self.features[category, slots] = torch.from_numpy(newest).to(self.features)
            self.written[category] += len(newest)
            if category in self._mixtures:
                self._components[category, slots] = self._mixtures[category].assign(newest)

    def refit(self, seed: int, team: Team) -> None:
        """The workers share the categories out."""
        own = {category: self._fit(category, seed) for category in range(team.rank, len(self.features), team.size)}
        self._mixtures = {category: mixture for part in team.gather(own) for category, mixture in part.items()}
        for category, mixture in self._mixtures.items():
            queue = self._queue(category)
            self._components[category, : len(queue)] = mixture.assign(queue)

    def means(self, category: int) -> np.ndarray:
        """Of the Gaussians that have members, [Gaussians, channels]."""
        queue = self._queue(category)
        components = self._components[category, : len(queue)]
        return np.stack([queue[components == component].mean(axis=0) for component in np.unique(components)])

    def draw(self, anchors: Entries, seed: int) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """For each anchor, one member of each Gaussian of its category: [anchors, Gaussians, channels].

        Then which is its positive, from its own Gaussian, and which are its negatives.
        """
        slots = np.full((len(anchors.categories), MOST_COMPONENTS), -1)
        own = np.zeros(slots.shape, bool)
        for category in np.unique(anchors.categories).tolist():
            rows = np.flatnonzero(anchors.categories == category)
            order = np.random.default_rng([seed, category]).permutation(self.recipe.queue)
            order = order[self._components[category, order] >= 0]
            components, firsts = np.unique(self._components[category, order], return_index=True)
            slots[rows[:, None], components] = order[firsts]
            own[rows, self._mixtures[category].assign(anchors.features[rows])] = True
        positive, negative = (torch.tensor(part & (slots >= 0), device=self.features.device) for part in (own, ~own))
        return self.features[anchors.categories[:, None], slots].float(), positive, negative

    def _queue(self, category: int) -> np.ndarray:
        return self.features[category, : int(self.written[category])].float().cpu().numpy()

    def _fit(self, category: int, seed: int) -> Mixture:
        variational = self.recipe.sampling == "vigmm"
        count = MOST_COMPONENTS if variational else self.recipe.components
        queue, start = self._queue(category), self.recipe.initialisation
        return fit_mixture(queue, seed_for(seed, category), count, variational, start, FEWEST_COMPONENTS).pruned(queue)
