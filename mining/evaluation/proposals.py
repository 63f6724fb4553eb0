"""Five object proposals an image, judged by the source's boxes."""

from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from mining.evaluation import segments
from mining.evaluation.context import Context, Images
from mining.evaluation.objects import FOUND_AT_IOU
from mining.features.maps import Features
from mining.features.tokens import mean_token, unit_tokens
from mining.geometry.boxes import iou
from mining.miners.model import Model
from mining.objects.model import ObjectModel

PROPOSALS = 5
_FAINTEST_OBJECT = 0.02  # even such a score makes a better proposal than a segment
_LARGEST_SIDE = 32  # segmenting takes the square of the number of cells
_IMAGES_FOR_THE_MEAN = 128
_BOXES_FOR_THE_BASELINE = 2000


class Objects(NamedTuple):
    image: np.ndarray  # an index into the images
    category: np.ndarray
    box: np.ndarray  # as shares of the image


def proposals(context: Context) -> dict[str, Any] | None:
    """No proposal knows an image's labels, and only the fixed boxes have seen any box: those of fit images."""
    known, truth = (_objects(context.boxes, images, context.categories) for images in (context.fit, context.held_out))
    if not (len(context.category_model) and len(truth.image) and len(context.fit)):
        return None
    annotated, image = np.unique(truth.image, return_inverse=True)
    mean = mean_token(context.embedder.features(context.fit.files[:_IMAGES_FOR_THE_MEAN]).grids)
    work = partial(_propose, context.category_model, context.object_model, mean)
    found = context.measure("propose", work, context.held_out.subset(annotated))
    proposed = dict(zip(("patterns", "segments", "pattern_boxes", "segments_alone"), found, strict=True))
    if len(known.box):
        proposed["fixed_boxes"] = np.tile(fixed_boxes(known.box[:_BOXES_FOR_THE_BASELINE]), (len(annotated), 1, 1))
    figures = {name: overlap_figures(truth._replace(image=image), boxes) for name, boxes in proposed.items()}
    return {"held_out_images": len(annotated), "objects": len(image), "boxes_per_image": PROPOSALS} | figures


def overlap_figures(truth: Objects, proposed: np.ndarray) -> dict[str, float]:
    """Recall over all objects, and the mean over categories of the average best overlap, for [images, boxes, 4]."""
    best = iou(truth.box[:, None], proposed[truth.image]).max(axis=1)
    by_category = [best[truth.category == name].mean() for name in np.unique(truth.category)]
    return {"recall": float(np.mean(best >= FOUND_AT_IOU)), "mabo": float(np.mean(by_category))}


def fixed_boxes(boxes: np.ndarray) -> np.ndarray:
    """Those of `boxes` that, taken one by one, most raise the average best overlap with all of them."""
    overlaps, best, chosen = iou(boxes[:, None], boxes), np.zeros(len(boxes)), []
    for _ in range(PROPOSALS):
        chosen.append(np.maximum(overlaps, best).mean(axis=1).argmax())
        best = np.maximum(best, overlaps[chosen[-1]])
    return boxes[chosen]


def _objects(boxes: pa.Table, images: Images, categories: list[str]) -> Objects:
    wanted = ~pc.field("ignore") & pc.field("category").isin(pa.array(categories, pa.string()))
    image, own = images.marks_in(boxes.filter(wanted))
    order = np.lexsort((own["y"], own["x"], image))
    return Objects(image[order], own["category"].to_numpy()[order], images.as_shares(own, image)[order])


def _propose(model: Model, objects: ObjectModel | None, mean: np.ndarray, features: Features) -> list[np.ndarray]:
    """Whole objects, then segments; segments ranked by patterns; the patterns' own boxes; and segments on their own."""
    shrinking = min(_LARGEST_SIDE / features.cells**0.5, 1)
    shape = tuple(max(round(shrinking * side), 1) for side in features.shape)
    evidence = _resized(_evidence(model, features), shape).reshape(len(features), len(model), -1)
    strength = evidence.max(axis=2)
    groups = [list(group) for _, group in groupby(range(len(model)), model.targets.__getitem__)]
    heat, presence = (np.stack([of[:, group].mean(axis=1) for group in groups], axis=1) for of in (evidence, strength))
    tokens = unit_tokens(features.maps, mean).mT.unflatten(2, features.maps.shape[1:3]).cpu().numpy()
    own_boxes = model.with_threshold(-np.inf).detect(features).boxes

    rows = []
    for image, image_tokens in enumerate(_resized(tokens, shape)):
        found = segments.segment(image_tokens.transpose(1, 2, 0))
        support = segments.pattern_support(found, heat[image], presence[image])
        ranked = found.boxes, found.separation * support
        rankings = [
            _objects_first(objects, features.maps[image], *ranked) if objects else ranked,
            ranked,
            (own_boxes[image], strength[image]),
            (found.boxes, found.separation),
        ]
        rows.append([segments.best_boxes(boxes, merits, PROPOSALS) for boxes, merits in rankings])
    return list(np.swapaxes(rows, 0, 1))


def _objects_first(
    model: ObjectModel, grid: np.ndarray, boxes: np.ndarray, merits: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Boxes and their merits: the whole objects, and below them the given ones, for the places that are left."""
    whole = model.find(grid, _FAINTEST_OBJECT)
    return np.vstack([whole.box, boxes]), np.append(
        whole.score, 0.01 * _FAINTEST_OBJECT * merits / (merits.max() + 1e-12)
    )


def _evidence(model: Model, features: Features) -> np.ndarray:
    """Response maps on one scale for all methods: 0 at a map's median, 1 at the pattern's threshold, at most 2."""
    maps = model.miner.respond(model.shared, model.detectors, features)
    floors = np.median(maps, axis=(2, 3), keepdims=True)
    heights = np.maximum(maps - floors, 0)
    units = np.maximum(model.thresholds[:, None, None] - floors, heights.max(axis=(2, 3), keepdims=True) / 2)
    return heights / np.maximum(units, 1e-9)


def _resized(maps: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return torch.nn.functional.interpolate(torch.from_numpy(maps), shape, mode="area").numpy()
