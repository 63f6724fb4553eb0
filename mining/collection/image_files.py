"""The bytes of one image, from nothing but the collection's root and the image's path."""

import os
from pathlib import Path
from typing import NamedTuple

from mining.collection import stored
from mining.collection.decoding import UnreadableImage
from mining.collection.files import from_printable, printable
from mining.collection.formats import cifar
from mining.io.outages import FileFault, MissingRoot, with_retries

_OBJECT_STORES = ("s3://", "gs://", "gcs://", "az://", "abfs://")


class ImageFile(NamedTuple):
    root: str
    path: str
    content_hash: str | None = None  # once known, cached features are found without reading the file


def read_image_bytes(root: str, path: str, limit: int | None = None) -> bytes:
    """The content of a file, a member of an archive or a cell of Parquet; or a PNG of an entry in a CIFAR-10 batch.

    Raises `UnreadableImage` for a fault of this one image, and `Outage` if the storage is at fault.
    """
    if "://" in path and not path.startswith(_OBJECT_STORES):
        raise UnreadableImage("web addresses are not fetched; download the image first")
    if "\0" in path:
        raise UnreadableImage("file not found")
    try:
        return cifar.entry_as_png(root, path) or stored.read_file(stored.join(root, path), limit)
    except FileFault as error:
        raise UnreadableImage(str(error)) from error
    except OSError as error:
        _check_storage(root, path)
        reason = "file not found" if isinstance(error, FileNotFoundError) else f"cannot be read: {error.strerror}"
        raise UnreadableImage(reason) from error


def _check_storage(root: str, path: str) -> None:
    """A drive that is unplugged reports every file as absent, and leaves no folder or an empty one."""
    location = stored.join(root, path)
    if stored.container_of(location):
        return
    if "://" in location:
        folder = root if location.startswith(root) else "/".join(location.split("/")[:3])
    else:
        folder, target = os.path.realpath(from_printable(root)), Path(os.path.realpath(from_printable(location)))
        if not target.is_relative_to(folder):  # An absolute path or a link may lead to another drive.
            folder = next(str(parent) for parent in target.parents if os.path.lexists(parent))
    if not _holds_anything(folder):
        raise MissingRoot(
            f"Cannot read {printable(location)}: {printable(folder)} is gone, empty or closed to you. "
            "If it is a drive, connect it and run the command again."
        )


def _holds_anything(folder: str) -> bool:
    def has_entry() -> bool:
        with os.scandir(folder) as entries:
            return any(entries)

    try:
        if "://" in folder:  # An object store has no empty folders.
            stored.forget_remote_versions()
            return stored.is_folder(folder)
        return stored.stored_file(folder) is not None or with_retries(has_entry, folder)
    except OSError:
        return False
