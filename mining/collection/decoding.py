"""The one image decoder: bytes of any supported format to an upright 8-bit sRGB picture."""

import io
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import IO, Any, NamedTuple

from PIL import ExifTags, Image, ImageFile
from pillow_heif.as_plugin import HeifImageFile

from mining.collection.colour import to_8_bits, to_srgb

MAX_PIXELS = 250_000_000
MAX_SIDE = 500_000
_LIMITS = f"the limits are {MAX_PIXELS // 10**6} megapixels and {MAX_SIDE:,} pixels a side"
PREFIX_BYTES = 32
_TABLE_SUM_AT_50 = 3688  # of the JPEG standard's example table for brightness, which libjpeg scales
# Larger images take turns, so that memory does not grow with the number of threads.
_HEAVY_PIXELS = 50_000_000
_heavy_turn = threading.Lock()

# Only these parsers ever see a file. Others that Pillow knows, such as EPS, run outside programs.
_PILLOW_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "TIFF", "BMP", "AVIF", "PPM", "JPEG2000")
Image.init()
# Pillow's parsers apply its process-wide limit, which by default stops short of a phone's 200 megapixels.
Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)

_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class UnreadableImage(Exception):
    """One image cannot be used. The text is the short reason."""


@dataclass(frozen=True)
class Decoded:
    """An upright RGB picture, perhaps reduced, and the size of the upright original."""

    image: Image.Image
    width: int
    height: int
    quality: int | None = None  # if it is a JPEG: from 1 to 100, on libjpeg's scale


class Header(NamedTuple):
    """The upright size, and the EXIF orientation (1 to 8) of the stored pixels."""

    width: int
    height: int
    orientation: int


def decode(data: bytes, at_least: int | None = None) -> Decoded:
    """Decode the first frame. With `at_least`, shrink it where that is cheap, but no side to below that length."""
    stream = _WholeStream(data)
    with _reasons():
        image: Image.Image = _open(stream)
        width, height = image.size
        with _heavy_turn if width * height > _HEAVY_PIXELS else nullcontext():
            if at_least and image.format in ("JPEG", "MPO"):
                image.draft(None, (at_least, at_least))
            stream.must_have_more = image.format not in ("JPEG2000", "PPM")  # Those two read on to the end.
            image.load()
            stream.must_have_more = False
            orientation = _orientation(image)
            profile, quality = image.info.get("icc_profile"), _quality(image)
            image = to_8_bits(image)
            if at_least and (factor := min(image.size) // (2 * at_least)) > 1:
                image = image.reduce(factor)
            image = to_srgb(image, profile)
            if orientation in _UPRIGHT:
                image = image.transpose(_UPRIGHT[orientation])
    for applied in "exif", "xmp", "icc_profile":  # Whoever saves the picture would apply them again.
        image.info.pop(applied, None)
    return Decoded(image, height, width, quality) if orientation >= 5 else Decoded(image, width, height, quality)


def read_header(stream: IO[bytes]) -> Header:
    """The size that `decode` reports, without decoding where the format allows."""
    with _reasons():
        image = _open(stream)
        orientation = _orientation(image)
        # Pillow gives the size of a TIFF upright already.
        width, height = image.size[::-1] if orientation >= 5 and image.format != "TIFF" else image.size
    return Header(width, height, orientation)


def parser_for(prefix: bytes) -> Callable[[IO[bytes], str], Any] | None:
    """The image parser for a file that starts with these `PREFIX_BYTES` bytes, if there is one."""
    if prefix[4:8] == b"ftyp" and b"avif" not in prefix and b"avis" not in prefix:
        return HeifImageFile
    for name in _PILLOW_FORMATS:
        parser, accepts = Image.OPEN[name]
        if accepts and accepts(prefix) is True:
            return parser
    return None


def _open(stream: IO[bytes]) -> ImageFile.ImageFile:
    prefix = stream.read(PREFIX_BYTES)
    parser = parser_for(prefix)
    if parser is None:
        raise UnreadableImage("not an image in a supported format" if prefix else "empty file")
    stream.seek(0)
    image = parser(stream, "")
    if image.width * image.height > MAX_PIXELS or max(image.size) > MAX_SIDE:
        raise UnreadableImage(f"too large: {image.width} x {image.height} pixels ({_LIMITS})")
    return image


def _orientation(image: Image.Image) -> int:
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation)
    except Exception:  # Damaged metadata does not spoil the picture.
        return 1
    return int(orientation) if orientation in _UPRIGHT else 1


def _quality(image: Image.Image) -> int | None:
    """The setting at which libjpeg would quantise brightness as coarsely."""
    if not (table := getattr(image, "quantization", {}).get(0)):
        return None
    percent = 100 * sum(table) / _TABLE_SUM_AT_50
    return max(round(100 - percent / 2 if percent <= 100 else 5000 / percent), 1)


class _WholeStream(io.BytesIO):
    """Fails when pixels run out, even if another library has told Pillow to accept truncated images."""

    must_have_more = False

    def read(self, size: int | None = -1, /) -> bytes:
        data = super().read(size)
        if self.must_have_more and not data and self.tell() >= len(self.getvalue()):
            raise UnreadableImage("file is cut short")
        return data


@contextmanager
def _reasons() -> Iterator[None]:
    try:
        yield
    except UnreadableImage:
        raise
    except Image.DecompressionBombError as error:
        raise UnreadableImage(f"too large ({_LIMITS})") from error
    except Exception as error:  # Parsers raise nearly every type on damaged input.
        raise UnreadableImage(f"damaged image: {' '.join(str(error).split())[:100]}") from error
