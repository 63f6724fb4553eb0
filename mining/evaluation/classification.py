"""How well pattern scores tell the categories apart, beside classifiers that see the backbone's features."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from mining.evaluation import metrics
from mining.evaluation.classifiers import Family, linear, svm, tuned_decisions
from mining.evaluation.context import Context
from mining.evaluation.judging import class_truths, classifier_figures, lead_figures
from mining.features.extractor import NetworkExtractor
from mining.features.maps import Extractor, Features
from mining.miners.model import Model

_POOL5_SIDE = 7


def classification(context: Context) -> dict[str, Any] | None:
    fit_truth, truth = class_truths(context.categories, context.fit, context.held_out)
    if not context.run.row["categories"] or not (len(context.category_model) and len(truth)) or fit_truth.shape[1] < 2:
        return None
    single = metrics.is_single_label(np.concatenate([fit_truth, truth]))
    with_pool5 = _is_convolutional(context.embedder.backbone.extractor())
    rows, columns, _ = context.embedder.features(context.fit.files[:1]).grids[0].shape
    pool5_side = int(np.clip(round((rows * columns) ** 0.5) // 2, 1, _POOL5_SIDE)) if with_pool5 else None
    work = partial(_vectors, context.category_model.with_threshold(np.inf), pool5_side)
    measured = [context.measure("score", work, images) for images in (context.fit, context.held_out)]
    scores, pooled, pool5s = zip(*measured, strict=True)  # each of the fit and the held-out images

    def tune(name: str, family: Family, vectors: Sequence[np.ndarray]) -> np.ndarray:
        return tuned_decisions(f"tune {name}", family, vectors[0], fit_truth, vectors[1], single, context.runner)

    ours = tune("patterns", linear, scores)
    decisions = {"linear_probe": tune("linear_probe", linear, pooled)}
    if with_pool5:
        decisions["pool5_svm"] = tune("pool5_svm", svm, pool5s)
    return {
        "classes": truth.shape[1],
        "fit_images": len(fit_truth),
        "held_out_images": len(truth),
        "pattern_input": "scores",
        "patterns": classifier_figures(truth, ours, single),
        **{
            name: classifier_figures(truth, theirs, single) | lead_figures("patterns_lead", truth, ours, theirs, single)
            for name, theirs in decisions.items()
        },
    }


def pool5(maps: np.ndarray, side: int) -> np.ndarray:
    """Each map max-pooled to side x side and flattened, as by the last pooling layer of VGG and AlexNet."""
    pooled = torch.nn.functional.adaptive_max_pool2d(torch.from_numpy(maps).permute(0, 3, 1, 2).float(), side)
    return pooled.flatten(1).numpy()


def _is_convolutional(extractor: Extractor) -> bool:
    if not isinstance(extractor, NetworkExtractor):
        return False
    return not any("Attention" in type(layer).__name__ for layer in extractor.network.modules())


def _vectors(model: Model, pool5_side: int | None, features: Features) -> list[np.ndarray]:
    """Scores, the pooled vector, and pool5, which has no columns without a `pool5_side`."""
    flattened = pool5(features.maps, pool5_side) if pool5_side else np.zeros((len(features), 0), np.float32)
    return [model.detect(features).scores, features.pooled.astype(np.float32), flattened]
