"""Copies of matched images with their boxes drawn on."""

import os
from functools import partial
from itertools import groupby, islice
from operator import itemgetter
from pathlib import Path

from PIL import Image

from mining.catalog.boxes import without_styles
from mining.catalog.findings import Findings, label
from mining.catalog.pictures import Row, save_picture
from mining.collection import decode, read_image_bytes
from mining.errors import InputError
from mining.execution.batching import in_threads
from mining.io.outputs import check_folder, image_file_name, output_folder
from mining.report.drawing import check_png, draw_boxes, is_png, save_png
from mining.report.graphics import Window

MOST_DRAWN = 12  # patterns an image, each with all of its boxes
_SIDE = 1024


def check_overlays(out: str | os.PathLike[str], images: int) -> Path:
    if is_png(out) and images > 1:
        raise InputError(f"{images:,} images cannot be drawn into one PNG. Give --draw a folder.")
    return check_png(out) if is_png(out) else check_folder(out, "overlays")


def write_overlays(findings: Findings, out: str | os.PathLike[str]) -> None:
    """A PNG file for one image, or else a folder with a JPEG for each image that has occurrences."""
    findings = without_styles(findings)
    if is_png(out):
        for image in findings.images.to_pylist():
            save_png(_overlay(image, findings.instance_table().to_pylist()), out)
    else:
        with output_folder(out, "overlays") as folder:
            list(in_threads(partial(_write_overlay, folder), findings.by_image()))


def _write_overlay(folder: Path, found: tuple[Row, list[dict]]) -> None:
    image, boxes = found
    save_picture(_overlay(image, boxes), folder / image_file_name(image), quality=90)


def _overlay(image: Row, boxes: list[dict]) -> Image.Image:
    zoom = _SIDE / max(image["width"], image["height"])
    size = max(round(image["width"] * zoom), 1), max(round(image["height"] * zoom), 1)
    picture = decode(read_image_bytes(image["root"], image["path"]), min(size)).image.resize(size)
    if boxes and "pattern_id" not in boxes[0]:  # whole objects
        drawn = [[row] for row in sorted(boxes, key=itemgetter("score"), reverse=True)]
        labels = [f"{label(row)} {row['score']:.2f}" for [row] in drawn]
    else:
        drawn = [list(rows) for _, rows in islice(groupby(boxes, itemgetter("pattern_id")), MOST_DRAWN)]
        labels = [
            f"{label(row)} {row['name'] or row['pattern_id'][:6]}{'' if row['confirmed'] else ' (unconfirmed)'}"
            for row, *_ in drawn
        ]
    draw_boxes(picture, Window(0, 0, image["width"]), drawn, labels)
    return picture
