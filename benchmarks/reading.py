"""Measure listing, decoding, and reading from archives and Parquet.

Usage: python -m benchmarks.reading DATA [--parts list decode containers store]

DATA holds the public data sets. Times are CPU seconds.
"""

import gzip
import io
import json
import os
import resource
import shutil
import tarfile
import uuid
import zipfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, nullcontext
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image
from upath import UPath

from benchmarks.parts import run_parts
from benchmarks.tables import print_rows
from benchmarks.timing import cpu_seconds
from mining.collection import decode, read_collection, read_image_bytes
from mining.execution.batching import chunks
from mining.features.views import ViewPlan

SIDE = 224
FORMS = ("plain files", "zip", "tar", "tar.gz", "WebDataset", "Parquet")
CONTAINER_COLUMNS = ["Images, and the time to decode one", "Form", "List", "Read", "Speed with decoding", "Peak memory"]


def read_photos(source: Path) -> list[bytes]:
    collection = read_collection(source)
    return [read_image_bytes(collection.root, path) for path in collection.images["path"].to_pylist()]


def pixels_of(data: bytes) -> np.ndarray:
    return ViewPlan(image_size=SIDE).render(data)[0]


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
            result = in_new_process(list_once, path)
            rows.append([f"{name}, {count:,} images, {path.stat().st_size / 1e6:.0f} MB", *result])
    print_rows(["Listing, with nearly all image files absent", "Time", "Peak memory"], rows)


def pack(photos: list[bytes], count: int, folder: Path, form: str) -> None:
    """`count` images of 10 categories. Shards hold 1,000 each, in random order."""
    folder.mkdir(parents=True)
    order = np.random.default_rng(0).permutation(count).tolist()
    files = ((f"class{n % 10}/{n:06}.jpg", photos[n % len(photos)]) for n in order)
    if form == "plain files":
        for name, photo in files:
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_bytes(photo)
    elif form == "zip":
        with zipfile.ZipFile(folder / "all.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for name, photo in sorted(files):  # as a folder is packed
                archive.writestr(name, photo)
    elif form in ("tar", "tar.gz"):
        write_tar(folder / f"all.{form}", sorted(files))
    for shard, numbers in enumerate(chunks(order, 1000)):
        images, labels = [photos[n % len(photos)] for n in numbers], [n % 10 for n in numbers]
        if form == "WebDataset":
            samples = zip(numbers, images, labels, strict=True)
            members = (
                file for n, image, label in samples for file in ((f"{n}.jpg", image), (f"{n}.cls", b"%d" % label))
            )
            write_tar(folder / f"train-{shard:04}.tar", members)
        elif form == "Parquet":
            table = pa.table({"image": [{"bytes": image, "path": ""} for image in images], "label": labels})
            pq.write_table(table, folder / f"train-{shard:04}.parquet", row_group_size=100, use_dictionary=False)


def write_tar(path: Path, files: Iterable[tuple[str, bytes]]) -> None:
    with gzip.open(path, "wb", 1) if path.suffix == ".gz" else path.open("wb") as stream:
        archive = tarfile.TarFile(fileobj=stream, mode="w")
        for name, data in files:
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
        archive.close()


def read_all(source: str) -> tuple[float, float, float]:
    """Seconds to list, and to read every image's bytes; and the peak memory in MB."""
    collections = []
    listing = cpu_seconds(lambda: collections.append(read_collection(source)))
    root, paths = collections[0].root, collections[0].images["path"].to_pylist()
    reading = cpu_seconds(lambda: sum(len(read_image_bytes(root, path)) for path in paths))
    return listing, reading, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def in_new_process(work: Callable, *arguments: object) -> Any:
    with ProcessPoolExecutor(1, get_context("forkserver")) as fresh_process:
        return fresh_process.submit(work, *arguments).result()


def compare_forms(
    name: str, images: list[bytes], count: int, scratch: Path, store: str | None = None
) -> list[list[str]]:
    """A row for each form. Decoding and resizing cost the same in all, so they are timed once and added."""
    os.environ["FIELDMARK_CACHE"] = str(scratch / "cache")
    decoding = cpu_seconds(lambda: [pixels_of(image).shape for image in images]) / len(images)
    title = f"{count:,} {name} of {np.mean(list(map(len, images))) / 1000:.0f} kB, {decoding * 1000:.2f} ms each"
    rows, totals, folder = [], [], scratch / "packed"
    for form in FORMS:
        pack(images, count, folder, form)
        with uploaded(folder, store) if store else nullcontext(str(folder)) as source:
            listing, reading, memory = in_new_process(read_all, source)
        shutil.rmtree(folder)
        totals.append(listing + reading + count * decoding)
        rows.append(
            [title, form, f"{listing:.1f} s", f"{reading:.1f} s", f"{totals[0] / totals[-1]:.0%}", f"{memory:.0f} MB"]
        )
    return rows


@contextmanager
def uploaded(folder: Path, store: str) -> Iterator[str]:
    place = UPath(store) / uuid.uuid4().hex
    try:
        place.fs.put(str(folder), place.path, recursive=True)
        yield str(place)
    finally:
        place.fs.rm(place.path, recursive=True)


def measure_containers(data: Path, scratch: Path) -> None:
    photos, thumbnails = read_photos(data / "flowers17"), read_photos(data / "cifar10")
    rows = compare_forms("photos", photos, 10_000, scratch)
    for count in 10_000, 100_000:
        rows += compare_forms("thumbnails", thumbnails, count, scratch)
    print_rows(CONTAINER_COLUMNS, rows)


def measure_object_store(data: Path, scratch: Path) -> None:
    if not (store := os.environ.get("FIELDMARK_BENCHMARK_STORE")):
        print("Set FIELDMARK_BENCHMARK_STORE to a place such as s3://bucket/scratch to measure an object store.")
        return
    print_rows(CONTAINER_COLUMNS, compare_forms("photos", read_photos(data / "flowers17"), 2_000, scratch, store))


if __name__ == "__main__":
    run_parts(
        __doc__,
        {
            "list": measure_listing,
            "decode": measure_decoding,
            "containers": measure_containers,
            "store": measure_object_store,
        },
    )
