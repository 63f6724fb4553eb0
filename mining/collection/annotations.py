"""Boxes and keypoints, moved from the frame they were drawn in to the upright image."""

import io
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from typing import TypeVar

import pyarrow as pa

from mining.collection.decoding import Header, UnreadableImage, read_header
from mining.collection.files import printable, suffix
from mining.collection.image_files import read_image_bytes
from mining.collection.listing import Box, Keypoint

_POINT = [("x", pa.float64()), ("y", pa.float64())]
_SIZE = [("width", pa.float64()), ("height", pa.float64())]
_BOXES = pa.schema([("image_id", pa.string()), ("category", pa.string()), *_POINT, *_SIZE, ("ignore", pa.bool_())])
_KEYPOINTS = pa.schema([("image_id", pa.string()), ("name", pa.string()), *_POINT])

_HEADER_BYTES = 2**16  # Most JPEG files state their size within these. Other formats may do so at their end.

_Mark = TypeVar("_Mark", Box, Keypoint)


def box_table(root: str, images: pa.Table, boxes: Iterable[Box]) -> pa.Table:
    rows = []
    for image_id, header, box in _on_readable_images(root, images, boxes):
        x0, y0 = upright_point(box.x, box.y, box.frame, header)
        x1, y1 = upright_point(box.x + box.width, box.y + box.height, box.frame, header)
        category = unicodedata.normalize("NFC", box.category)
        rows.append((image_id, category, min(x0, x1), min(y0, y1), abs(x1 - x0), abs(y1 - y0), box.ignore))
    return _table(rows, _BOXES)


def keypoint_table(root: str, images: pa.Table, keypoints: Iterable[Keypoint]) -> pa.Table:
    rows = [
        (image_id, point.name, *upright_point(point.x, point.y, point.frame, header))
        for image_id, header, point in _on_readable_images(root, images, keypoints)
    ]
    return _table(rows, _KEYPOINTS)


def upright_point(x: float, y: float, frame: tuple[float, float] | None, header: Header) -> tuple[float, float]:
    """A point of the stated frame in the upright image, kept inside it."""
    width, height, orientation = header
    if frame and min(frame) > 0:
        # A landscape frame on a portrait photo, or the reverse: the labelling tool ignored the EXIF rotation.
        sideways = (frame[0] - frame[1]) * (width - height) < 0
        if sideways and orientation >= 5:
            x, y = (frame[1] - y if orientation in (6, 7) else y), (frame[0] - x if orientation in (7, 8) else x)
            frame = frame[::-1]
        elif sideways:  # No rotation explains it, so the source has swapped width and height.
            frame = frame[::-1]
        x, y = x * (width / frame[0]), y * (height / frame[1])
    return min(max(x, 0), width), min(max(y, 0), height)


def _on_readable_images(root: str, images: pa.Table, marks: Iterable[_Mark]) -> Iterator[tuple[str, Header, _Mark]]:
    @cache
    def header_of(path: str) -> Header | None:
        for limit in _HEADER_BYTES, None:
            with suppress(UnreadableImage):
                return read_header(io.BytesIO(read_image_bytes(root, path, limit if suffix(path) == ".jpg" else None)))
        return None

    image_ids = dict(zip(images["path"].to_pylist(), images["image_id"].to_pylist(), strict=True))
    for mark in marks:
        path = printable(mark.path)
        if path in image_ids and (header := header_of(path)):
            yield image_ids[path], header, mark


def _table(rows: list, schema: pa.Schema) -> pa.Table:
    return pa.table(list(zip(*rows, strict=True)), schema=schema) if rows else schema.empty_table()
