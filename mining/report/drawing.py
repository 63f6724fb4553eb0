"""Boxes and captions on pictures."""

import colorsys
import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from mining.catalog.pictures import Row, save_picture
from mining.errors import InputError
from mining.io.outputs import check_file, output_file
from mining.report.graphics import Window

PAPER, WELL, INK, QUIET = "#faf8f4", "#efebe3", "#20262b", "#626b70"


@cache
def font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)


def colour(index: int) -> tuple[int, ...]:
    """Amber first, then hues far from each other."""
    return tuple(round(255 * channel) for channel in colorsys.hls_to_rgb((45 + 137 * index) % 360 / 360, 0.62, 1))


def view_of(picture: Image.Image, image: Row, window: Window, side: int) -> Image.Image:
    """The part of `picture`, a perhaps reduced copy of `image`, that lies in `window`."""
    scale, zoom = picture.width / image["width"], side / window.side
    left, top = max(window.x, 0), max(window.y, 0)
    right, bottom = min(window.x + window.side, image["width"]), min(window.y + window.side, image["height"])
    size = max(round((right - left) * zoom), 1), max(round((bottom - top) * zoom), 1)
    down = picture.height / image["height"]
    box = left * scale, top * down, min(right * scale, picture.width), min(bottom * down, picture.height)
    view = Image.new("RGB", (side, side), WELL)
    view.paste(picture.resize(size, box=box), (round((left - window.x) * zoom), round((top - window.y) * zoom)))
    return view


def draw_boxes(
    picture: Image.Image, window: Window, patterns: Sequence[Sequence[Row]], labels: Sequence[str] = ()
) -> None:
    """Each pattern's boxes in one colour, with its label on the first. The first pattern ends on top.

    The picture's width shows `window.side` pixels of the original.
    """
    pen, zoom = ImageDraw.Draw(picture), picture.width / window.side
    for index, boxes in reversed(list(enumerate(patterns))):
        for box in reversed(boxes):
            left, top = (box["x"] - window.x) * zoom, (box["y"] - window.y) * zoom
            pen.rectangle((left, top, left + box["width"] * zoom, top + box["height"] * zoom), None, colour(index), 2)
        if labels:
            width = pen.textlength(labels[index], font(12)) + 6
            left, top = max(min(left, picture.width - width), 0), max(top - 15, 0)
            pen.rectangle((left, top, left + width, top + 15), colour(index))
            pen.text((left + 3, top), labels[index], INK, font(12))


def is_png(out: str | os.PathLike[str]) -> bool:
    return str(out).lower().endswith(".png")


def check_png(out: str | os.PathLike[str]) -> Path:
    if not is_png(out):
        raise InputError(f"The picture is a PNG, so its name must end in .png, and {out} does not.")
    return check_file(out, "picture")


def save_png(picture: Image.Image, out: str | os.PathLike[str]) -> None:
    with output_file(out, "picture") as file:
        save_picture(picture, file, "PNG", compress_level=3)
