"""Where a collection-wide method puts its object and parts, against the source's boxes and keypoints."""

from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import ndimage
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score

from mining.evaluation.context import Context, Images
from mining.features.maps import Features
from mining.geometry.boxes import centres, iou
from mining.miners.base import take
from mining.miners.model import Model
from mining.validation.statistics import wilson_interval

LEAST_IOU = 0.5
WHOLE_IMAGE = np.array([0.0, 0.0, 1.0, 1.0])


def corloc(context: Context) -> dict[str, Any] | None:
    """The share of the held-out images with a box in which the object meets one. No object counts as a miss."""
    objects = patterns_of_kind(context.model, "object")
    if not objects:
        return None
    images, image, boxes = _annotated(context.held_out, context.boxes.filter(~pc.field("ignore")))
    if not len(images):
        return None
    occurs, found = context.measure("locate", partial(located, context.model, objects[:1]), images)
    truth = images.as_shares(boxes, image)
    overlaps = best_overlaps(found[:, 0] * occurs, truth, image)
    hits = overlaps >= LEAST_IOU
    low, high = wilson_interval(hits.sum(), np.array(len(hits)))
    whole = best_overlaps(np.tile(WHOLE_IMAGE, (len(images), 1)), truth, image)
    return {
        "held_out_images": len(images),
        "corloc": float(hits.mean()),
        "corloc_low": float(low),
        "corloc_high": float(high),
        "mean_iou": float(overlaps.mean()),
        "whole_image_corloc": float((whole >= LEAST_IOU).mean()),
    }


def keypoints(context: Context) -> dict[str, Any] | None:
    """How well the part at each visible keypoint of the held-out images agrees with the keypoint's name."""
    parts = patterns_of_kind(context.model, "part")
    if not parts:
        return None
    images, image, points = _annotated(context.held_out, context.keypoints)
    if not len(images):
        return None
    occurs, boxes, maps = context.measure("map parts", partial(_located_with_maps, context.model, parts), images)
    places = np.column_stack([points["x"].to_numpy(), points["y"].to_numpy()]) / images.sizes[image]
    distances = np.linalg.norm((centres(boxes)[image] - places[:, None]) * images.sizes[image, None], axis=2)
    nearest = np.where(occurs[image].any(axis=1), np.where(occurs[image], distances, np.inf).argmin(axis=1), -1)
    names = points["name"].to_pylist()
    return {
        "parts": len(parts),
        "held_out_images": len(images),
        "keypoints": len(names),
        **_agreement(names, strongest_parts(maps, image, places)),
        "nearest_box": _agreement(names, nearest),
    }


def patterns_of_kind(model: Model, kind: str) -> list[int]:
    return [index for index in range(len(model)) if model.miner.describe(take(model.detectors, index)).kind == kind]


def located(model: Model, patterns: list[int], features: Features) -> list[np.ndarray]:
    """Whether each pattern occurs, [images, patterns], and its box as shares."""
    found = model.detect(features, np.array(patterns))
    return [found.scores >= model.thresholds[patterns], found.boxes]


def best_overlaps(found: np.ndarray, truth: np.ndarray, image: np.ndarray) -> np.ndarray:
    """For each image's one found box, its best IoU with the true boxes, of which `image` gives the images."""
    best = np.zeros(len(found))
    np.maximum.at(best, image, iou(found[image], truth))
    return best


def strongest_parts(maps: np.ndarray, image: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Which of each image's [parts, rows, columns] is highest at each place, (x, y) as shares of its `image`."""
    strongest = np.zeros(len(places), np.intp)
    for index in np.unique(image).tolist():
        cells = (places[image == index, ::-1] * maps[index].shape[1:] - 0.5).T
        values = [ndimage.map_coordinates(part, cells, order=1, mode="nearest") for part in maps[index]]
        strongest[image == index] = np.argmax(values, axis=0)
    return strongest


def _located_with_maps(model: Model, patterns: list[int], features: Features) -> list[np.ndarray]:
    maps = model.miner.respond(model.shared, take(model.detectors, patterns), features)
    return [*located(model, patterns, features), np.fromiter(maps, object)]


def _annotated(images: Images, marks: pa.Table) -> tuple[Images, np.ndarray, pa.Table]:
    """Those of `images` that have marks, the index among them of each mark's image, and those marks."""
    index, own = images.marks_in(marks)
    marked, image = np.unique(index, return_inverse=True)
    return images.subset(marked), image, own


def _agreement(names: list[str], parts: np.ndarray) -> dict[str, float]:
    return {"nmi": float(normalized_mutual_info_score(names, parts)), "ari": float(adjusted_rand_score(names, parts))}
