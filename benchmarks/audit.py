"""Whether `mine` finds marks and styles that were put on real photos, and what the audit costs.

python -m benchmarks.audit DATA [--parts marks several smallest styles horses clean cost]

DATA holds the public data sets. Marks are drawn in the fonts under /usr/share/fonts. Half of those fonts, the photo
sets in HELD_OUT and the seeds here had no part in choosing the defaults.
"""

import csv
import json
import os
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import count
from pathlib import Path
from unittest.mock import patch

import numpy as np
from PIL import Image, ImageFilter

import mining
from benchmarks.drawn_marks import KINDS, Box, Mark, corner_tag, logo, text_of_height, translucent_text
from benchmarks.parts import run_parts
from benchmarks.tables import print_rows
from mining.collection import decode
from mining.geometry.boxes import iou

HELD_OUT = "voc07-yolo", "flowers17", "actions"
SHARES = 0.05, 0.25
CLASS_SIZE = 200
# For the made cases. The audit does not use the backbone, and the default one could only add patterns.
QUICK = {"backbone": "resnet18.a1_in1k", "layer": "layer1", "image_size": 64}
# Model-labelled: the places of the tagged files among the sorted files of `horses/horse`. The photographer has two.
SMALL_TAG = [5, 10, 13, 18, 27, 29, 40, 44, 45, 47, 48, 51, 52, 57, 58, 64, 72, 73, 93, 94, 95, 100, 110, 112, 115]
SMALL_TAG += [118, 126, 146, 155, 159, 170, 177, 179, 199]
LARGE_TAG = [25, 28, 53, 65, 85, 92, 96, 97, 127, 153, 174, 180]

Edit = Callable[[Image.Image], Image.Image]
Truth = dict[str, Box]  # by file name
_FLAGGED = """
    SELECT pattern_id, any_value(confirmed) AS confirmed, any_value(shortcut_reason) AS reason, list(path) AS paths,
        list([x, y, x + o.width, y + o.height]) AS boxes
    FROM patterns JOIN occurrences o USING (pattern_id) JOIN images USING (image_id) WHERE role = ? GROUP BY ALL
"""
_numbers = count()


def held_out_fonts() -> list[Path]:
    """Without those that lack letters."""
    fonts = (font for font in Path("/usr/share/fonts").rglob("*.[ot]tf") if "dseg" not in str(font))
    return sorted(font for font in fonts if zlib.crc32(font.name.encode()) % 2 and "Math" not in font.name)


class Case:
    """Classes of neighbouring files of one set, so that they differ in what they show, as real classes do."""

    def __init__(self, source: Path, scratch: Path, seed: int, classes: int = 2, size: int = CLASS_SIZE) -> None:
        self.random, self.folder = np.random.default_rng(seed), scratch / f"case-{next(_numbers)}"
        self.folder.mkdir()
        files = sorted(source.resolve().rglob("*.jpg"))
        start = self.random.integers(len(files) - classes * size + 1)
        self.files = [files[start + number * size :][:size] for number in range(classes)]

    def edit(
        self, category: int, share: float, change: Callable[[Image.Image, str], Image.Image], quality: int
    ) -> None:
        files = self.files[category]
        for number in self.random.permutation(len(files))[: round(share * len(files))]:
            edited = self.folder / f"{category}-{number}.jpg"
            change(Image.open(files[number]).convert("RGB"), edited.name).save(edited, quality=quality)
            files[number] = edited

    def mark(self, mark: Mark, share: float, category: int = 0) -> Truth:
        truth = {}

        def put_on(photo: Image.Image, name: str) -> Image.Image:
            truth[name] = mark.put_on(photo, self.random)
            return photo

        self.edit(category, share, put_on, 85)
        return truth

    def mined(self, categories: int = 1) -> mining.Catalog:
        with (table := self.folder / "labels.csv").open("w", newline="", encoding="utf-8") as file:
            rows = [(path, f"class {number}") for number, files in enumerate(self.files) for path in files]
            csv.writer(file).writerows([("path", "category"), *rows])
        return mining.mine(table, self.folder / "catalog", category=[f"class {n}" for n in range(categories)], **QUICK)


def best_pattern(catalog: mining.Catalog, truth: Mapping[str, Sequence[float]], role: str = "mark") -> dict:
    """The one of this role whose files are most nearly those of the truth: its "f1", median "iou" and columns."""
    scored = [{"f1": 0.0, "iou": 0.0, "confirmed": False, "reason": ""}]
    for pattern in catalog.query(_FLAGGED, [role]).to_pylist():
        found = zip((Path(path).name for path in pattern["paths"]), pattern["boxes"], strict=True)
        overlaps = [iou(np.array(box), np.array(truth[name])) for name, box in found if name in truth]
        f1 = 2 * len(overlaps) / (len(truth) + len(pattern["paths"]))
        scored.append(pattern | {"f1": f1, "iou": float(np.median(overlaps or [0]))})
    return max(scored, key=lambda pattern: pattern["f1"])


def _figures(pattern: dict) -> str:
    return f"{pattern['f1']:.2f} / {pattern['iou']:.2f}" + (
        "" if pattern["confirmed"] or not pattern["f1"] else " (unconfirmed)"
    )


def measure_marks(data: Path, scratch: Path) -> None:
    """F1 of the files / median IoU, in each set."""
    fonts, seeds = held_out_fonts(), count(5000)

    def cell(kind: str, share: float, source: str) -> str:
        case = Case(data / source, scratch, next(seeds))
        truth = case.mark(KINDS[kind](case.random, fonts), share)
        return _figures(best_pattern(case.mined(), truth))

    rows = (
        [kind, f"{share:.0%}", *(cell(kind, share, each) for each in HELD_OUT)] for kind in KINDS for share in SHARES
    )
    print_rows(["Mark", "Of the class", *HELD_OUT], rows)


def measure_several(data: Path, scratch: Path) -> None:
    def rows() -> Iterator[list[str]]:
        fonts, case = held_out_fonts(), Case(data / HELD_OUT[0], scratch, 2000)
        truths = [case.mark(kind(case.random, fonts), 0.15) for kind in (translucent_text, corner_tag, logo)]
        catalog = case.mined()
        yield ["Three marks in one class", "; ".join(_figures(best_pattern(catalog, truth)) for truth in truths)]
        case = Case(data / HELD_OUT[0], scratch, 2001, classes=3, size=150)
        mark = corner_tag(case.random, fonts)
        truth, catalog = case.mark(mark, 0.2, 0) | case.mark(mark, 0.2, 1), case.mined(3)
        carriers = catalog.query("SELECT category FROM patterns WHERE kind = 'overlay' AND confirmed ORDER BY 1")[0]
        yield [
            "One mark in two classes of three",
            f"{_figures(best_pattern(catalog, truth))}, in {carriers.to_pylist()}",
        ]

    print_rows(["Case", "F1 / IoU"], rows())


def measure_smallest(data: Path, scratch: Path) -> None:
    def cell(pixels: int, seed: int) -> str:
        case = Case(data / HELD_OUT[0], scratch, seed)
        truth = case.mark(text_of_height(pixels, case.random, held_out_fonts()), 0.1)
        return _figures(best_pattern(case.mined(), truth))

    print_rows(["Font size", "F1 / IoU", ""], ([f"{size} px", cell(size, 3000), cell(size, 3001)] for size in (10, 7)))


def _levels(change: Callable[[np.ndarray], np.ndarray]) -> Edit:
    return lambda photo: Image.fromarray(change(np.asarray(photo, float)).clip(0, 255).astype(np.uint8))


STYLES: dict[str, Edit] = {
    "Red x 1.15, blue x 0.85": _levels(lambda pixels: pixels * [1.15, 1, 0.85]),
    "15% of blue mixed in": _levels(lambda pixels: 0.85 * pixels + 0.15 * np.array([0, 80, 255])),
    "Brightness x 0.6": _levels(lambda pixels: 0.6 * pixels),
    "Blurred by 1 px": lambda photo: photo.filter(ImageFilter.GaussianBlur(1)),
    "Greyscale": lambda photo: photo.convert("L"),
    "Squashed to 300 x 300": lambda photo: photo.resize((300, 300)),
    "JPEG quality 40": lambda photo: photo,
}


def measure_styles(data: Path, scratch: Path) -> None:
    """35% of a class is edited, and saved at its former quality unless that is the edit."""

    def cell(name: str, source: str) -> str:
        case, truth = Case(data / source, scratch, 4000), {}

        def change(photo: Image.Image, file: str) -> Image.Image:
            edited = STYLES[name](photo)
            truth[file] = (0, 0, *edited.size)
            return edited

        former = decode(case.files[0][0].read_bytes()).quality
        case.edit(0, 0.35, change, 40 if "JPEG" in name else former)
        found = best_pattern(case.mined(), truth, "style")
        return f"{found['f1']:.2f}: {found['reason']}" if found["confirmed"] else "not found"

    print_rows(["Edit", *HELD_OUT[::2]], ([name, *(cell(name, each) for each in HELD_OUT[::2])] for name in STYLES))


def measure_horses(data: Path, scratch: Path) -> None:
    files, catalog = sorted((data / "horses/horse").iterdir()), mining.mine(data / "horses", scratch / "horses")

    def row(name: str, numbers: list[int], box: tuple[int, ...]) -> list[object]:
        """The box is measured from the bottom left corner."""
        truth = {files[n].name: np.add(box, [0, Image.open(files[n]).height] * 2) for n in numbers}
        return [name, len(numbers), _figures(best_pattern(catalog, truth))]

    tags = ("Small", SMALL_TAG, (38, -45, 191, -15)), ("Large", LARGE_TAG, (40, -74, 271, -33))
    print_rows(["Tag", "Files", "F1 / IoU"], (row(*tag) for tag in tags))


def measure_clean(data: Path, scratch: Path) -> None:
    """The confirmed patterns of the sets as they are."""

    def row(name: str) -> list[object]:
        roles = mining.mine(data / name, scratch / name).patterns()["role"].to_pylist()
        return [name, *map(roles.count, ("subject", "background", "mark", "style"))]

    print_rows(["Set", "Subject", "Background", "Mark", "Style"], map(row, ("cub12", "flowers17", "scenes15", "xrays")))


def measure_cost(data: Path, scratch: Path) -> None:
    """From the times that a job with an empty feature cache records for its stages."""

    def row(name: str) -> list[object]:
        with patch.dict(os.environ, FIELDMARK_CACHE=str(scratch / f"cache-{name}")):
            seconds = json.loads(mining.mine(data / name, scratch / f"cold-{name}").runs[0].row["seconds"])
        audit, rest = seconds.pop("audit"), sum(seconds.values())
        return [name, f"{audit:.1f} s", f"{rest:.1f} s", f"{audit / rest:.0%}"]

    print_rows(["Set", "Audit", "All else", "Added"], map(row, ("cub12", "horses")))


if __name__ == "__main__":
    parts = (
        measure_marks,
        measure_several,
        measure_smallest,
        measure_styles,
        measure_horses,
        measure_clean,
        measure_cost,
    )
    run_parts(__doc__, {part.__name__.removeprefix("measure_"): part for part in parts})
