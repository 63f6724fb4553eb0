"""The VIGMM-PARM paper's FR: how often an image of a category holds something very like a mined instance."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch.nn.functional import normalize

from mining.catalog.trust import check_may_open
from mining.collection import ImageFile
from mining.evaluation.context import Context
from mining.evaluation.quality import TOP
from mining.features.backbone import Backbone
from mining.features.embedder import Embedder
from mining.features.maps import Features
from mining.features.passes import files_of, image_rows, measure_images
from mining.features.tokens import as_tensor
from mining.miners.model import Model
from mining.selection.evidence import unit_length

THRESHOLDS = (0.866, 0.892, 0.940)
MOST_INSTANCES = 1000
_MOST_IMAGES = 2000

_OCCURRENCES = """
    SELECT image_id, category, (x + o.width / 2) / i.width AS x, (y + o.height / 2) / i.height AS y
    FROM all_patterns JOIN all_occurrences o USING (pattern_id) JOIN all_images i USING (run_id, image_id)
    WHERE run_id = $run AND rank <= $top AND list_contains(categories, category) AND list_contains($mined, category)
        AND image_id IN (SELECT unnest($images))
    ORDER BY md5(concat(path, category, rank)), image_id LIMIT $most
"""


@dataclass(frozen=True)
class Instances:
    """Places in fit images, each mined for one category."""

    files: list[ImageFile]
    categories: list[str]
    points: np.ndarray  # [instances, 2]: x and y as shares of the image


def frequency_rate(context: Context) -> dict[str, Any] | None:
    """Of each category's best patterns, beside random places in the same images."""
    if not context.run.row["categories"] or not len(context.held_out):
        return None
    files = dict(zip(context.fit.ids, context.fit.files, strict=True))
    values = {"run": context.run.run_id, "top": TOP, "mined": context.categories, "images": context.fit.ids}
    found = context.catalog.query(_OCCURRENCES, values | {"most": MOST_INSTANCES})
    if not len(found):
        return None
    points = np.column_stack([found["x"].to_numpy(), found["y"].to_numpy()])
    mined = Instances([files[image] for image in found["image_id"].to_pylist()], found["category"].to_pylist(), points)
    anywhere = replace(mined, points=np.random.default_rng(0).random(points.shape))
    frozen = frozen_embedder(context)
    return {
        "instances": len(points),
        "patterns": instance_rates(context, mined, frozen),
        "random_places": instance_rates(context, anywhere, frozen),
        "pattern_scores": score_rates(context),
    }


def frozen_embedder(context: Context) -> Embedder:
    """The backbone before any fine-tuning. One that had learnt to make all places alike would score 100%."""
    if context.run.settings.finetune is None:
        return context.embedder
    settings = context.run.settings.backbone
    check_may_open(context.catalog.location, settings.weights or "", "--images", context.images)
    return replace(context.embedder, backbone=Backbone.resolve(settings, context.embedder.backbone.plan))


def instance_rates(context: Context, instances: Instances, embedder: Embedder) -> dict[str, Any]:
    """Over the pairs of an instance and a held-out image, of its own category and of the others."""
    rows = image_rows(instances.files).append_column("point", pa.array(instances.points.tolist()))
    [features] = measure_images("instances", _features_at, embedder, rows, context.runner)
    images = context.held_out.subset(range(min(len(context.held_out), _MOST_IMAGES)))
    [cosines] = context.measure("compare", partial(_best_cosines, features), images, embedder)
    same = np.stack([np.isin(instances.categories, own) for own in images.categories])
    return _by_category(cosines, same)


def score_rates(context: Context) -> dict[str, Any]:
    """Over pairs of whole images, each as the vector of its patterns' scores: a fit image, and another of each side."""
    work = partial(_unit_scores, context.category_model.with_threshold(np.inf))
    fit, held_out = (side.subset(range(min(len(side), _MOST_IMAGES))) for side in (context.fit, context.held_out))
    [fit_scores], [held_out_scores] = (context.measure("score", work, side) for side in (fit, held_out))
    fit_truth, held_out_truth = (
        np.stack([np.isin(context.categories, own) for own in side.categories]) for side in (fit, held_out)
    )
    cosines, same, pairs = fit_scores @ fit_scores.T, fit_truth @ fit_truth.T, np.triu_indices(len(fit), 1)
    return {
        "fit": _by_category(cosines[pairs], same[pairs]),
        "held_out": _by_category(fit_scores @ held_out_scores.T, fit_truth @ held_out_truth.T),
    }


def _unit_scores(model: Model, features: Features) -> list[np.ndarray]:
    return [unit_length(model.detect(features).scores)]


def _by_category(cosines: np.ndarray, same: np.ndarray) -> dict[str, Any]:
    return {"same_category": _rates(cosines[same]), "other_categories": _rates(cosines[~same])}


def _rates(cosines: np.ndarray) -> dict[str, float] | None:
    if not len(cosines):
        return None
    return {f"{at:.3f}": float(np.mean(cosines >= at)) for at in THRESHOLDS} | {"mean_cosine": float(cosines.mean())}


def _features_at(embedder: Embedder, places: pa.Table) -> list[np.ndarray]:
    features = []
    for cells, (x, y) in zip(embedder.features(files_of(places)).grids, places["point"].to_pylist(), strict=True):
        rows, columns, _ = cells.shape
        features.append(cells[min(int(y * rows), rows - 1), min(int(x * columns), columns - 1)])
    return [np.stack(features)]


def _best_cosines(instances: np.ndarray, features: Features) -> list[np.ndarray]:
    """[images, instances]: with the place of the image that is most like the instance."""
    tokens, wanted = (normalize(as_tensor(each).float(), dim=-1) for each in (features.maps, instances))
    return [torch.amax(tokens @ wanted.T, dim=(1, 2)).cpu().numpy()]
