"""The steps in order: marks, the feature queue, the mixture, the response maps and their readouts."""

from functools import partial

import numpy as np
import torch

from mining.features.device import inference_dtype
from mining.features.maps import Features
from mining.features.tokens import as_tensor, damped_tokens, response_maps, stacked_tokens, token_space
from mining.geometry.coverage import coverage
from mining.geometry.instances import Instances, suppressed
from mining.miners.base import UNSEEN_SCORES, Arrays, Miner, Sample, Task, take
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
        return token_space(sample.features)

    def fit(self, task: Task) -> Arrays:
        random = np.random.default_rng(task.seed)
        own = stacked_tokens(task.own.features, damped_tokens, task.shared)
        proposing = task.reference.features[:_PROPOSING_REFERENCE]
        reference = stacked_tokens(proposing, damped_tokens, task.shared, inference_dtype())
        probes = cluster_probes(own, random)
        marks = find_marks(own, reference, probes, random)
        images, places = feature_queue(own, reference, probes, ~marks.cells)
        locators = torch.cat([marks.weights, _mixture_locators(own, reference, images, places, task.seed)])
        if not len(locators):
            return {}

        look = partial(_look, locators, task.shared)
        peaks, seen = map(
            torch.cat, zip(task.own.features.collect(look), task.reference.features.collect(look), strict=True)
        )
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
        return maps.unflatten(2, features.shape).cpu().numpy()

    def instances(self, shared: Arrays, detectors: Arrays, features: Features) -> Instances:
        """The map has the readout's score at its peak only. A further place scores no more than the readout there."""
        found = super().instances(shared, detectors, features)
        tokens, further = features.derived(damped_tokens, shared), np.flatnonzero(found.numbers())
        for image in np.unique(found.image[further]).tolist():
            these = further[found.image[further] == image]
            chosen = {name: as_tensor(array) for name, array in take(detectors, found.pattern[these]).items()}
            inside = np.stack([coverage(box[None], *features.shape).ravel() > 0 for box in found.box[these]])
            maps = response_maps(chosen["locator"], tokens[image, None]).masked_fill_(~as_tensor(inside), -1)
            scores = (pointed_at(maps, tokens[image, None])[0] * chosen["readout"]).sum(dim=1) + chosen["intercept"]
            found.score[these] = np.minimum(found.score[these], scores.cpu().numpy())
        return suppressed(found.take(found.score >= detectors["threshold"][found.pattern]))


def _look(locators: torch.Tensor, shared: Arrays, features: Features) -> tuple[torch.Tensor, torch.Tensor]:
    """Each locator's peak in each image, [images, patterns], and the token there, [images, patterns, channels]."""
    tokens = features.derived(damped_tokens, shared)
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
