"""Whether copies and groups make noise look confirmed, and whether they cost real patterns.

python -m benchmarks.noise DATA [--runs 20]

DATA holds the public data sets.
"""

import argparse
import csv
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

import mining
from benchmarks.tables import print_table

Family = list[Path]
_CHANGES = {
    "mirrored": ImageOps.mirror,
    "cropped": lambda picture: _crop(picture, 0.15, 0.05),
    "recoloured": lambda picture: ImageEnhance.Brightness(ImageEnhance.Color(picture).enhance(0.5)).enhance(1.25),
}


def with_copies(files: Sequence[Path], folder: Path, changes: Sequence[str]) -> list[Family]:
    """Each file, followed by one copy of it for each change."""
    return [
        [file, *(_saved(_CHANGES[change](Image.open(file)), folder / f"{number}-{change}.jpg") for change in changes)]
        for number, file in enumerate(files)
    ]


def as_bursts(files: Sequence[Path], folder: Path, frames: int) -> list[Family]:
    """Shifted crops of each file."""
    random = np.random.default_rng(0)
    return [
        [
            _saved(_crop(Image.open(file), *random.uniform(0, 0.2, 2)), folder / f"{number}-{n}.jpg")
            for n in range(frames)
        ]
        for number, file in enumerate(files)
    ]


def write_labels(families: Sequence[Family], table: Path, seed: int) -> Path:
    """Half of the families, chosen by chance, are "a" and the others "b"."""
    labelled = zip(families, _halves(len(families), seed), strict=True)
    return _write(table, ("path", "category"), [(file, label) for family, label in labelled for file in family])


def as_straddling_groups(files: Sequence[Path], table: Path, seed: int) -> Path:
    """Neighbouring files form a group, with a label by chance, one image in `train` and one in `test`."""
    labels = _halves(len(files) // 2, seed)
    rows = [(file, labels[n // 2], ("train", "test")[n % 2], f"group{n // 2}") for n, file in enumerate(files)]
    return _write(table, ("path", "category", "split", "group"), rows)


def _halves(count: int, seed: int) -> list[str]:
    return ["ab"[number % 2] for number in np.random.default_rng(seed).permutation(count)]


def _crop(picture: Image.Image, left: float, top: float) -> Image.Image:
    return picture.crop(tuple(np.array([left, top, left + 0.8, top + 0.8]) * (2 * picture.size)))


def _saved(picture: Image.Image, file: Path) -> Path:
    picture.convert("RGB").save(file, quality=90)
    return file


def _write(table: Path, header: Sequence[str], rows: Sequence[Sequence[object]]) -> Path:
    with table.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    return table


def _fooled(labels: Callable[[Path, int], Path], runs: int, scratch: Path) -> str:
    fooled = refused = 0
    for seed in range(runs):
        out = Path(tempfile.mkdtemp(dir=scratch))
        try:
            fooled += bool(len(mining.mine(labels(out / "labels.csv", seed), out / "catalog").patterns()))
        except mining.InputError as error:
            if "independent" not in str(error):
                raise
            refused += 1
    return f"{fooled} of {runs} runs confirm anything; {refused} stop for too few independent images"


def measure(data: Path, runs: int, scratch: Path) -> Iterator[tuple[str, str]]:
    photos = sorted((data / "cub12").rglob("*.jpg"))
    cases = {
        "70 photos and their mirror images": partial(
            write_labels, with_copies(photos[::10][:70], scratch, ["mirrored"])
        ),
        "8 photos, each as 18 shifted crops": partial(write_labels, as_bursts(photos[5::88][:8], scratch, 18)),
        "60 groups with an image in each split": partial(as_straddling_groups, photos[:120]),
    }
    for name, labels in cases.items():
        yield name, _fooled(labels, runs, scratch)

    species = sorted({photo.parent for photo in photos})[::3]
    originals = [photo for folder in species for photo in sorted(folder.iterdir())[:40]]
    (scratch / "copies").mkdir()
    for changes in [], list(_CHANGES):
        families = with_copies(originals, scratch / "copies", changes)
        rows = [(file, family[0].parent.name) for family in families for file in family]
        catalog = mining.mine(_write(scratch / "species.csv", ("path", "category"), rows), scratch / f"{len(changes)}")
        counted = len(catalog.query("FROM images WHERE counted"))
        result = f"{len(catalog.patterns())} patterns confirmed, on {counted} held-out images"
        yield f"4 species of 40 photos, with {len(changes)} copies of each", result


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--runs", type=int, default=20)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        results = measure(arguments.data.resolve(), arguments.runs, Path(scratch))
        print_table([{"Images": name, "Result": result} for name, result in results])
