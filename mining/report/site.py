"""The static report: an overview, and a page for each category, pattern and pictured image."""

import os
import shutil
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import pyarrow as pa

from mining.catalog import Catalog
from mining.catalog.audit import UNSURE
from mining.catalog.boxes import has_box
from mining.catalog.pictures import MOVED_HINT, Pictures, Row, save_picture
from mining.catalog.sources import FOLDER, check_outside_sources
from mining.catalog.spreadsheet import write_csv
from mining.collection import UnreadableImage
from mining.execution.batching import in_threads
from mining.execution.engine import Runner
from mining.execution.progress import Progress
from mining.io.digests import digest
from mining.io.outputs import local_path, output_folder
from mining.report import graphics
from mining.report.content import Content
from mining.report.masks import has_masks, pixel_masks

_PICTURE_SIDES = 480, 1280  # the least and the most; an image with a small box needs more
_CROP_PIXELS = 128
_MOST_MASKS = 24


def write_report(
    catalog: Catalog | str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    unconfirmed: bool = False,
    images: str | os.PathLike[str] | None = None,
    device: str = "auto",
    progress: Progress | None = None,
) -> Path:
    """Write the report into the folder `out`, and return its index.html. `images` is where the images are now."""
    catalog = Catalog.open(catalog)
    check_outside_sources(out, FOLDER, catalog, images=images)
    progress, pictures = progress or Progress(), Pictures(catalog, images)
    runner = Runner(None, progress, device)
    with output_folder(out, "report") as folder:
        patterns = catalog.patterns(unconfirmed=unconfirmed)
        content = Content(catalog, patterns)
        for name in "categories", "patterns", "images", "findings":
            (folder / name).mkdir()
        _write_download(patterns, folder / "patterns.csv")
        for finding, exhibit in content.exhibits.items():
            _write_download(finding.table(), folder / exhibit.download)
        for file in Path(__file__).with_name("static").iterdir():
            shutil.copyfile(file, folder / file.name)
        missing = _write_pictures(content, pictures, folder, progress)
        if missing:
            count, reason = f"{len(missing):,} of {len(content.images):,}", next(iter(missing.values()))
            progress.note(f"{count} pictures could not be read ({reason}). {MOVED_HINT}")
        masks = pixel_masks(catalog, pictures, _first_examples(content)[:_MOST_MASKS], runner)
        templates = _templates(
            content=content, missing=missing, masks=masks, unconfirmed=unconfirmed, name=catalog.location.name
        )
        _write_pages(templates, content, folder, progress)
    return local_path(out) / "index.html"


def _write_download(table: pa.Table, file: Path) -> None:
    with file.open("w", encoding="utf-8", newline="") as stream:
        write_csv(table, stream)


@cache
def _file(key: str | None) -> str:
    """Names and ids come from whoever made the catalog, so none becomes part of a path."""
    return digest(key)


def _first_examples(content: Content) -> list[tuple[Row, Row]]:
    """Patterns that have masks, with images: every category's first before any category's second."""
    pairs = [
        (pattern.row["rank"], place, pattern.row, content.images[example["image_id"]])
        for pattern in content.patterns.values()
        if has_masks(pattern.row)
        for place, example in enumerate(pattern.examples["best"][:2])
    ]
    return [pair[2:] for pair in sorted(pairs, key=lambda pair: pair[:2])]


def _write_pictures(content: Content, pictures: Pictures, folder: Path, progress: Progress) -> dict[str, str]:
    """One JPEG an image, which all its tiles share. Returns why some are missing, by image id."""
    sides = dict.fromkeys(content.images, _PICTURE_SIDES[0])
    groups = [examples for pattern in content.patterns.values() for examples in pattern.examples.values()]
    groups += [exhibit.tiles for finding, exhibit in content.exhibits.items() if finding.patterns]
    for example in chain(*groups):
        image = content.images[example["image_id"]]
        zoom = graphics.whole_window(image).side / graphics.crop_window(example, image).side
        sides[image["image_id"]] = min(max(sides[image["image_id"]], round(zoom * _CROP_PIXELS)), _PICTURE_SIDES[1])

    rows, missing = list(content.images.values()), {}
    with progress.stage("pictures", len(rows), "images") as advance:
        for image, reason in zip(rows, in_threads(partial(_write_picture, pictures, sides, folder), rows), strict=True):
            if reason:
                missing[image["image_id"]] = reason
            advance(1)
    return missing


def _write_picture(pictures: Pictures, sides: dict[str, int], folder: Path, image: Row) -> str | None:
    side, size = sides[image["image_id"]], (image["width"], image["height"])
    try:
        picture = pictures.open(image, max(side * min(size) // max(size), 1))
    except UnreadableImage as reason:
        return str(reason)
    if max(picture.size) > 1.5 * side:  # resizing costs more than the few bytes that it would otherwise save
        picture.thumbnail((side, side))
    save_picture(picture, folder / "images" / f"{_file(image['image_id'])}.jpg", quality=80)
    return None


def _write_pages(templates: jinja2.Environment, content: Content, folder: Path, progress: Progress) -> None:
    pages: list[tuple[str, str, Any]] = [
        ("index", "index", None),
        *(("category", f"categories/{_file(name)}", category) for name, category in content.categories.items()),
        *(("pattern", f"patterns/{_file(key)}", pattern) for key, pattern in content.patterns.items()),
        *(("image", f"images/{_file(key)}", image) for key, image in content.images.items()),
    ]
    with progress.stage("report", len(pages), "pages") as advance:
        for template, path, subject in pages:
            page = templates.get_template(f"{template}.html").render(subject=subject, up="../" * path.count("/"))
            (folder / f"{path}.html").write_text(page, encoding="utf-8")
            advance(1)


def _templates(**facts: object) -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("mining.report"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
        undefined=jinja2.StrictUndefined,
    )
    templates.globals |= facts | {"graphics": graphics, "has_box": has_box, "unsure_title": UNSURE}
    templates.filters |= {
        "file": _file,
        "percent": graphics.percent,
        "thousands": "{:,}".format,
        "corners": lambda files: np.stack([files[edge] for edge in ("left", "top", "right", "bottom")], axis=1),
    }
    return templates
