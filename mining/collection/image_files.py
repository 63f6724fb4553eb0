"""The bytes of one image, from nothing but the collection's root and the image's path."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

from upath import UPath

from mining.collection.decoding import UnreadableImage
from mining.collection.files import from_printable
from mining.collection.formats import cifar
from mining.errors import InputError

MAX_FILE_BYTES = 2 * 1024**3
_OBJECT_STORES = ("s3://", "gs://", "gcs://", "az://", "abfs://")


class ImageFile(NamedTuple):
    root: str
    path: str
    content_hash: str | None = None  # once known, cached features are found without reading the file


def read_image_bytes(root: str, path: str) -> bytes:
    """The file's content, or a PNG of an entry in a CIFAR-10 batch."""
    with open_image(root, path) as stream:
        return stream.read()


@contextmanager
def open_image(root: str, path: str) -> Iterator[IO[bytes]]:
    try:
        with _open(root, path) as stream:
            yield stream
    except FileNotFoundError as error:
        raise UnreadableImage("file not found") from error
    except (OSError, ValueError) as error:
        raise UnreadableImage(f"cannot be read: {getattr(error, 'strerror', None) or error}") from error
    except ImportError as error:
        raise InputError(f"Cannot read {path}: {error}") from error


def _open(root: str, path: str) -> IO[bytes]:
    if entry := cifar.ENTRY.fullmatch(path):
        batch = UPath(root) / entry["batch"]
        if batch.is_file():
            return io.BytesIO(cifar.entry_as_png(batch, int(entry["index"])))
    if "://" in path:
        if not path.startswith(_OBJECT_STORES):
            raise UnreadableImage("web addresses are not fetched; download the image first")
        return UPath(path).open("rb")
    if "://" in root:
        return (UPath(root) / path).open("rb")
    file = Path(root, path)
    if not file.exists():
        file = Path(from_printable(str(file)))
    if file.stat().st_size > MAX_FILE_BYTES:
        raise UnreadableImage(f"too large: the limit is {MAX_FILE_BYTES // 1024**3} GiB a file")
    if not file.is_file():  # Opening a pipe or a device could wait for ever.
        raise UnreadableImage("not a file")
    return file.open("rb")
