"""The report's pictures: one JPEG an image, which all of its tiles share."""

import base64
import io
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from mining.catalog.pictures import Pictures, Row, save_picture
from mining.collection import UnreadableImage
from mining.execution.batching import in_threads
from mining.execution.progress import Progress
from mining.io.digests import digest
from mining.report.graphics import crop_window, whole_window
from mining.report.packs import Packs

MOST_FILES = 4000  # with more pictures than this, they are packed
_SIDES = 480, 1280  # the least and the most; an image with a small box needs more
_CROP_PIXELS = 128


class Gallery:
    """`images` are rows of the images table, with their `number` and the longer side of their `smallest_box`."""

    def __init__(self, images: list[Row]) -> None:
        self._images, self.packs = images, Packs.of("pictures", len(images), MOST_FILES)
        self.missing: dict[int, str] = {}  # by number, why a picture could not be read

    def write(self, pictures: Pictures, report: Path, progress: Progress) -> None:
        with progress.stage("pictures", len(self._images), "images") as advance:
            encoded = self._encoded(pictures, advance)
            if self.packs.size > 1:
                self.packs.write((base64.b64encode(data).decode() for data in encoded), report)
                return
            (report / "images").mkdir()
            for image, data in zip(self._images, encoded, strict=True):
                if data:
                    (report / _file(image)).write_bytes(data)

    def describe(self, number: int) -> dict[str, Any]:
        """All that a page needs to show the image. With neither `file` nor `missing`, its picture is in a pack."""
        image = self._images[number]
        facts = {name: image[name] for name in ("number", "path", "categories", "width", "height")}
        if number in self.missing:
            return facts | {"missing": self.missing[number]}
        return facts if self.packs.size > 1 else facts | {"file": _file(image)}

    def _encoded(self, pictures: Pictures, advance: Callable[[int], None]) -> Iterator[bytes]:
        """Empty for a picture that is missing."""
        for number, outcome in enumerate(in_threads(partial(_encode, pictures), self._images)):
            if isinstance(outcome, str):
                self.missing[number] = outcome
            advance(1)
            yield b"" if isinstance(outcome, str) else outcome


def _file(image: Row) -> str:
    """Ids come from whoever made the catalog, so none becomes part of a path."""
    return f"images/{digest(image['image_id'])}.jpg"


def _encode(pictures: Pictures, image: Row) -> bytes | str:
    """The JPEG, or why there is none."""
    size, box = (image["width"], image["height"]), dict.fromkeys(("x", "y", "width", "height"), image["smallest_box"])
    zoom = whole_window(image).side / crop_window(box, image).side
    side = min(max(round(zoom * _CROP_PIXELS), _SIDES[0]), _SIDES[1])
    try:
        picture = pictures.open(image, max(side * min(size) // max(size), 1))
    except UnreadableImage as reason:
        return str(reason)
    if max(picture.size) > 1.5 * side:  # resizing costs more than the few bytes that it would otherwise save
        picture.thumbnail((side, side))
    save_picture(picture, encoded := io.BytesIO(), quality=80)
    return encoded.getvalue()
