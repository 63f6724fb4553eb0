"""The steps in order: marks, spots, the feature queue, the mixture, the response maps and their readouts."""

from functools import partial

import numpy as np
import torch
from torch.nn.functional import pad

from mining.features.device import inference_dtype
from mining.features.maps import Features
from mining.features.tokens import (
    as_tensor,
    mean_token,
    response_maps,
    spherical_kmeans,
    stacked_tokens,
    token_sample,
    tokens_to_cluster,
    unit_tokens,
    whitened_tokens,
)
from mining.features.whitening import fit_whitening
from mining.geometry.coverage import coverage
from mining.geometry.instances import Instances, suppressed
from mining.miners.base import IS_SPOT, MARKED_IMAGES, UNSEEN_SCORES, Arrays, Miner, Sample, Task, spots_among, take
from mining.miners.marks import find_marks
from mining.miners.places import on_background, own_tokens, owned_cells
from mining.miners.spots import find_spot
from mining.miners.vigmm_parm.locators import train_locators
from mining.miners.vigmm_parm.mixture import assign_components
from mining.miners.vigmm_parm.options import VigmmParmOptions
from mining.miners.vigmm_parm.queue import feature_queue
from mining.miners.vigmm_parm.readout import pointed_at, ridge


class VigmmParm(Miner[VigmmParmOptions]):
    options_type = VigmmParmOptions

    def prepare(self, sample: Sample, seed: int) -> Arrays:
        mean = mean_token(sample.features.grids)
        tokens = unit_tokens(token_sample(sample.features)[None, None], mean)[0]
        return {"mean": mean} | fit_whitening(tokens, 0.25, shrinkage=1, directions=self.options.whitened_directions)

    def fit(self, task: Task) -> Arrays:
        options, random = self.options, np.random.default_rng(task.seed)
        own = own_tokens(task, whitened_tokens)
        proposing = task.reference.features[: options.proposing_reference]
        reference = stacked_tokens(proposing, whitened_tokens, task.shared, inference_dtype())
        centres = spherical_kmeans(tokens_to_cluster(own, options.clusters, random), options.clusters, random)
        marks = find_marks(own, reference, centres, options.marks, random)
        free = owned_cells(task, ~marks.cells)
        images, places = feature_queue(own, reference, centres, free, partial(on_background, task), options)
        locators, queue = marks.weights, own[images, places]
        if len(queue):
            components = as_tensor(assign_components(_within_images(queue, images), task.seed))
            locators = torch.cat([locators, train_locators(queue, components, own, reference, options)])
        parts = len(locators)
        if task.images_are_alike:
            # With what lies under overlays: the audit takes those defects that happen to be most alike for a stamp.
            whole = stacked_tokens(task.own.features, whitened_tokens, task.shared) if task.overlays else own
            locators = torch.cat([locators, find_spot(whole, reference, options.spots, random)])
        if not len(locators):
            return {}

        look = partial(_look, locators, task.shared)
        peaks, seen = map(
            torch.cat, zip(task.own.features.collect(look), task.reference.features.collect(look), strict=True)
        )
        labels = torch.zeros_like(peaks)
        labels[: len(own)] = 1
        # A readout that was trained on the whole category would also fire without the mark.
        labels[:, : len(marks.thresholds)] = peaks[:, : len(marks.thresholds)] > marks.thresholds
        fits = [ridge(seen[:, index], labels[:, index], options.ridge) for index in range(len(locators))]
        readouts, intercepts, unseen = (torch.stack(column) for column in zip(*fits, strict=True))
        detectors = {"locator": locators, "readout": readouts, "intercept": intercepts, UNSEEN_SCORES: unseen}
        detectors[MARKED_IMAGES] = pad(marks.images, (0, 0, 0, len(locators) - len(marks.images)))
        detectors[IS_SPOT] = torch.arange(len(locators)) >= parts
        return {name: values.cpu().numpy() for name, values in detectors.items()}

    def respond(self, shared: Arrays, detectors: Arrays, features: Features) -> np.ndarray:
        """The locator's map, shifted so that its peak is the readout's score."""
        tokens = features.derived(whitened_tokens, shared)
        maps = response_maps(as_tensor(detectors["locator"]), tokens)
        scores = (pointed_at(maps, tokens) * as_tensor(detectors["readout"])).sum(dim=2)
        maps += (scores + as_tensor(detectors["intercept"]) - maps.amax(dim=2))[..., None]
        return maps.unflatten(2, features.shape).cpu().numpy()

    def instances(self, shared: Arrays, detectors: Arrays, features: Features) -> Instances:
        """The map has the readout's score at its peak only. A further part scores no more than the readout there."""
        found = super().instances(shared, detectors, features)
        tokens = features.derived(whitened_tokens, shared)
        further = np.flatnonzero((found.numbers() > 0) & ~spots_among(detectors)[found.pattern])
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
    tokens = features.derived(whitened_tokens, shared)
    maps = response_maps(locators, tokens)
    return maps.amax(dim=2), pointed_at(maps, tokens)


def _within_images(queue: torch.Tensor, images: torch.Tensor) -> torch.Tensor:
    """Without what an image's tokens share, or the mixture would tell the images apart and not their parts."""
    members = torch.nn.functional.one_hot(images).to(queue.dtype)
    means = members.T @ queue / members.sum(dim=0).clamp_min(1)[:, None]
    return queue - means[images]
