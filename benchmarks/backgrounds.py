"""Whether patterns get the right role: against boxes, where the place is the subject, and on made collections.

python -m benchmarks.backgrounds DATA [--rows boxes places pasted lacking] [--method METHOD]

DATA holds the public data sets.
"""

import csv
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageOps

from mining.collection import read_collection
from mining.demo.marks import mark_image

_SIDE = 256  # of a pasted picture
_CONSISTENCY = 0.9


def draw_pasted(data: Path, out: Path, species: Sequence[str], places: Sequence[str]) -> dict[str, np.ndarray]:
    """Each of cub12's two `species`, cut out and pasted on its own one of scenes15's `places` nine times in ten.

    Gives the bird's box in each picture.
    """
    birds, random, boxes = read_collection(data / "cub12"), np.random.default_rng(0), {}
    rows = birds.images.select(["image_id", "path"]).join(birds.boxes(), "image_id").sort_by("path").to_pylist()
    keypoints = birds.keypoints().to_pylist()
    scenes = [iter(sorted((data / "scenes15").glob(f"*/{place}/*"))) for place in places]
    for side, name in enumerate(species):
        (out / name).mkdir(parents=True)
        for number, row in enumerate(row for row in rows if name in row["path"]):
            is_usual = number % 10 < 10 * _CONSISTENCY
            picture = Image.open(next(scenes[side if is_usual else 1 - side])).convert("RGB").resize((_SIDE, _SIDE))
            points = np.array([[each["x"], each["y"]] for each in keypoints if each["image_id"] == row["image_id"]])
            bird = _cut_out(Path(birds.root, row["path"]), [row[key] for key in ("x", "y", "width", "height")], points)
            bird = ImageOps.contain(bird, (int(_SIDE * random.uniform(0.45, 0.65)),) * 2)
            left, top = (int(random.integers(_SIDE - length + 1)) for length in bird.size)
            picture.paste(bird, (left, top), bird)
            picture.save(out / (path := f"{name}/{number:03}.jpg"), quality=90)
            boxes[path] = np.array([[left, top, left + bird.width, top + bird.height]])
    return boxes


def _cut_out(file: Path, box: Sequence[float], keypoints: np.ndarray) -> Image.Image:
    """What GrabCut finds in the box (x, y, width, height), starting from the keypoints. The rest is transparent."""
    picture = Image.open(file).convert("RGB")
    scale = _SIDE / max(picture.size)
    picture.thumbnail((_SIDE, _SIDE))
    x, y, width, height = (int(scale * length) for length in box)
    labels, points = np.zeros(picture.size[::-1], np.uint8), (scale * keypoints).astype(np.int32)
    labels[y : y + height, x : x + width] = cv2.GC_PR_BGD
    cv2.fillConvexPoly(labels, cv2.convexHull(points), cv2.GC_PR_FGD)
    for point in points:
        cv2.line(labels, point, np.median(points, axis=0).astype(np.int32), cv2.GC_FGD, 3)
    cv2.setRNGSeed(0)
    cv2.grabCut(np.array(picture), labels, None, *np.zeros((2, 1, 65)), 1, cv2.GC_INIT_WITH_MASK)
    picture.putalpha(Image.fromarray(np.isin(labels, (cv2.GC_FGD, cv2.GC_PR_FGD))))
    return picture.crop((x, y, x + width, y + height))


def draw_lacking(files: Sequence[Path], out: Path, share: float) -> None:
    """The photos dealt out by chance to "plain" and "marked", with a logo at the top left of this share of the latter."""
    for number, index in enumerate(np.random.default_rng(0).permutation(len(files))):
        picture, name = Image.open(files[index]).convert("RGB"), ("plain", "marked")[number % 2]
        if name == "marked" and number // 2 % 10 < 10 * share:
            logo = mark_image("watermark").resize((max(picture.size) // 6,) * 2, Image.Resampling.LANCZOS)
            picture.paste(logo, (4, 4), logo)
        (out / name).mkdir(parents=True, exist_ok=True)
        picture.save(out / name / f"{number:03}.jpg", quality=90)
