"""From a path or URI to a collection, by the first reader that recognises it."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

import pyarrow as pa
from upath import UPath

from mining.collection.collection import Collection, image_table
from mining.collection.files import Source, printable
from mining.collection.formats import cifar, coco, cub, folders, table, voc, yolo
from mining.collection.listing import Listing, SourceOptions
from mining.errors import InputError
from mining.io.storage import is_local

# A reader returns None for a source that is not in its format. Any folder of images passes for the last one.
_READERS: dict[str, Callable[[Source, SourceOptions], Listing | None]] = {
    "cub": cub.read,
    "cifar10": cifar.read,
    "coco": coco.read,
    "voc": voc.read,
    "yolo": yolo.read,
    "table": table.read,
    "folders": folders.read,
}
FORMATS = tuple(_READERS)

_UNSUPPORTED_SUFFIXES = (".arw", ".cr2", ".cr3", ".dng", ".nef", ".orf", ".raf", ".rw2", ".jxl", ".svg", ".psd", ".dcm")


def read_collection(
    source: str | os.PathLike,
    options: SourceOptions = SourceOptions(),  # noqa: B008
    *,
    need_labels: bool = True,
) -> Collection:
    """List a folder, an annotation file or a single image, without decoding any image."""
    try:
        return _read(_absolute(source), options)
    except (OSError, ImportError) as error:  # fsspec names the package that a URI needs in an ImportError.
        raise InputError(printable(f"Cannot read {source}: {error}")) from error


def _read(location: UPath, options: SourceOptions) -> Collection:
    name = printable(str(location))
    formats = _formats_to_try(options)
    if not location.exists():
        raise InputError(f"The source {name} does not exist. Check the path.")
    source = _source_at(location)
    for format_name in formats:
        if (listing := _READERS[format_name](source, options)) is None:
            continue
        images, own_split = image_table(name, listing.rows)
        if not len(images):
            raise InputError(f"The source {name} was read as {format_name}, and lists no images.")
        root = printable(str(source.root))
        notes = () if source.named else tuple(_notes(source, images))
        marks = listing.boxes, listing.keypoints
        description = f"Read {len(images):,} images as {format_name}."
        return Collection(name, root, format_name, images, listing.category_ids, notes, *marks, description, own_split)
    if formats != FORMATS:
        raise InputError(f"Found no collection in the format {formats[0]} at {name}. Check the path and the options.")
    raise InputError(
        f"Found no images in {name}. Give a folder of images (unpack an archive first), a table, "
        "a COCO JSON or YOLO YAML file with its images, or one image."
    )


def _notes(source: Source, images: pa.Table) -> Iterator[str]:
    listed = set(images["path"].to_pylist())
    if unlisted := [path for path in map(printable, source.images) if path not in listed]:
        yield f"Left out {len(unlisted):,} image file(s) that the annotations do not cover, such as {unlisted[0]}."
    if others := [path for path in map(printable, source.candidates(*_UNSUPPORTED_SUFFIXES)) if path not in listed]:
        yield f"Left out {len(others):,} picture(s) in unsupported formats, such as {others[0]}. Convert them first."


def _source_at(location: UPath) -> Source:
    if location.is_dir():
        return Source(location)
    folder = location.parent
    if location.suffix.lower() == ".json" and folder.name.lower() == "annotations":
        return Source(folder.parent, f"{folder.name}/{location.name}")  # COCO's images lie beside that folder.
    return Source(folder, location.name)


def _formats_to_try(options: SourceOptions) -> tuple[str, ...]:
    if options.format is None:
        return ("table",) if any(options.model_dump().values()) else FORMATS
    if options.format.lower() not in FORMATS:
        raise InputError(f"Unknown format {options.format!r}. Choose from: {', '.join(FORMATS)}.")
    return (options.format.lower(),)


def _absolute(source: str | os.PathLike) -> UPath:
    if not str(source):
        raise InputError("The source is an empty string. Give the path of a collection.")
    try:
        location = UPath(source)
    except ValueError as error:
        raise InputError(f"Cannot read {source}: {error}") from error
    if not is_local(location):
        return location
    path = Path(location.path).expanduser()
    # A linked file keeps its own folder, because the paths in it are relative to that.
    return UPath(path.resolve() if path.is_dir() else path.parent.resolve() / path.name)
