"""What a file says about how its picture was taken. Never where, by whom, or with which serial number."""

import io
import math
import re
from typing import Any

from PIL import ExifTags, Image

from mining.collection.decoding import PREFIX_BYTES, UnreadableImage, parser_for
from mining.collection.image_files import ImageFile, read_image_bytes
from mining.collection.listing import tidy_name

_Tag = ExifTags.Base
_TEXTS = {"lens": _Tag.LensModel, "software": _Tag.Software}
_NUMBERS = {
    "iso": _Tag.ISOSpeedRatings,
    "exposure_time": _Tag.ExposureTime,
    "f_number": _Tag.FNumber,
    "focal_length": _Tag.FocalLength,
}
EXIF_FIELDS = ("camera", *_TEXTS, "taken", *_NUMBERS, "flash")

_FIRST_BYTES = 2**17  # a JPEG's EXIF is at most half as long
_TIME = re.compile(r"([12]\d{3})\D(\d\d)\D(\d\d)\D(\d\d:\d\d:\d\d)")


def read_exif(file: ImageFile) -> dict[str, Any]:
    """Those of the `EXIF_FIELDS` that the file has. None if it, or its metadata, is damaged."""
    try:
        data = read_image_bytes(file.root, file.path, _FIRST_BYTES)
        if (tags := _tags(data)) is None and len(data) == _FIRST_BYTES:
            tags = _tags(read_image_bytes(file.root, file.path))
    except UnreadableImage:
        return {}
    return {name: value for name, value in _fields(tags or {}).items() if value not in (None, "")}


def _tags(data: bytes) -> dict[int, Any] | None:
    """None if the header cannot be read from these bytes."""
    if (parser := parser_for(data[:PREFIX_BYTES])) is None:
        return {}
    try:
        exif = Image.Image.getexif(parser(io.BytesIO(data), ""))  # a PNG's own method would decode the pixels
        return {**exif, **exif.get_ifd(ExifTags.IFD.Exif)}
    except Exception:  # Parsers raise nearly every type on damaged input.
        return None


def _fields(tags: dict[int, Any]) -> dict[str, Any]:
    make, model = _text(tags.get(_Tag.Make)), _text(tags.get(_Tag.Model))
    names_its_maker = model.casefold().startswith(make.partition(" ")[0].casefold())
    time, flash = _TIME.match(_text(tags.get(_Tag.DateTimeOriginal))), _number(tags.get(_Tag.Flash))
    return {
        "camera": model if names_its_maker else f"{make} {model}".strip(),
        **{name: _text(tags.get(tag)) for name, tag in _TEXTS.items()},
        "taken": time and "{}-{}-{} {}".format(*time.groups()),
        **{name: _number(tags.get(tag)) for name, tag in _NUMBERS.items()},
        "flash": None if flash is None else bool(int(flash) & 1),
    }


def _text(value: Any) -> str:
    return tidy_name(value) if isinstance(value, str) else ""


def _number(value: Any) -> float | None:
    try:
        number = float(value[0] if isinstance(value, tuple) else value)
    except (TypeError, ValueError, IndexError, ZeroDivisionError):
        return None
    return None if not math.isfinite(number) else int(number) if number.is_integer() else number
