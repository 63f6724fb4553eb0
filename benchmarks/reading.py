"""Measure decoding, listing and the search for copies.

Usage: python -m benchmarks.reading DATA [--parts list decode copies]

DATA holds the public data sets. Times are CPU seconds.
"""

import io
import json
import resource
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.parts import run_parts
from benchmarks.tables import print_rows
from benchmarks.timing import cpu_seconds
from mining.collection import copy_sets, decode, perceptual_hash, read_collection, read_image_bytes, resize_square

SIDE = 224
SETS = "cub12", "voc07-yolo", "flowers17", "scenes15", "cifar10"
COPIES = {"Quality 20": (1, 20), "Half size": (0.5, 75), "Quarter size": (0.25, 75), "Double size": (2, 80)}


def read_photos(source: Path) -> list[bytes]:
    collection = read_collection(source)
    return [read_image_bytes(collection.root, path) for path in collection.images["path"].to_pylist()]


def pixels_of(data: bytes) -> np.ndarray:
    return resize_square(decode(data, SIDE).image, SIDE)


def compare_decoding(name: str, folder: Path) -> list[str]:
    from torchvision.datasets import ImageFolder
    from torchvision.transforms import Resize

    peer = ImageFolder(folder, Resize((SIDE, SIDE)))
    collection = read_collection(folder)
    paths = collection.images["path"].to_pylist()
    rounds = [
        (
            cpu_seconds(lambda: [np.asarray(image) for image, _ in peer]),
            cpu_seconds(lambda: [pixels_of(read_image_bytes(collection.root, path)) for path in paths]),
        )
        for _ in range(5)
    ]
    theirs, ours = np.median(rounds, axis=0) * 1000 / len(paths)
    size = np.mean([(folder / path).stat().st_size for path in paths]) / 1e6
    return [f"{name} of {size:.2f} MB", f"{theirs:.1f} ms", f"{ours:.1f} ms", f"{theirs / ours:.1f}x"]


def measure_decoding(data: Path, scratch: Path) -> None:
    photos = read_photos(data / "cub12")
    for folder in ("ordinary", "large"):
        (scratch / folder / "photos").mkdir(parents=True)
    for number, photo in enumerate(photos[:200]):
        (scratch / "ordinary" / "photos" / f"{number}.jpg").write_bytes(photo)
    # Mosaics, because an enlarged photo has too little detail to cost what a camera's file does.
    random = np.random.default_rng(0)
    for number in range(8):
        mosaic = Image.new("RGB", (4000, 3000))
        for tile, choice in enumerate(random.integers(len(photos), size=64)):
            mosaic.paste(decode(photos[choice]).image.resize((500, 375)), (tile % 8 * 500, tile // 8 * 375))
        mosaic.save(scratch / "large" / "photos" / f"{number}.jpg", quality=92)
    print_rows(
        ["Decode and resize", "torchvision `ImageFolder` with `Resize`", "Fieldmark", "Ratio"],
        [compare_decoding("12-megapixel JPEG", scratch / "large"), compare_decoding("CUB photo", scratch / "ordinary")],
    )


def write_table(path: Path, rows: int) -> None:
    with path.open("w") as file:
        file.write("path,category\n")
        file.writelines(f"images/{row % 1000}/{row:09}.jpg,class {row % 1000}\n" for row in range(rows))


def write_coco(path: Path, images: int) -> None:
    """As many annotations for each image, with outlines as long, as in COCO 2017."""
    shape = json.dumps({"segmentation": [[123.45] * 50], "bbox": [1.5, 2.5, 30.5, 40.5], "iscrowd": 0})[1:]
    entries = [{"id": key, "file_name": f"{key:012}.jpg", "width": 640, "height": 480} for key in range(images)]
    categories = [{"id": key, "name": f"class {key}"} for key in range(80)]
    with path.open("w") as file:
        file.write(json.dumps({"images": entries, "categories": categories})[:-1] + ', "annotations": [')
        for key in range(7 * images):
            file.write(f'{"," if key else ""}{{"image_id": {key // 7}, "category_id": {key // 3 % 80}, {shape}')
        file.write("]}")


def list_once(path: Path) -> list[str]:
    seconds = cpu_seconds(lambda: read_collection(path))
    return [f"{seconds:.1f} s", f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB"]


def measure_listing(data: Path, scratch: Path) -> None:
    (scratch / "lists" / "images" / "0").mkdir(parents=True)
    for name in ("images/0/000000000.jpg", "000000000000.jpg"):
        (scratch / "lists" / name).touch()
    rows = []
    for write, name, size in ((write_table, "table.csv", 1_000_000), (write_coco, "coco.json", 120_000)):
        for count in (size // 10, size):
            path = scratch / "lists" / name
            write(path, count)
            with ProcessPoolExecutor(1, get_context("forkserver")) as fresh_process:
                result = fresh_process.submit(list_once, path).result()
            rows.append([f"{name}, {count:,} images, {path.stat().st_size / 1e6:.0f} MB", *result])
    print_rows(["Listing, with nearly all image files absent", "Time", "Peak memory"], rows)


def saved_again(data: bytes, scale: float, quality: int) -> bytes:
    image, stream = decode(data).image, io.BytesIO()
    size = (round(image.width * scale), round(image.height * scale))
    image.resize(size, Image.Resampling.LANCZOS).save(stream, "JPEG", quality=quality)
    return stream.getvalue()


def measure_copies(data: Path, scratch: Path) -> None:
    def hashed(files: list[bytes]) -> list[tuple[bytes, int]]:
        pictures = (decode(file, SIDE) for file in files)
        return [(perceptual_hash(resize_square(picture.image, SIDE)), picture.width) for picture in pictures]

    def row(name: str) -> list[object]:
        photos = read_photos(data / name)
        originals, chosen = hashed(photos), np.linspace(0, len(photos) - 1, 100, dtype=int)
        cells = [name, f"{len(photos):,}"]
        for change in COPIES.values():
            copies = hashed([saved_again(photos[row], *change) for row in chosen])
            labels = copy_sets(*zip(*originals, *copies, strict=True))
            cells.append(f"{np.mean(labels[chosen] == labels[len(photos) :]):.0%}")
        return [*cells, len(photos) - len(set(copy_sets(*zip(*originals, strict=True))))]

    print_rows(["Set", "Images", *COPIES, "Images of the set taken for copies"], map(row, SETS))


if __name__ == "__main__":
    run_parts(__doc__, {"list": measure_listing, "decode": measure_decoding, "copies": measure_copies})
