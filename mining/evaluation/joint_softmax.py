"""The VIGMM-PARM paper's own figures, for a fine-tuned run: those of the classifier that was trained with it."""

from functools import partial
from typing import Any

import numpy as np
import torch

from mining.evaluation.context import Context, Images
from mining.evaluation.frequency_rate import MOST_INSTANCES, Instances, frozen_embedder, instance_rates
from mining.evaluation.judging import classifier_figures
from mining.evaluation.metrics import is_single_label
from mining.features.embedder import Embedder
from mining.features.maps import Features
from mining.finetuning.softmax import JointSoftmax, places
from mining.finetuning.stored import load_softmax


def joint_softmax(context: Context) -> dict[str, Any] | None:
    recipe = context.run.settings.finetune
    if recipe is None or not context.run.row["categories"] or not len(context.held_out):
        return None
    return softmax_figures(context, context.embedder, *load_softmax(context.run), recipe.response_maps)


def softmax_figures(
    context: Context, tuned: Embedder, softmax: JointSoftmax, categories: list[str], response_maps: bool
) -> dict[str, Any] | None:
    """On the run's images. `categories` name the softmax's first classes, and `tuned` gives it its features."""
    work = partial(_respond, softmax, response_maps)
    scores, _ = context.measure("score", work, context.held_out, tuned)
    truth = _truth(context.held_out, categories)
    if len(categories) < scores.shape[1]:
        truth = np.column_stack([truth, ~truth.any(axis=1)])
    known = truth.any(axis=1)  # a category that was too small to mine may have no class

    fit = context.fit.subset(np.flatnonzero(_truth(context.fit, categories).any(axis=1))[:MOST_INSTANCES])
    if not (len(fit) and known.any()):
        return None
    own = _truth(fit, categories).argmax(axis=1)
    points = context.measure("locate", work, fit, tuned)[1][np.arange(len(fit)), own]
    peaks = Instances(fit.files, [categories[label] for label in own], points)
    return {
        "held_out_images": int(known.sum()),
        "patterns_a_category": softmax.active[: len(categories)].sum(dim=1).float().mean().item(),
        **classifier_figures(truth[known], scores[known], is_single_label(truth[known])),
        "frequency_rate": instance_rates(context, peaks, frozen_embedder(context)),
        "frequency_rate_in_tuned_space": instance_rates(context, peaks, tuned),
    }


def _truth(images: Images, categories: list[str]) -> np.ndarray:
    return np.stack([np.isin(categories, own) for own in images.categories])


@torch.no_grad()
def _respond(softmax: JointSoftmax, response_maps: bool, features: Features) -> list[np.ndarray]:
    """Scores, [images, classes], and the centre of the cell where each class responds most, [images, classes, 2]."""
    maps, pooled = torch.tensor(features.maps), torch.tensor(features.pooled)
    scores, peaks = softmax(places(maps, pooled, response_maps=True))
    if not response_maps:
        scores = softmax(places(maps, pooled, response_maps=False))[0]
    rows, columns = maps.shape[1:3]
    row, column = np.divmod(peaks.numpy(), columns)
    return [scores.numpy(), np.stack([(column + 0.5) / columns, (row + 0.5) / rows], axis=-1)]
