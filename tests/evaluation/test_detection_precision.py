import numpy as np
import pytest

from benchmarks.objects import coco_precision
from mining.evaluation.objects import Truth, average_precision


@pytest.mark.parametrize("seed", range(10))
def test_average_precision_is_that_of_pycocotools(seed):
    random = np.random.default_rng(seed)
    known = np.hstack([random.uniform(0, 60, (30, 2)), random.uniform(15, 40, (30, 2))])
    image, ignored, near = random.integers(6, size=30), random.random(30) < 0.2, random.integers(30, size=50)
    found, scores = known[near] + random.uniform(-7, 7, (50, 4)), random.random(50)

    def rows(images, boxes, name, values):
        sides = (dict(zip(("x", "y", "width", "height"), box, strict=True)) for box in boxes)
        return [
            box | {"image_id": at, "category": "cat", name: value}
            for at, box, value in zip(images, sides, values, strict=True)
        ]

    def corners(boxes):
        return np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])

    expected = coco_precision(rows(image, known, "ignore", ignored), rows(image[near], found, "score", scores))
    truth = Truth(image, corners(known), ignored)
    assert 0 < expected == pytest.approx(average_precision(truth, image[near], scores, corners(found)))
    assert average_precision(truth, image[:0], scores[:0], found[:0]) == 0
