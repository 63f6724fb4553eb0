"""Geometry and small pictures that the pages embed. Browsers do the cropping and the drawing of boxes."""

import base64
import io
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from mining.catalog.pictures import Row
from mining.geometry.coverage import coverage

_CONTEXT = 1.5  # a crop's side, in sides of its box
_LEAST_CROP = 0.35  # of the image's shorter side
_PLACE_CELLS = 32

VEIL = (12, 16, 32, 190)

_MASK_STOPS = {0.0: VEIL, 1.0: (0, 0, 0, 0)}
_PLACE_STOPS = {0.0: (224, 110, 30, 0), 1: (224, 110, 30, 255)}
_LEVELS = 32


class Window(NamedTuple):
    """A square in pixels of the image, which it may overhang."""

    x: float
    y: float
    side: float


def box_of(values: Sequence[float]) -> Row:
    return dict(zip(("x", "y", "width", "height"), values, strict=True))


def crop_window(occurrence: Row, image: Row) -> Window:
    """Around the box with some context, and inside the image if the box allows."""
    shorter, box = min(image["width"], image["height"]), max(occurrence["width"], occurrence["height"])
    side = max(min(max(_CONTEXT * box, _LEAST_CROP * shorter), shorter), box)

    def start(place: str, size: str) -> float:
        centred, spare = occurrence[place] + (occurrence[size] - side) / 2, image[size] - side
        return min(max(centred, 0), spare) if spare >= 0 else spare / 2

    return Window(start("x", "width"), start("y", "height"), side)


def whole_window(image: Row) -> Window:
    side = max(image["width"], image["height"])
    return Window((image["width"] - side) / 2, (image["height"] - side) / 2, side)


def frame_inset(window: Window, image: Row) -> str:
    """The CSS `inset` of the image in a square that shows `window`."""
    return _inset(-window.x, -window.y, image["width"], image["height"], window.side, window.side)


def box_inset(occurrence: Row, image: Row) -> str:
    """The CSS `inset` of a box in its image."""
    x, y, width, height = (occurrence[name] for name in ("x", "y", "width", "height"))
    return _inset(x, y, width, height, image["width"], image["height"])


def mask_picture(mask: np.ndarray) -> str:
    return _data_uri(mask.astype(float), _MASK_PALETTE)


def place_picture(boxes: np.ndarray) -> str:
    """Full colour where every box lies, so that a fixed place looks different from a scattered one."""
    return _data_uri(np.sqrt(coverage(boxes, _PLACE_CELLS, _PLACE_CELLS) / max(len(boxes), 1)), _PLACE_PALETTE)


def percent(share: float | None) -> str:
    """Only none is 0% and only all is 100%."""
    if share is None:
        return "n/a"
    return "<1%" if 0 < share < 0.01 else ">99%" if 0.99 < share < 1 - 1e-9 else f"{share:.0%}"


def _inset(x: float, y: float, width: float, height: float, across: float, down: float) -> str:
    edges = y / down, 1 - (x + width) / across, 1 - (y + height) / down, x / across
    return " ".join(f"{edge:.1%}" for edge in edges)


def _palette(stops: dict[float, tuple[int, int, int, int]]) -> bytes:
    channels = [np.interp(np.linspace(0, 1, _LEVELS), list(stops), one) for one in zip(*stops.values(), strict=True)]
    return np.stack(channels, axis=1).astype(np.uint8).tobytes()


def _data_uri(shares: np.ndarray, palette: bytes) -> str:
    picture = Image.fromarray(np.round(np.clip(shares, 0, 1) * (_LEVELS - 1)).astype(np.uint8))
    picture.putpalette(palette, "RGBA")
    picture.save(encoded := io.BytesIO(), "PNG")
    return f"data:image/png;base64,{base64.b64encode(encoded.getvalue()).decode()}"


_MASK_PALETTE, _PLACE_PALETTE = map(_palette, (_MASK_STOPS, _PLACE_STOPS))
