"""The network from end to end: filters, global max pooling, thresholds, neurons, and the patterns read from them."""

from typing import Literal

import numpy as np
import torch
from pydantic import Field
from torch.nn.functional import pad

from mining.errors import InputError
from mining.features.device import best_device, inference_dtype
from mining.features.maps import Features
from mining.features.tokens import as_tensor, peak_responses, response_maps, rough, stacked_tokens
from mining.miners.base import MARKED_IMAGES, UNSEEN_SCORES, Arrays, Description, Differentiable, Miner, Sample, Task
from mining.miners.marks import MarkOptions, find_marks
from mining.miners.patternnet import filters, neurons
from mining.miners.patternnet.masks import gradient_masks
from mining.miners.places import on_background, own_tokens, with_few_backgrounds
from mining.settings import Options

_REFERENCE_IMAGES = 64  # enough to set the thresholds; selection judges the patterns against all
_IMAGES_AT_ONCE = 8  # so that their responses stay in a core's cache
_INPUTS_A_FILTER = 2  # a neuron chooses its filters among this many times as many


class PatternNetOptions(Options):
    filters: Literal["words", "channels"] = "words"
    words: int = Field(128, ge=1, le=4096)
    neurons: int = Field(48, ge=1, le=256)
    filters_per_pattern: int = Field(3, ge=1, le=16)
    threshold_quantile: float = Field(0.9, gt=0, lt=1)
    marks: MarkOptions = MarkOptions()


class PatternNet(Miner[PatternNetOptions]):
    options_type = PatternNetOptions

    def prepare(self, sample: Sample, seed: int) -> Arrays:
        if self.options.filters == "words":
            return filters.word_space(sample.features)
        if not filters.is_rectified(sample.features):
            raise InputError(
                'PatternNet\'s filters = "channels" needs a layer that ends in a ReLU, and this one has negative '
                'values. Use a backbone such as vgg16.tv_in1k, or filters = "words".'
            )
        return {}

    def fit(self, task: Task) -> Arrays:
        options, own = self.options, own_tokens(task, filters.tokens)
        some = task.reference.features[:_REFERENCE_IMAGES]
        others = stacked_tokens(some, filters.tokens, task.shared, inference_dtype())
        if options.filters == "words":
            random = np.random.default_rng(task.seed)
            centres = filters.clusters(own.flatten(0, 1), options.words, random)
            marks, _, marked, _ = find_marks(own, others, centres, options.marks, random)
            kernels, responses = filters.words(task.shared, centres, own, others)
            kernels, responses = torch.cat([kernels, marks]), torch.cat([responses, marks @ own.mT], dim=1)
        else:
            kernels, responses = torch.eye(own.shape[2], device=own.device), own.mT.clone()
            marks, marked = kernels[:0], own.new_zeros(0, len(own), dtype=torch.bool)
        pooled, places = responses.relu_().max(dim=2)
        reference = peak_responses(kernels, others).relu()

        thresholds = reference.quantile(options.threshold_quantile, dim=0)
        active, active_in_reference = (pooled > thresholds).float(), (reference > thresholds).float()
        is_background = on_background(task, places, active > 0).tolist()
        ranked = neurons.ranked_anchors(pooled, places, reference)
        anchors = places.new_tensor(with_few_backgrounds(ranked, is_background, options.neurons))
        wired = neurons.wire(responses, active, anchors, _INPUTS_A_FILTER * options.filters_per_pattern)
        weights = neurons.train(active, active_in_reference, wired)
        sets = neurons.filter_sets(weights, anchors, options.filters_per_pattern)
        # A mark is a pattern by itself: filters that were learnt from the whole category would blur its absence.
        alone = torch.arange(len(kernels) - len(marks), len(kernels), device=sets.device)
        sets = torch.cat([sets, alone[:, None].expand(-1, sets.shape[1])]).unique(dim=0)

        scales = pooled.mean(dim=0).clamp_min(1e-6)[:, None]  # so that every filter's usual peak in the category is 1
        scores = filters.joint_peak(responses / scales, sets)
        detectors = {"filters": sets, "kernels": (kernels / scales)[sets], UNSEEN_SCORES: scores.T}
        detectors[MARKED_IMAGES] = pad(marked, (0, 0, len(kernels) - len(marks), 0))[sets].all(dim=1)
        return {name: values.cpu().numpy() for name, values in detectors.items()}

    def combine(self, task: Task, fitted: list[Arrays]) -> Arrays:
        """Selection wants the scores of the whole reference after the category's own."""
        [detectors] = fitted
        kernels, sets = map(as_tensor, _distinct_rows(detectors["kernels"]))

        def peaks(features: Features) -> list[torch.Tensor]:
            parts = features.derived(filters.tokens, task.shared).split(_IMAGES_AT_ONCE)
            responses = (response_maps(rough(kernels), rough(part)).float().relu_() for part in parts)
            return [torch.cat([filters.joint_peak(part, sets) for part in responses])]

        [scores] = task.reference.features.collect(peaks)
        return detectors | {UNSEEN_SCORES: np.hstack([detectors[UNSEEN_SCORES], scores.T.cpu().numpy()])}

    def respond(self, shared: Arrays, detectors: Arrays, features: Features) -> np.ndarray:
        kernels, sets = map(as_tensor, _distinct_rows(detectors["kernels"]))
        tokens = features.derived(filters.tokens, shared)
        responses = filters.joint_response(response_maps(kernels, tokens).relu_(), sets)
        return responses.unflatten(2, features.shape).cpu().numpy()

    def describe(self, detector: Arrays) -> Description:
        return Description("region", {self.options.filters: np.unique(detector["filters"]).tolist()})

    def pixel_mask(
        self, shared: Arrays, detector: Arrays, network: Differentiable, pixels: np.ndarray
    ) -> np.ndarray | None:
        """The intersection of the filters' gradient masks, taken where the pattern peaks."""
        with torch.enable_grad():
            inputs = torch.tensor(pixels, dtype=torch.float32, device=best_device(), requires_grad=True)
            with torch.autocast(inputs.device.type, torch.bfloat16, inference_dtype() == torch.bfloat16):
                maps, pooled = (output.float() for output in network(inputs[None]))
            features = Features(maps.detach().cpu().numpy(), pooled.detach().cpu().numpy())
            response = self.respond(shared, {name: array[None] for name, array in detector.items()}, features)
            peak = maps.flatten(0, 2)[response.argmax()]
            mask = gradient_masks(inputs, peak.new_tensor(_distinct_rows(detector["kernels"])[0]) @ peak).all(axis=0)
        return np.asarray(mask) if response.any() and mask.any() else None


def _distinct_rows(kernels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Patterns share filters, and each need be computed only once. Also says which one each of `kernels` is."""
    rows = kernels.reshape(-1, kernels.shape[-1])
    firsts: dict[bytes, int] = {}
    distinct, uses = np.unique([firsts.setdefault(row.tobytes(), i) for i, row in enumerate(rows)], return_inverse=True)
    return rows[distinct], uses.reshape(kernels.shape[:-1])
