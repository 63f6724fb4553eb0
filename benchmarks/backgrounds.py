"""Whether patterns get the right role: against boxes, where the place is the subject, and on made collections.

python -m benchmarks.backgrounds DATA [--rows boxes places pasted lacking] [--method METHOD]

DATA holds the public data sets.
"""

import argparse
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import product
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageOps

import mining
from benchmarks.tables import print_rows
from mining.collection import read_collection
from mining.demo.marks import mark_image
from mining.geometry.boxes import holds
from mining.settings import DEFAULT_METHOD

Mine = Callable[..., mining.Catalog]
Boxes = Mapping[tuple[str, str], list[list[float]]]  # by path and category
Rows = Iterator[tuple[str, str]]

PAIRS = ("Indigo_Bunting", "Goldfinch"), ("Black_billed", "Yellow_billed"), ("Brewer", "Rusty")
_SIDE = 256  # of a pasted picture
_CONSISTENCY = 0.9
_CLEARLY = 0.7  # the share of a pattern's occurrences that are on its object, or off it

_CENTRES = """
    SELECT any_value(category) AS category, any_value(role) AS role, any_value(rank) AS rank, list(path) AS paths,
        list([x + o.width / 2, y + o.height / 2]) AS centres
    FROM patterns JOIN occurrences o USING (pattern_id) JOIN images USING (image_id)
    WHERE confirmed AND counted AND list_contains(categories, category) AND kind NOT IN ('overlay', 'style')
    GROUP BY pattern_id ORDER BY category, rank
"""


def mined_patterns(catalog: mining.Catalog, boxes: Boxes | None = None) -> list[dict]:
    """The confirmed patterns but the audit's. "on" is the share of held-out centres in a box of the category."""
    patterns = catalog.query(_CENTRES).to_pylist()
    for pattern in patterns if boxes else []:
        objects = (np.reshape(boxes.get((path, pattern["category"]), []), (-1, 4)) for path in pattern["paths"])
        pattern["on"] = np.mean(
            [holds(each, np.array(point)).any() for each, point in zip(objects, pattern["centres"], strict=True)]
        )
    return patterns


def source_boxes(source: Path) -> Boxes:
    collection, boxes = read_collection(source), defaultdict(list)
    for row in collection.images.select(["image_id", "path"]).join(collection.boxes(), "image_id").to_pylist():
        if row["x"] is not None:
            x, y = row["x"], row["y"]
            boxes[row["path"], row["category"]].append([x, y, x + row["width"], y + row["height"]])
    return boxes


def agreement(patterns: list[dict]) -> str:
    on = [each["role"] != "subject" for each in patterns if each["on"] >= _CLEARLY]
    off = [each["role"] != "subject" for each in patterns if each["on"] <= 1 - _CLEARLY]
    share = (len(on) - sum(on) + sum(off)) / max(len(on) + len(off), 1)
    return f"{share:.1%} agree. Flagged: {sum(off)} of {len(off)} off the object, {sum(on)} of {len(on)} on it"


def draw_pasted(data: Path, out: Path, species: Sequence[str], places: Sequence[str]) -> Boxes:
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
            boxes[path, name] = [[left, top, left + bird.width, top + bird.height]]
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


def draw_lacking(photos: Sequence[Path], out: Path, share: float, moves: bool) -> None:
    """Photos on a blank wall, as "plain" and "marked". Those differ only by a logo in this share of the latter."""
    random, logo = np.random.default_rng(1), mark_image("watermark").resize((56, 56))
    for name, number in product(("plain", "marked"), range(60)):
        shade = random.integers(170, 225) + random.integers(-12, 12, 3)
        wall = shade + np.linspace(0, random.uniform(-25, 25), 320)[:, None] + random.normal(0, 3, (240, 320, 1))
        wall[190 + random.integers(20) :] *= random.uniform(0.4, 0.7, 3)  # the floor
        picture = Image.fromarray(wall.clip(0, 255).astype(np.uint8))
        photo = Image.open(photos[random.integers(len(photos))]).resize((100, 100))
        picture.paste(photo, tuple(random.integers([70, 80], [170, 110]).tolist()))
        anywhere = tuple(random.integers([260, 25]).tolist())
        if name == "marked" and number % 10 < 10 * share:
            picture.paste(logo, anywhere if moves else (250, 12), logo)
        (out / name).mkdir(parents=True, exist_ok=True)
        picture.save(out / name / f"{number:03}.jpg", quality=90)


def boxes(data: Path, scratch: Path, mine: Mine) -> Rows:
    for name in "voc07-more", "voc07-yolo", "cub12":
        yield name, agreement(mined_patterns(mine(data / name), source_boxes(data / name)))


def places(data: Path, scratch: Path, mine: Mine) -> Rows:
    for name in "actions", "flowers17", "scenes15":
        patterns = mined_patterns(mine(data / name))
        flagged = [each["category"] for each in patterns if each["role"] != "subject"]
        yield name, f"{len(flagged)} of {len(patterns)} flagged, in {len(set(flagged))} categories"


def pasted(data: Path, scratch: Path, mine: Mine) -> Rows:
    for species in PAIRS:
        truth = draw_pasted(data, scratch / species[0], species, ("Coast", "Forest"))
        yield f"{' and '.join(species)}, pasted", agreement(mined_patterns(mine(scratch / species[0]), truth))


def lacking(data: Path, scratch: Path, mine: Mine) -> Rows:
    photos = sorted((data / "flowers17").glob("*/*"))
    for share, moves in (1, False), (0.8, False), (1, True):
        name = f"A {'moving' if moves else 'fixed'} logo in {share:.0%} of one class"
        draw_lacking(photos, folder := scratch / f"wall-{share}-{moves}", share, moves)
        yield name, f"{len(mined_patterns(mine(folder, overlays=True)))} besides the audit's"


def _mine(scratch: Path, method: str, source: Path, overlays: bool = False) -> mining.Catalog:
    config = {"audit": {"overlays": overlays, "styles": False}}
    return mining.mine(source, scratch / "catalogs" / source.name, method=method, config=config)


ROWS = {measure.__name__: measure for measure in (boxes, places, pasted, lacking)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--method", default=DEFAULT_METHOD)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        mine = partial(_mine, Path(folder), arguments.method)
        rows = (row for name in arguments.rows for row in ROWS[name](arguments.data, Path(folder), mine))
        print_rows(["Set", "Confirmed patterns"], rows)
