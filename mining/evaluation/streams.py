"""The UPM paper's classifier on frozen features: the image, its object and its parts, each embedded alone."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from sklearn.preprocessing import normalize

from mining.boxes import area
from mining.engine import BATCH, chunks
from mining.evaluation.classification import class_truths, classifier_figures, lead_figures
from mining.evaluation.classifiers import svm, tuned_decisions
from mining.evaluation.context import Context, Images
from mining.evaluation.localisation import WHOLE_IMAGE, patterns_of_kind
from mining.evaluation.metrics import is_single_label
from mining.features.embedder import Embedder, ImageFile, View
from mining.miners.model import Model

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
    fit, held_out = _stream_vectors(context, context.fit), _stream_vectors(context, context.held_out)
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


def _stream_vectors(context: Context, images: Images) -> np.ndarray:
    """[images, streams, channels], each of unit length."""
    shards = context.runner.shards(images.files)
    work = partial(_embed_streams, context.model, context.embedder)
    return np.concatenate(context.runner.map("embed streams", work, shards, "shards"))


def _embed_streams(model: Model, embedder: Embedder, files: Sequence[ImageFile]) -> np.ndarray:
    patterns = np.array(patterns_of_kind(model, "object") + patterns_of_kind(model, "part"))
    part_side = max(embedder.backbone.settings.image_size // 2, _SMALLEST_PART_SIDE)  # half, as in the paper
    vectors = []
    for batch in chunks(files, BATCH):
        whole = embedder.features(batch)
        pooled = [whole.pooled]
        for stream, boxes in enumerate(crop_boxes(model.detect(whole, patterns).boxes).swapaxes(0, 1)):
            views = [View(*box)._replace(side=part_side if stream else None) for box in boxes.tolist()]
            pooled.append(embedder.features(batch, views).pooled)
        vectors.append(np.stack([normalize(each.astype(np.float32)) for each in pooled], axis=1))
    return np.concatenate(vectors)


def _joined(vectors: np.ndarray) -> np.ndarray:
    return vectors.reshape(len(vectors), -1)
