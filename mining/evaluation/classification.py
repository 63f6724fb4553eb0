"""How well pattern scores tell the categories apart, beside classifiers that see the backbone's features."""

from functools import partial
from typing import Any

import numpy as np
import torch

from mining.evaluation import metrics
from mining.evaluation.classifiers import linear, svm, tuned_decisions
from mining.evaluation.context import Context, Images, with_threshold
from mining.features.maps import Extractor, Features
from mining.features.network import NetworkExtractor
from mining.miners.model import Model

_POOL5_SIDE = 7


def classification(context: Context) -> dict[str, Any] | None:
    fit_truth, truth = class_truths(context.categories, context.fit, context.held_out)
    if (
        context.model.miner.collection_wide
        or not (len(context.category_model) and len(truth))
        or fit_truth.shape[1] < 2
    ):
        return None
    single = metrics.is_single_label(np.concatenate([fit_truth, truth]))
    families = {"patterns": linear, "linear_probe": linear}
    if _is_convolutional(context.embedder.backbone.extractor()):
        families["pool5_svm"] = svm
    work = partial(_vectors, with_threshold(context.category_model, np.inf), "pool5_svm" in families)
    fit, held_out = (context.measure("score", work, images) for images in (context.fit, context.held_out))
    decisions = {
        name: tuned_decisions(f"tune {name}", family, fit[index], fit_truth, held_out[index], single, context.runner)
        for index, (name, family) in enumerate(families.items())
    }
    ours = decisions.pop("patterns")
    return {
        "classes": truth.shape[1],
        "fit_images": len(fit_truth),
        "held_out_images": len(truth),
        "patterns": classifier_figures(truth, ours, single),
        **{
            name: classifier_figures(truth, theirs, single) | lead_figures("patterns_lead", truth, ours, theirs, single)
            for name, theirs in decisions.items()
        },
    }


def pool5(maps: np.ndarray) -> np.ndarray:
    """Each map max-pooled to half its side and flattened, as by the last pooling layer of VGG and AlexNet."""
    side = int(np.clip(maps.shape[1] // 2, 1, _POOL5_SIDE))
    pooled = torch.nn.functional.adaptive_max_pool2d(torch.from_numpy(maps).permute(0, 3, 1, 2).float(), side)
    return pooled.flatten(1).numpy()


def class_truths(categories: list[str], fit: Images, held_out: Images) -> list[np.ndarray]:
    """Where no image has two of the categories, those that have none form one more class."""
    labels = fit.categories + held_out.categories
    truth = np.array([[name in own for name in categories] for own in labels], bool).reshape(
        len(labels), len(categories)
    )
    outside = truth.sum(axis=1) == 0
    if truth.sum(axis=1).max(initial=0) == 1 and outside[: len(fit)].any():
        truth = np.column_stack([truth, outside])
    return np.split(truth, [len(fit)])


def _is_convolutional(extractor: Extractor) -> bool:
    if not isinstance(extractor, NetworkExtractor):
        return False
    return not any("Attention" in type(layer).__name__ for layer in extractor.network.modules())


def _vectors(model: Model, with_pool5: bool, features: Features) -> list[np.ndarray]:
    vectors = [model.detect(features).scores, features.pooled.astype(np.float32)]
    return [*vectors, pool5(features.maps)] if with_pool5 else vectors


def classifier_figures(truth: np.ndarray, decisions: np.ndarray, single: bool) -> dict[str, Any]:
    if not single:
        return {"mean_average_precision": float(metrics.mean_average_precision(truth, decisions))}
    return {"accuracy": float(metrics.correct(truth, decisions).mean()), "macro_f1": metrics.macro_f1(truth, decisions)}


def lead_figures(name: str, truth: np.ndarray, ours: np.ndarray, theirs: np.ndarray, single: bool) -> dict[str, float]:
    """Of a classifier over a baseline, in accuracy or in mean average precision, with its paired 95% interval."""
    if single:
        right = metrics.correct(truth, ours), metrics.correct(truth, theirs)
        lead, (low, high) = right[0].mean() - right[1].mean(), metrics.accuracy_difference_interval(*right)
    else:
        lead = metrics.mean_average_precision(truth, ours) - metrics.mean_average_precision(truth, theirs)
        low, high = metrics.precision_difference_interval(truth, ours, theirs)
    return {name: float(lead), "lead_low": low, "lead_high": high}
