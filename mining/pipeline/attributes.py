"""The pass over a collection's files that adds their EXIF fields to its attributes."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

from mining.collection import Collection, ImageFile
from mining.collection.attributes import with_attributes
from mining.collection.exif import read_exif
from mining.execution.background import helper_threads
from mining.execution.batching import chunks
from mining.execution.engine import Runner

_FILES_A_TASK = 512


def with_exif(collection: Collection, runner: Runner) -> Collection:
    """Reads the start of each file, unless that has been done."""
    if collection.has_exif or collection.format == "cifar10":  # whose images are bare pixels
        return collection
    files = [ImageFile(collection.root, path) for path in collection.images["path"].to_pylist()]
    fields = runner.map("read EXIF", _read, chunks(files, _FILES_A_TASK), "tasks", "batches")
    return replace(collection, images=with_attributes(collection.images, chain(*fields)), has_exif=True)


def _read(files: Sequence[ImageFile]) -> list[dict[str, Any]]:
    """Threads wait for an object store."""
    return list((helper_threads().map if "://" in files[0].root else map)(read_exif, files))
