"""Whole objects as detections, judged by the source's boxes."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mining.evaluation.context import Context
from mining.features.embedder import Embedder
from mining.features.passes import files_of, image_rows, measure_images
from mining.geometry.boxes import area, intersection, iou
from mining.objects.model import ObjectModel

FOUND_AT_IOU = 0.5
_RECALLS = np.linspace(0, 1, 101)


class Truth(NamedTuple):
    """The source's boxes of one category."""

    image: np.ndarray
    box: np.ndarray
    ignored: np.ndarray  # difficult, or a crowd


def objects(context: Context) -> dict[str, Any] | None:
    """The boxes of `match --objects`, which knows no labels, and of `export --objects`, which does."""
    boxes = context.boxes.filter(pc.field("category").isin(pa.array(context.categories, pa.string())))
    annotated = context.held_out.subset(np.unique(context.held_out.marks_in(context.boxes)[0]))
    image, marks = annotated.marks_in(boxes)
    ignored, names = marks["ignore"].to_numpy(), marks["category"].to_numpy()
    if ignored.all() or (model := context.object_model) is None:
        return None
    rows = image_rows(annotated.files).append_column("labels", pa.array(annotated.categories, pa.list_(pa.string())))
    measured = measure_images("objects", partial(_detect, model), context.embedder, rows, context.runner)
    truth, numbers = Truth(image, annotated.as_shares(marks, image), ignored), dict(enumerate(model.categories))
    precisions: list[dict[str, float]] = []
    for by_image in measured:
        found, found_in = np.concatenate(list(by_image)), np.repeat(np.arange(len(annotated)), list(map(len, by_image)))
        found_names = np.array([numbers[number] for number in found[:, 0]], object)
        precisions.append({})
        for name in np.unique(names[~ignored]):
            own, own_truth = found_names == name, Truth(*(column[names == name] for column in truth))
            precisions[-1][name] = average_precision(own_truth, found_in[own], found[own, 1], found[own, 2:])
    blind, told = (float(np.mean(list(each.values()))) for each in precisions)
    return {
        "held_out_images": len(annotated),
        "objects": int(np.count_nonzero(~ignored)),
        "boxes_per_image": float(np.mean(list(map(len, measured[0])))),
        "mean_average_precision": blind,
        "mean_average_precision_with_labels": told,
        "average_precision": precisions[0],
    }


def average_precision(truth: Truth, images: np.ndarray, scores: np.ndarray, boxes: np.ndarray) -> float:
    """Of one category's detections at IoU 0.5, by COCO's rules. A miss mostly in an ignored box is left out."""
    free, hits = ~truth.ignored, []
    for index in np.argsort(-scores, kind="stable"):
        here = np.flatnonzero(truth.image == images[index])
        overlaps = iou(boxes[index], truth.box[here]) * free[here]
        covered = intersection(boxes[index], truth.box[here[truth.ignored[here]]])
        if overlaps.max(initial=0) >= FOUND_AT_IOU:
            free[here[overlaps.argmax()]] = False
            hits.append(True)
        elif not (covered >= FOUND_AT_IOU * area(boxes[index])).any():
            hits.append(False)
    found = np.cumsum(hits)
    best_from = np.maximum.accumulate((found / np.arange(1, len(found) + 1))[::-1])[::-1]
    return float(np.append(best_from, 0)[np.searchsorted(found / np.count_nonzero(~truth.ignored), _RECALLS)].mean())


def _detect(model: ObjectModel, embedder: Embedder, rows: pa.Table) -> list[np.ndarray]:
    """Without labels and with them: for each image, [objects, 6] of category, score and box."""
    grids = embedder.features(files_of(rows)).grids
    return [
        np.fromiter(
            (np.column_stack(model.find(grid, labels=own)) for grid, own in zip(grids, told, strict=True)), object
        )
        for told in ([None] * len(rows), rows["labels"].to_pylist())
    ]
