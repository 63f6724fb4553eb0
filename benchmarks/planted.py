"""Collections with something known in them, and the boxes to hold against it."""

import csv
from collections.abc import Sequence
from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image

from mining import Catalog
from mining.collection import read_collection
from mining.demo.marks import mark_image
from mining.evaluation.quality import repeats_any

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
            overlay = mark_image(logo).resize((side, side), Image.Resampling.LANCZOS)
            left, top = (int(random.choice([4, length - side - 4])) for length in picture.size)
            picture.paste(overlay, (left, top), overlay)
            picture.save(out / path, quality=90)
            boxes[path] = [left, top, left + side, top + side]
    return boxes


def draw_scattered(folder: Path, sizes: Sequence[tuple[int, int]], images: int, most: int = 1) -> dict[str, list]:
    """The categories "marked" and "plain", in these sizes in turn. Gives the boxes of each marked image's checks.

    Every picture has two other marks, and a marked one has from one to `most` patches of checks.
    """
    random, boxes, side = np.random.default_rng(0), {}, 64
    for category, number in product(("marked", "plain"), range(images)):
        width, height = size = sizes[number % len(sizes)]
        shades = random.integers(60, 200, (height // 90 + 1, width // 90 + 1, 3), np.uint8)
        picture = Image.fromarray(shades).resize(size, Image.Resampling.BICUBIC)
        places = np.array(list(product(range(0, width - side - 16, 112), range(0, height - side - 16, 112))))
        corners = random.permutation(places) + random.integers(0, 16, places.shape)
        count = (1 + number % most) * (category == "marked")
        names = ["checks"] * count + random.choice(["eyespot", "cross", "heart", "dots"], 2).tolist()
        for name, corner in zip(names, corners.tolist(), strict=False):
            mark = mark_image(name).resize((side, side), Image.Resampling.LANCZOS)
            picture.paste(mark, tuple(corner), mark)
        (folder / category).mkdir(parents=True, exist_ok=True)
        picture.save(folder / (path := f"{category}/{number:04}.jpg"), quality=90)
        boxes[path] = [[left, top, left + side, top + side] for left, top in corners[:count].tolist()]
    return {path: planted for path, planted in boxes.items() if planted}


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
        others = [boxes_of(second, other) for other in second.patterns(pattern["category"])["pattern_id"].to_pylist()]
        recurs.append(repeats_any(boxes_of(first, pattern["pattern_id"]), others))
    return float(np.mean(recurs))
