"""A contact sheet: one pattern's best occurrences, each as its image with every box, a crop and any pixel mask."""

import math
import os
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from mining.catalog import Catalog
from mining.catalog.boxes import has_box
from mining.catalog.pictures import MOVED_HINT, Pictures, Row
from mining.catalog.sources import check_outside_sources
from mining.catalog.views import IS_OWN
from mining.collection import UnreadableImage
from mining.errors import InputError
from mining.execution.batching import in_threads
from mining.execution.engine import Runner
from mining.execution.progress import Progress
from mining.report.drawing import INK, PAPER, QUIET, check_png, draw_boxes, font, save_png, view_of
from mining.report.graphics import VEIL, crop_window, percent, whole_window
from mining.report.masks import pixel_masks
from mining.report.patterns import plain_name

MOST_EXAMPLES = 240
_SIDE, _GAP, _HEADER, _CAPTION, _ACROSS = 200, 8, 72, 30, 6

_BEST = f"""
    WITH found AS (
        SELECT image_id, max(score) AS score, list(o ORDER BY instance) AS boxes
        FROM all_instances o WHERE pattern_id = $pattern GROUP BY image_id
    )
    SELECT boxes[1] AS occurrence, boxes, i AS image FROM found JOIN all_images i USING (image_id),
        (SELECT $category::TEXT AS category)
    WHERE run_id = $run
    ORDER BY {IS_OWN} DESC, counted DESC, score DESC, path LIMIT $count
"""


def write_sheet(
    catalog: Catalog | str | os.PathLike[str],
    pattern: str,
    out: str | os.PathLike[str],
    *,
    count: int = 12,
    images: str | os.PathLike[str] | None = None,
    device: str = "auto",
    progress: Progress | None = None,
) -> Path:
    """Held-out images of the pattern's own category come first. `images` is where the images are now."""
    if not 1 <= count <= MOST_EXAMPLES:
        raise InputError(f"A sheet holds 1 to {MOST_EXAMPLES} examples. For more, use `export --format crops`.")
    file, catalog = check_png(out), Catalog.open(catalog)
    check_outside_sources(out, "picture", catalog, images=images)
    row = catalog.pattern(pattern)
    asked = {"pattern": row["pattern_id"], "run": row["run_id"], "category": row["category"], "count": count}
    examples = catalog.query(_BEST, asked).to_pylist()
    if not examples:
        raise InputError(f"The pattern {row['pattern_id']} occurs in no image.")
    pictures = Pictures(catalog, images)
    pairs = [(row, example["image"]) for example in examples]
    masks = pixel_masks(catalog, pictures, pairs, Runner(None, progress, device))
    drawn = zip(examples, in_threads(partial(_views, pictures, masks, row), examples), strict=True)
    cells = [(example, views) for example, views in drawn if views]
    if not cells:
        raise InputError(f"Cannot read {examples[0]['image']['path']} or the pattern's other images. {MOVED_HINT}")
    save_png(_lay_out(row, cells), out)
    return file


def _views(
    pictures: Pictures, masks: dict[tuple[str, str], np.ndarray], pattern: Row, example: Row
) -> list[Image.Image]:
    image, occurrence = example["image"], example["occurrence"]
    windows = whole_window(image), crop_window(occurrence, image)
    try:
        picture = pictures.open(image, math.ceil(_SIDE * min(image["width"], image["height"]) / windows[1].side))
    except UnreadableImage:
        return []
    views = [view_of(picture, image, window, _SIDE) for window in windows]
    if not has_box(pattern):
        return views[:1]
    for view, window in zip(views, windows, strict=True):
        draw_boxes(view, window, [example["boxes"]])
    if (mask := masks.get((occurrence["pattern_id"], image["image_id"]))) is not None:
        veil = Image.fromarray(np.where(mask, 0, VEIL[3]).astype(np.uint8)).resize(picture.size)
        picture.paste(VEIL[:3], mask=veil)
        views.append(view_of(picture, image, windows[1], _SIDE))
    return views


def _lay_out(pattern: Row, cells: list[tuple[Row, list[Image.Image]]]) -> Image.Image:
    step = _SIDE + _GAP
    height = len(cells[0][1]) * step + _CAPTION
    sheet = Image.new("RGB", (_ACROSS * step + 3 * _GAP, _HEADER + math.ceil(len(cells) / _ACROSS) * height), PAPER)
    pen = ImageDraw.Draw(sheet)
    title = f"{plain_name(pattern)} of {pattern['category'] or 'the whole collection'}"
    title = f"{pattern['name']}: {title}" if pattern["name"] else title
    pen.text((2 * _GAP, 12), title, INK, font(24))
    pen.text((4 * _GAP + pen.textlength(title, font(24)), 21), pattern["shortcut_reason"] or "", INK, font(14))
    pen.text((2 * _GAP, 44), _figures(pattern), QUIET, font(14))
    for index, (example, views) in enumerate(cells):
        left, top = 2 * _GAP + index % _ACROSS * step, _HEADER + index // _ACROSS * height
        for place, view in enumerate(views):
            sheet.paste(view, (left, top + place * step))
        image = example["image"]
        caption = f"{example['occurrence']['score']:.3g}  {image['split']}  {image['path'].rpartition('/')[2][-18:]}"
        pen.text((left, top + len(views) * step - 4), caption, QUIET, font(11))
    return sheet


def _figures(pattern: Row) -> str:
    frequency, low, high = (percent(pattern[name]) for name in ("frequency", "frequency_low", "frequency_high"))
    facts = [pattern["pattern_id"], pattern["method"], f"frequency {frequency} ({low} to {high})"]
    if pattern["category"] is not None:
        facts += [f"elsewhere {percent(pattern['other_rate'])}", f"precision {percent(pattern['precision'])}"]
    facts += ["unconfirmed"] * (not pattern["confirmed"]) + ["likely shortcut"] * bool(pattern["likely_shortcut"])
    facts += [f"reviewed: {pattern['verdict']}"] * bool(pattern["verdict"])
    facts += [f"superseded by the run {pattern['superseded_by']}"] * bool(pattern["superseded_by"])
    return "    ".join(facts)
