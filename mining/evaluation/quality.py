"""How good a run's best patterns are: held-out F1 and, where the source has boxes and keypoints, where they sit."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from mining.evaluation.context import Context
from mining.geometry.boxes import area, centres
from mining.geometry.repeats import is_repeat

TOP = 5
LARGEST_LOCAL_AREA = 0.25

# CUB's fifteen keypoints form six parts. Any other keypoint is a part of its own.
_PARTS = dict.fromkeys(("beak", "crown", "forehead", "eye", "nape", "throat"), "head")
_PARTS |= {"breast": "front", "belly": "front"}

_OCCURRENCES = """
    SELECT pattern_id, any_value(category) AS category, any_value(f1) AS f1, list(image_id) AS images,
        list([x, y, x + o.width, y + o.height]) AS boxes, list(i.width::DOUBLE * i.height) AS image_areas
    FROM all_patterns p JOIN all_occurrences o USING (pattern_id) JOIN all_images i USING (run_id, image_id)
    WHERE run_id = ? AND confirmed AND counted AND list_contains(categories, category)
    GROUP BY pattern_id ORDER BY category, any_value(rank)
"""


@dataclass(frozen=True)
class Found:
    """A confirmed pattern, and its boxes in the held-out images of its category."""

    pattern_id: str
    category: str
    f1: float
    boxes: dict[str, np.ndarray]
    median_area: float


def pattern_quality(context: Context) -> dict[str, float] | None:
    """Means over each category's five best patterns that are confirmed, local and distinct."""
    categories = context.run.row["categories"]
    return judge(confirmed_patterns(context), categories, context.boxes, context.keypoints) if categories else None


def judge(ranked: Iterable[Found], categories: list[str], boxes: pa.Table, keypoints: pa.Table) -> dict[str, float]:
    by_category = defaultdict(list)
    for found in ranked:
        by_category[found.category].append(found)
    usable = [local_and_distinct(by_category[name]) for name in categories]
    best = [found for patterns in usable for found in patterns[:TOP]]
    figures = {
        "f1": sum(found.f1 for found in best) / (TOP * len(categories)),
        "median_patterns": float(np.median([len(patterns) for patterns in usable])),
    }
    objects, points = _by_image(boxes), _by_image(keypoints)
    if objects and best:
        places = [[_place(found, image, objects, points) for image in found.boxes] for found in best]
        figures["on_object"] = float(np.mean([np.mean([part is not None for part in parts]) for parts in places]))
        if points:
            commonest = [max(Counter(filter(None, parts)).values(), default=0) / len(parts) for parts in places]
            figures["part_purity"] = float(np.mean(commonest))
    return figures


def local_and_distinct(ranked: list[Found]) -> list[Found]:
    kept: list[Found] = []
    for found in ranked:
        if found.median_area <= LARGEST_LOCAL_AREA and not repeats_any(found.boxes, [better.boxes for better in kept]):
            kept.append(found)
    return kept


def repeats_any(found: Mapping[str, np.ndarray], others: Sequence[Mapping[str, np.ndarray]]) -> bool:
    """Whether one pattern repeats any of the others. Each is given by its box in each image that has it."""
    boxes = np.array([[other.get(image, np.zeros(4)) for other in others] for image in found])
    return bool(boxes.size and is_repeat(np.array(list(found.values())), boxes).any())


def confirmed_patterns(context: Context) -> Iterator[Found]:
    """By category, best first."""
    for row in context.catalog.query(_OCCURRENCES, [context.run.run_id]).to_pylist():
        boxes = np.array(row["boxes"])
        share = float(np.median(area(boxes) / row["image_areas"]))
        yield Found(row["pattern_id"], row["category"], row["f1"], dict(zip(row["images"], boxes, strict=True)), share)


def _by_image(table: pa.Table) -> dict[str, list[dict]]:
    rows: dict[str, list[dict]] = {}
    for row in table.to_pylist():
        rows.setdefault(row["image_id"], []).append(row)
    return rows


def _place(found: Found, image: str, objects: dict[str, list[dict]], points: dict[str, list[dict]]) -> str | None:
    """The part nearest to the occurrence's centre; "" if there are no keypoints; None if it is off the object."""
    x, y = centres(found.boxes[image])
    own = [box for box in objects.get(image, []) if box["category"] == found.category]
    if not any(0 <= x - box["x"] <= box["width"] and 0 <= y - box["y"] <= box["height"] for box in own):
        return None
    nearest = min(points.get(image, []), key=lambda point: np.hypot(point["x"] - x, point["y"] - y), default=None)
    name = nearest["name"].replace("_", " ").removeprefix("left ").removeprefix("right ") if nearest else ""
    return _PARTS.get(name, name)
