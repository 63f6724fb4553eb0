"""Real collections with something known done to them, and the boxes to hold against it."""

import csv
from pathlib import Path

import numpy as np
from PIL import Image

from mining import Catalog
from mining.collection import read_collection
from mining.demo.marks import mark_image
from mining.geometry.boxes import iou

_BOXES = """
    SELECT path, [x, y, x + o.width, y + o.height] AS box FROM occurrences o JOIN images USING (image_id)
    WHERE pattern_id = ? AND counted
"""


def with_logo(source: Path, out: Path, category: str, logo: str = "watermark", share: float = 0.3) -> dict[str, list]:
    """Link class folders into `out`, with a logo in a random corner of some images of one. Returns the logos' boxes."""
    random, boxes = np.random.default_rng(0), {}
    for folder in sorted(path for path in source.iterdir() if path.is_dir()):
        (out / folder.name).mkdir(parents=True)
        files = sorted(folder.iterdir())
        marked = random.permutation(len(files))[: round(share * len(files)) if folder.name == category else 0]
        for index, file in enumerate(files):
            path = f"{folder.name}/{file.name}"
            if index not in marked:
                (out / path).symlink_to(file.resolve())
                continue
            picture = Image.open(file).convert("RGB")
            side = max(picture.size) // 8
            stamp = mark_image(logo).resize((side, side), Image.Resampling.LANCZOS)
            left, top = (int(random.choice([4, length - side - 4])) for length in picture.size)
            picture.paste(stamp, (left, top), stamp)
            picture.save(out / path, quality=90)
            boxes[path] = [left, top, left + side, top + side]
    return boxes


def with_shuffled_labels(source: Path, table: Path, categories: int, seed: int) -> Path:
    """A table of the images of some of the source's categories, with their labels dealt out anew."""
    random, collection = np.random.default_rng(seed), read_collection(source)
    labelled = {row["path"]: row["categories"][0] for row in collection.images.to_pylist()}
    chosen = set(random.permutation(sorted(set(labelled.values())))[:categories])
    paths = [path for path, label in labelled.items() if label in chosen]
    labels = random.permutation([labelled[path] for path in paths])
    with table.open("w", newline="", encoding="utf-8") as file:
        rows = zip((Path(collection.root, path) for path in paths), labels, strict=True)
        csv.writer(file).writerows([("path", "category"), *rows])
    return table


def boxes_of(catalog: Catalog, pattern_id: str) -> dict[str, np.ndarray]:
    """By path, in the held-out images."""
    return {row["path"]: np.array(row["box"]) for row in catalog.query(_BOXES, [pattern_id]).to_pylist()}


def recurring_share(first: Catalog, second: Catalog) -> float:
    """Of each category's top five in `first`: those that a pattern of `second` repeats, at IoU 0.5 in most images."""
    recurs = []
    for pattern in first.patterns(top=5).to_pylist():
        boxes = boxes_of(first, pattern["pattern_id"])
        others = (boxes_of(second, other) for other in second.patterns(pattern["category"])["pattern_id"].to_pylist())
        same = (sum(iou(boxes[path], other[path]) > 0.5 for path in boxes.keys() & other.keys()) for other in others)
        recurs.append(max(same, default=0) > len(boxes) / 2)
    return float(np.mean(recurs))
