"""The UPM paper's classifier: the image, its object and its parts, each embedded alone."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from sklearn.preprocessing import normalize

from mining.catalog.publish import staging_folder
from mining.catalog.schema import WEIGHTS_FILE
from mining.collection import ImageFile
from mining.evaluation.classifiers import svm, tuned_decisions
from mining.evaluation.context import Context
from mining.evaluation.judging import class_truths, classifier_figures, lead_figures
from mining.evaluation.localisation import WHOLE_IMAGE, patterns_of_kind
from mining.evaluation.metrics import is_single_label
from mining.features.embedder import Embedder
from mining.features.maps import Features
from mining.features.passes import files_of, image_rows, measure_images, views_of
from mining.features.views import View
from mining.finetuning.batches import Example
from mining.finetuning.tuning import trunk_of, tune
from mining.geometry.boxes import area
from mining.miners.model import Model

Crop = tuple[ImageFile, View]

# Of the streams, which are the image, the object and then each part.
ABLATION = {
    "image": slice(0, 1),
    "object": slice(1, 2),
    "parts": slice(2, None),
    "image_object": slice(0, 2),
    "image_object_parts": slice(None),
}
_SMALLEST_PART_SIDE = 32


def streams(context: Context) -> dict[str, Any] | None:
    """A linear SVM on each joining of the streams, and its lead over the image alone."""
    if not patterns_of_kind(context.model, "part"):
        return None
    fit_truth, truth = class_truths(context.categories, context.fit, context.held_out)
    if not len(truth) or fit_truth.shape[1] < 2:
        return None
    single = is_single_label(np.concatenate([fit_truth, truth]))
    fit, held_out = map(with_parts_as_one, _stream_vectors(context, fit_truth))
    decisions = {
        name: tuned_decisions(
            f"tune {name}", svm, _joined(fit[:, used]), fit_truth, _joined(held_out[:, used]), single, context.runner
        )
        for name, used in ABLATION.items()
    }
    alone = decisions.pop("image")
    return {
        "classes": truth.shape[1],
        "fit_images": len(fit_truth),
        "held_out_images": len(truth),
        "image": classifier_figures(truth, alone, single),
        **{
            name: classifier_figures(truth, ours, single) | lead_figures("lead_over_image", truth, ours, alone, single)
            for name, ours in decisions.items()
        },
    }


def crop_boxes(boxes: np.ndarray) -> np.ndarray:
    """Each stream of [images, streams, 4] needs a crop: an empty part takes its object, an empty object the image."""
    objects = np.where(area(boxes[:, :1])[..., None] > 0, boxes[:, :1], WHOLE_IMAGE)
    return np.where(area(boxes)[..., None] > 0, boxes, objects)


def with_parts_as_one(vectors: np.ndarray) -> np.ndarray:
    """[images, streams, channels], scaled so that all parts together weigh as much as the image, or as the object.

    A part tells less than either, and at full weight several would outvote both.
    """
    parts = vectors[:, 2:]
    return np.concatenate([vectors[:, :2], parts / parts.shape[1] ** 0.5], axis=1)


def _stream_vectors(context: Context, fit_truth: np.ndarray) -> list[np.ndarray]:
    """For the fit images and the held-out ones: [images, streams, channels], each of unit length."""
    both = context.fit, context.held_out
    located = [context.measure("locate", partial(_locate, context.model), images) for images in both]
    pooled, boxes = map(np.concatenate, zip(*located, strict=True))
    files, vectors = context.fit.files + context.held_out.files, [pooled]
    part_side = max(context.embedder.backbone.settings.image_size // 2, _SMALLEST_PART_SIDE)  # half, as in the paper
    for stream, own in enumerate(boxes.swapaxes(0, 1).tolist()):
        views = [View(*box)._replace(side=part_side if stream else None) for box in own]
        crops = list(zip(files, views, strict=True))
        with _stream_embedder(context, crops[: len(fit_truth)], fit_truth) as embedder:
            vectors += measure_images("embed stream", _pooled, embedder, image_rows(files, views), context.runner)
    return np.split(np.stack([normalize(each.astype(np.float32)) for each in vectors], axis=1), [len(fit_truth)])


@contextmanager
def _stream_embedder(context: Context, crops: Sequence[Crop], truth: np.ndarray) -> Iterator[Embedder]:
    """The run's backbone. If that was fine-tuned, a copy that has gone on to learn the stream's crops."""
    settings = context.run.settings
    if settings.finetune is None:
        yield context.embedder
        return
    recipe = settings.finetune.model_copy(update={"response_maps": False, "loss": "ce", "sampling": "vigmm"})
    labels = [tuple(np.flatnonzero(row).tolist()) for row in truth[:, truth.any(axis=0)]]
    examples = [Example(file, own, view) for (file, view), own in zip(crops, labels, strict=True) if own]
    with staging_folder(context.catalog.location) as scratch:  # the one place that every node can reach
        trunk = trunk_of(context.embedder, recipe)
        yield tune(trunk, examples, recipe, settings.seed, scratch / WEIGHTS_FILE, context.runner).embedder


def _locate(model: Model, features: Features) -> list[np.ndarray]:
    patterns = np.array(patterns_of_kind(model, "object") + patterns_of_kind(model, "part"))
    return [features.pooled, crop_boxes(model.detect(features, patterns).boxes)]


def _pooled(embedder: Embedder, crops: pa.Table) -> list[np.ndarray]:
    return [embedder.features(files_of(crops), views_of(crops)).pooled]


def _joined(vectors: np.ndarray) -> np.ndarray:
    return vectors.reshape(len(vectors), -1)
