"""View plans: how an image, or a window of it, becomes the pixels behind one feature grid."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np
from PIL import Image
from pydantic import Field

from mining.collection import decode
from mining.settings import Options

_LARGEST_ZOOM = 32  # bounds the resolution at which an image is decoded for a tiny window


class View(NamedTuple):
    """A window, as shares of the upright image. Its grid covers exactly that window.

    With `side`, it is embedded at the area of a square of that many pixels, and never in tiles.
    """

    left: float = 0.0
    top: float = 0.0
    right: float = 1.0
    bottom: float = 1.0
    side: int | None = None
    mirrored: bool = False


WHOLE_IMAGE = View()


class ViewPlan(Options):
    """Stored with a run, so that its detectors always meet grids like those that they were fitted on."""

    image_size: int = Field(ge=1, le=2048)  # a view has the area of a square with this side
    cell: int | None = Field(
        default=None, ge=1
    )  # sides are multiples of this many pixels; None squashes views to a square
    tiles: int = Field(default=1, ge=1, le=8)  # a side; each tile is a view of its own, and their grids are joined
    enlarging: Literal["bicubic", "bilinear"] = "bicubic"  # the filter for a picture that is smaller than its view

    def tiles_of(self, view: View) -> int:
        return 1 if view.side else self.tiles

    def size(self, width: int, height: int, view: View = WHOLE_IMAGE) -> tuple[int, int]:
        """The width and height at which a picture of this size is embedded, with all its tiles.

        The short side alone decides the shape, so a collection has few shapes, and batches fill.
        """
        side, tiles = view.side or self.image_size, self.tiles_of(view)
        if self.cell is None:
            return side * tiles, side * tiles
        cells = max(round(side / self.cell), 1)
        short = max(round(cells * (min(width, height) / max(width, height)) ** 0.5), 1)
        sides = self.cell * tiles * short, self.cell * tiles * round(cells**2 / short)
        return sides if height > width else sides[::-1]

    def render(self, data: bytes, view: View = WHOLE_IMAGE) -> tuple[np.ndarray, int, int]:
        """The view's uint8 pixels, [height, width, 3], and the width and height of the upright original."""
        share = max(min(view.right - view.left, view.bottom - view.top), 1 / _LARGEST_ZOOM)
        decoded = decode(data, at_least=round((view.side or self.image_size * self.tiles) / share))
        picture = decoded.image
        if view[:4] != WHOLE_IMAGE[:4]:
            extent = np.array(picture.size)
            start = np.minimum(np.round(extent * view[:2]), extent - 1)
            picture = picture.crop((*start, *np.maximum(np.round(extent * view[2:4]), start + 1)))
        size = self.size(*picture.size, view)
        resampling = Image.Resampling[self.enlarging.upper() if max(picture.size) < max(size) else "BILINEAR"]
        pixels = np.array(picture.resize(size, resampling, reducing_gap=3.0))
        return (pixels[:, ::-1].copy() if view.mirrored else pixels), decoded.width, decoded.height


def in_tiles(embed: Callable[[Any], tuple[Any, Any]], tiles: int, pixels: Any) -> tuple[Any, Any]:
    """The maps and pooled vectors that `embed` gives, with each image cut into tiles x tiles and its maps joined.

    `pixels` is an array or a tensor of [images, height, width, 3].
    """
    if tiles == 1:
        return embed(pixels)
    images, height, width, _ = pixels.shape
    cut = pixels.reshape(images, tiles, height // tiles, tiles, width // tiles, 3).swapaxes(2, 3)
    maps, pooled = embed(cut.reshape(-1, *cut.shape[3:]))
    _, rows, columns, channels = maps.shape
    joined = maps.reshape(images, tiles, tiles, rows, columns, channels).swapaxes(2, 3)
    return joined.reshape(images, tiles * rows, tiles * columns, channels), pooled.reshape(images, tiles**2, -1).mean(1)
