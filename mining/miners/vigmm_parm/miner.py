"""The steps in order: marks, the feature queue, the mixture, the response maps and their readouts."""

import numpy as np
import torch

from mining.features.maps import Features
from mining.features.tokens import as_tensor, damped_tokens, response_maps, rough_images, token_space
from mining.miners.base import UNSEEN_SCORES, Arrays, Miner, Sample, Task
from mining.miners.marks import find_marks
from mining.miners.vigmm_parm.locators import train_locators
from mining.miners.vigmm_parm.mixture import assign_components
from mining.miners.vigmm_parm.queue import cluster_probes, feature_queue
from mining.miners.vigmm_parm.readout import pointed_at, ridge
from mining.settings import Options

_PROPOSING_REFERENCE = 128  # images: enough to propose patterns; the readouts learn from all
_LEAST_SHARE_OF_IMAGES = 0.2  # lighter components are pruned
_FEWEST_IMAGES = 3


class VigmmParm(Miner[Options]):
    def prepare(self, sample: Sample, seed: int) -> Arrays:
        return token_space(sample.features.maps)

    def fit(self, task: Task) -> Arrays:
        random = np.random.default_rng(task.seed)
        own = task.own.features.derived(damped_tokens, task.shared)
        pool, others = task.reference.derived(damped_tokens, task.shared)
        reference = rough_images(pool, others[:_PROPOSING_REFERENCE])
        probes = cluster_probes(own, random)
        marks = find_marks(own, reference, probes, random)
        images, places = feature_queue(own, reference, probes, ~marks.cells)
        locators = torch.cat([marks.weights, _mixture_locators(own, reference, images, places, task.seed)])
        if not len(locators):
            return {}

        looks = zip(_look(locators, own), _look(locators, pool), strict=True)
        peaks, seen = (torch.cat([inside, outside[others]]) for inside, outside in looks)
        labels = torch.zeros_like(peaks)
        labels[: len(own)] = 1
        # A readout that was trained on the whole category would also fire without the mark.
        labels[:, : len(marks.bars)] = peaks[:, : len(marks.bars)] > marks.bars
        fits = [ridge(seen[:, index], labels[:, index]) for index in range(len(locators))]
        readouts, intercepts, unseen = (torch.stack(column) for column in zip(*fits, strict=True))
        detectors = {"locator": locators, "readout": readouts, "intercept": intercepts, UNSEEN_SCORES: unseen}
        return {name: values.cpu().numpy() for name, values in detectors.items()}

    def respond(self, shared: Arrays, detectors: Arrays, features: Features) -> np.ndarray:
        """The locator's map, shifted so that its peak is the readout's score."""
        tokens = features.derived(damped_tokens, shared)
        maps = response_maps(as_tensor(detectors["locator"]), tokens)
        scores = (pointed_at(maps, tokens) * as_tensor(detectors["readout"])).sum(dim=2)
        maps += (scores + as_tensor(detectors["intercept"]) - maps.amax(dim=2))[..., None]
        return maps.unflatten(2, features.maps.shape[1:3]).cpu().numpy()


def _look(locators: torch.Tensor, tokens: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    maps = response_maps(locators, tokens)
    return maps.amax(dim=2), pointed_at(maps, tokens)


def _mixture_locators(
    own: torch.Tensor, reference: torch.Tensor, images: torch.Tensor, places: torch.Tensor, seed: int
) -> torch.Tensor:
    queue = own[images, places]
    if not len(queue):
        return queue
    components = as_tensor(assign_components(_within_images(queue, images), seed))
    reach = torch.stack([images, components], dim=1).unique(dim=0)[:, 1].bincount()
    kept = reach[components] >= max(_FEWEST_IMAGES, _LEAST_SHARE_OF_IMAGES * len(own))
    if not kept.any():
        return queue[:0]
    return train_locators(queue[kept], components[kept].unique(return_inverse=True)[1], own, reference)


def _within_images(queue: torch.Tensor, images: torch.Tensor) -> torch.Tensor:
    """Without what an image's tokens share, or the mixture would tell the images apart and not their parts."""
    members = torch.nn.functional.one_hot(images).to(queue.dtype)
    means = members.T @ queue / members.sum(dim=0).clamp_min(1)[:, None]
    return queue - means[images]
