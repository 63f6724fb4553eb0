"""Boxes as a data set in Ultralytics' layout, with copies of the images."""

import io
import os
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import yaml
from PIL import Image

from mining.catalog.boxes import without_styles
from mining.catalog.findings import Findings, label
from mining.catalog.pictures import Pictures, Row, save_picture
from mining.collection import UnreadableImage, decode
from mining.collection.decoding import read_header
from mining.execution.batching import in_threads
from mining.execution.progress import Progress
from mining.exports.crops import report_missing
from mining.io.outputs import image_file_name, output_folder


def write_yolo(findings: Findings, pictures: Pictures, out: str | os.PathLike[str], progress: Progress) -> None:
    """`data.yaml`, and `images` and `labels`, each with `train` for the fit images and `val` for the held-out ones.

    An image without boxes teaches a detector that it shows nothing, so it is there only if its labels say so too.
    """
    findings = without_styles(findings)
    names = set(map(label, findings.patterns.to_pylist()))
    numbers = class_numbers(names, findings.category_ids)
    boxless = findings.images.filter(~pc.field("image_id").isin(findings.instances["image_id"].unique()))
    empty = boxless.filter(pa.array([_shows_none(image, names) for image in boxless.to_pylist()], pa.bool_()))
    total, missing = len(findings.images) - len(boxless) + len(empty), []
    with output_folder(out, "yolo") as folder, progress.stage("yolo", total, "images") as advance:
        images = chain(findings.by_image(), ((image, list[dict]()) for image in empty.to_pylist()))
        for fault in in_threads(partial(_write_image, pictures, folder, numbers), images):
            missing += [fault] if fault else []
            advance(1)
        report_missing(missing, total, progress)
        # Without `path`, Ultralytics starts from this file's folder, so the data set can move.
        validation = "images/val" if (folder / "images/val").exists() else "images/train"
        config = {"train": "images/train", "val": validation, "names": dict(enumerate(numbers))}
        (folder / "data.yaml").write_text(yaml.safe_dump(config, allow_unicode=True, sort_keys=False), "utf-8")
    if left_out := len(boxless) - len(empty):
        progress.note(f"Left out {left_out:,} images that have no box, but may show an object.")


def class_numbers(names: set[str], stated: dict[str, str]) -> dict[str, int]:
    """In the order of the numbers: the source's own if they run from 0 without a gap, and else alphabetical."""
    by_id = {key: name for name, key in stated.items()}
    if names <= set(stated) and set(by_id) == set(map(str, range(len(stated)))):
        return {by_id[str(number)]: number for number in range(len(stated))}
    return {name: number for number, name in enumerate(sorted(names))}


def _shows_none(image: Row, names: set[str]) -> bool:
    return bool(image["categories"] or image["annotated"]) and names.isdisjoint(image["categories"])


def _write_image(
    pictures: Pictures, folder: Path, numbers: dict[str, int], found: tuple[Row, list[dict]]
) -> str | None:
    image, boxes = found
    name = Path("val" if image["split"] == "held_out" else "train", image_file_name(image))
    picture_file, label_file = folder / "images" / name, folder / "labels" / name.with_suffix(".txt")
    try:
        data = pictures.find(image)[1]
    except UnreadableImage as reason:
        return f"{image['path']} ({reason})"
    for file in picture_file, label_file:
        file.parent.mkdir(parents=True, exist_ok=True)
    # Copies and not links: Ultralytics rewrites a JPEG that it takes for damaged.
    if _is_plain_jpeg(data):
        picture_file.write_bytes(data)
    else:
        save_picture(decode(data).image, picture_file, quality=95, subsampling=0)
    label_file.write_text("".join(_line(numbers[label(box)], box, image) for box in boxes))
    return None


def _is_plain_jpeg(data: bytes) -> bool:
    """Whether every reader shows it as the boxes assume."""
    if not data.startswith(b"\xff\xd8") or read_header(io.BytesIO(data)).orientation != 1:
        return False
    with Image.open(io.BytesIO(data)) as picture:
        return picture.mode in ("RGB", "L")


def _line(number: int, box: Row, image: Row) -> str:
    corners = [[box["x"], box["y"]], [box["x"] + box["width"], box["y"] + box["height"]]]
    start, end = np.clip(np.divide(corners, [image["width"], image["height"]]), 0, 1)
    return f"{number} {' '.join(f'{share:.6f}' for share in (*(start + end) / 2, *(end - start)))}\n"
