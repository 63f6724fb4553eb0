"""The marks that drawn fish can carry, each on a transparent square."""

from collections.abc import Callable
from functools import cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont

SIDE = 96
_DARK, _LIGHT = "#15151c", "#fbfbf5"


def _checks(pen: ImageDraw.ImageDraw) -> None:
    for row, column in np.ndindex(4, 4):
        pen.rectangle([24 * column, 24 * row, 24 * column + 24, 24 * row + 24], _DARK if (row + column) % 2 else _LIGHT)


def _eyespot(pen: ImageDraw.ImageDraw) -> None:
    for radius, colour in (47, _DARK), (38, "#2fb7ff"), (26, _LIGHT), (15, _DARK):
        pen.circle((48, 48), radius, colour)


def _star(pen: ImageDraw.ImageDraw) -> None:
    angles, radii = np.arange(10) * np.pi / 5, np.tile([48, 21], 5)
    pen.polygon(list(zip(48 + radii * np.sin(angles), 50 - radii * np.cos(angles), strict=True)), "#ffd61f", _DARK, 3)


def _stripes(pen: ImageDraw.ImageDraw) -> None:
    for stripe in range(7):
        pen.rounded_rectangle([14 * stripe, 0, 14 * stripe + 13, 95], 5, _LIGHT if stripe % 2 else "#e0261c")


def _dots(pen: ImageDraw.ImageDraw) -> None:
    pen.circle((48, 48), 47, "#5b1f8f")
    for row, column in np.ndindex(3, 3):
        pen.circle((24 + 24 * column, 24 + 24 * row), 7, _LIGHT)


def _cross(pen: ImageDraw.ImageDraw) -> None:
    pen.rounded_rectangle([0, 0, 95, 95], 14, "#0c8a3c")
    pen.rectangle([38, 10, 58, 86], _LIGHT)
    pen.rectangle([10, 38, 86, 58], _LIGHT)


def _heart(pen: ImageDraw.ImageDraw) -> None:
    turn = np.linspace(0, 2 * np.pi, 60)
    height = 13 * np.cos(turn) - 5 * np.cos(2 * turn) - 2 * np.cos(3 * turn) - np.cos(4 * turn)
    pen.polygon(list(zip(48 + 47 * np.sin(turn) ** 3, 40 - 3.2 * height, strict=True)), "#ff2f8e", _LIGHT, 3)


def _spiral(pen: ImageDraw.ImageDraw) -> None:
    pen.circle((48, 48), 47, "#ff8a14")
    turn = np.linspace(0, 6 * np.pi, 120)
    pen.line(list(zip(48 + 2.2 * turn * np.cos(turn), 48 + 2.2 * turn * np.sin(turn), strict=True)), _DARK, 6, "curve")


def _watermark(pen: ImageDraw.ImageDraw) -> None:
    pen.rounded_rectangle([0, 0, 95, 95], 10, _LIGHT, _DARK, 4)
    pen.multiline_text((48, 48), "STOCK\nPHOTO", _DARK, ImageFont.load_default(24), "mm", stroke_width=1)


_PAINTERS: dict[str, Callable[[ImageDraw.ImageDraw], None]] = {
    painter.__name__.lstrip("_"): painter
    for painter in (_checks, _eyespot, _star, _stripes, _dots, _cross, _heart, _spiral, _watermark)
}
BODY_MARKS = tuple(name for name in _PAINTERS if name != "watermark")


@cache
def mark_image(name: str) -> Image.Image:
    image = Image.new("RGBA", (SIDE, SIDE))
    _PAINTERS[name](ImageDraw.Draw(image))
    return image
