"""Every box as an image file, in a folder for each category and pattern."""

import os
from functools import partial
from pathlib import Path

from mining.catalog.boxes import without_styles
from mining.catalog.findings import Findings, label
from mining.catalog.pictures import MOVED_HINT, Pictures, Row, cut_out, save_picture
from mining.collection import UnreadableImage
from mining.errors import InputError
from mining.execution.batching import in_threads
from mining.execution.progress import Progress
from mining.io.names import some
from mining.io.outputs import file_name, image_file_name, output_folder


def write_crops(findings: Findings, pictures: Pictures, out: str | os.PathLike[str], progress: Progress) -> None:
    """CATEGORY/PATTERN_ID/NAME-IMAGE_ID.jpg, at full resolution. Further instances end in -1, -2 and so on.

    Whole objects lie in their category's folder itself.
    """
    findings = without_styles(findings)
    total, missing = len(findings.instances["image_id"].unique()), []
    with output_folder(out, "crops") as folder, progress.stage("crops", total, "images") as advance:
        for fault in in_threads(partial(_write_image_crops, pictures, folder), findings.by_image()):
            missing += [fault] if fault else []
            advance(1)
        report_missing(missing, total, progress)


def report_missing(missing: list[str], total: int, progress: Progress) -> None:
    """Note the images that could not be read, or raise `InputError` if that is all of them."""
    if missing:
        message = f"{len(missing):,} of {total:,} images could not be read: {some(missing, 3)}. {MOVED_HINT}"
        if len(missing) == total:
            raise InputError(message)
        progress.note(message)


def _write_image_crops(pictures: Pictures, folder: Path, found: tuple[Row, list[dict]]) -> str | None:
    image, boxes = found
    try:
        picture = pictures.open(image)
    except UnreadableImage as reason:
        return f"{image['path']} ({reason})"
    for box in boxes:
        names = [label(box), box["pattern_id"]] if "pattern_id" in box else [label(box)]
        file = folder.joinpath(*map(file_name, names), image_file_name(image, box["instance"]))
        file.parent.mkdir(parents=True, exist_ok=True)
        save_picture(cut_out(picture, image, box), file, quality=95, subsampling=0)
    return None
