"""From a path or URI to a collection, by the first reader that recognises it."""

import os
import posixpath
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from upath import UPath

from mining.collection import stored
from mining.collection.collection import Collection, image_table, row_table
from mining.collection.files import printable
from mining.collection.formats import cifar, coco, cub, cvat, folders, table, voc, yolo
from mining.collection.left_out import left_out
from mining.collection.listing import NONE, Box, Listing, SourceOptions, UnclearLabels
from mining.collection.masks import mask_boxes
from mining.collection.source import Source
from mining.collection.spellings import commoner_spellings, respelled
from mining.errors import InputError
from mining.io.names import some
from mining.io.storage import is_local

# A reader returns None for a source that is not in its format. Any folder of images passes for the last one.
_READERS: dict[str, Callable[[Source, SourceOptions], Listing | None]] = {
    "cub": cub.read,
    "cifar10": cifar.read,
    "coco": coco.read,
    "voc": voc.read,
    "cvat": cvat.read,
    "yolo": yolo.read,
    "table": table.read,
    "folders": folders.read,
}
FORMATS = tuple(_READERS)


def read_collection(
    source: str | os.PathLike,
    options: SourceOptions = SourceOptions(),  # noqa: B008
    *,
    need_labels: bool = True,
) -> Collection:
    """List a folder, an archive, an annotation file or a single image.

    Where the labels can be read in several ways, this raises an `InputError` that names the option to give. Without
    `need_labels`, the images are then listed without categories.
    """
    location = _absolute(source)
    stored.forget_remote_versions()
    try:
        found = _source_at(location)
        try:
            return _read(printable(location), found, options)
        except UnclearLabels:
            if need_labels:
                raise
            columns = SourceOptions(path_column=options.path_column, category_column=NONE, split_column=NONE)
            has_loose_images = not found.named and found.images
            return _read(
                printable(location), found, SourceOptions(category_level=NONE) if has_loose_images else columns
            )
    except OSError as error:
        raise InputError(printable(f"Cannot read {source}: {error}")) from error
    except RecursionError as error:
        raise InputError(printable(f"Cannot read {source}: its labels are nested too deeply.")) from error


def _read(name: str, source: Source, options: SourceOptions) -> Collection:
    formats = _formats_to_try(options)
    if "yolo" in formats:
        source = yolo.with_its_data(source)
    for format_name in formats:
        if (listing := _READERS[format_name](source, options)) is not None:
            rows, listing = row_table(listing.rows), replace(listing, rows=())  # which frees them
            return _collection(name, source, listing.format or format_name, listing, rows)
    if formats != FORMATS and options.format:
        raise InputError(f"Found no collection in the format {formats[0]} at {name}. Check the path and the options.")
    if formats == ("table",):
        raise InputError(
            f"Found no table that names the images at {name}. Check the path, or leave out the column options."
        )
    notes = list(left_out(source, set(), frozenset()))
    advice = "Give a folder or an archive of images, a table or an annotation file with its images, or one image."
    raise InputError(" ".join([f"Found no images in {name}.", *notes, advice]))


def _collection(name: str, source: Source, format_name: str, listing: Listing, rows: pa.Table) -> Collection:
    spellings = commoner_spellings(rows["category"], listing.category_ids)
    images, own_split, untrained = image_table(name, respelled(rows, spellings))
    if not len(images):
        raise InputError(f"The source {name} was read as {format_name}, and lists no images.")
    notes = list(listing.notes)
    if spellings:
        changes = ", ".join(f"{old!r} as {new!r}" for old, new in spellings.items())
        notes.append(f"Read {changes}, the commoner spelling.")
    if untrained:
        notes.append(
            f"The source's training split has no {some(untrained, 5)}, so about 60% of those images are used to fit."
        )
    if not source.named:
        notes += left_out(source, set(images["path"].to_pylist()), listing.used)
    boxes = listing.boxes or partial(_boxes_of_masks, source, images)
    return Collection(
        source=name,
        root=printable(source.root),
        format=format_name,
        images=images,
        category_ids=listing.category_ids,
        notes=tuple(notes),
        read_boxes=partial(_respelled_boxes, boxes, spellings),
        read_keypoints=listing.keypoints,
        description=_description(format_name, listing, images, own_split),
        own_split=own_split,
    )


def _description(format_name: str, listing: Listing, images: pa.Table, own_split: bool) -> str:
    names = sorted(pc.list_flatten(images["categories"]).unique().to_pylist())
    count = "1 category" if len(names) == 1 else f"{len(names):,} categories"
    categories = f"{count} ({some(names, 4)}) from {printable(listing.origin)}" if names else "no categories"
    held_out = pc.sum(pc.equal(images["split"], "held_out")).as_py()
    return (
        f"Read {len(images):,} images as {format_name}, with {categories}.\n"
        f"{held_out:,} are held out, {'as the source splits them' if own_split else 'chosen at random'}."
    )


def _respelled_boxes(boxes: Callable[[], Iterable[Box]], spellings: dict[str, str]) -> Iterator[Box]:
    return (box._replace(category=spellings[box.category]) if box.category in spellings else box for box in boxes())


def _boxes_of_masks(source: Source, images: pa.Table) -> Iterator[Box]:
    if not source.masks:
        return
    categories = dict(zip(images["path"].to_pylist(), images["categories"].to_pylist(), strict=True))
    for mask, photo in source.masks.items():
        if photo and (names := categories.get(printable(photo))) is not None:
            for box in mask_boxes(mask, source.read_bytes):
                yield Box(photo, names[0] if len(names) == 1 else "object", *box, frame=(1, 1))


def _source_at(location: str) -> Source:
    try:
        if stored.is_folder(location):
            return Source(location)
    except (FileNotFoundError, NotADirectoryError):
        advice = (
            "Patterns are not expanded: give the folder." if "*" in location or "{" in location else "Check the path."
        )
        raise InputError(f"The source {printable(location)} does not exist. {advice}") from None
    folder, name = posixpath.split(location) if "://" in location else os.path.split(location)
    if name.lower().endswith(".json") and Path(folder).name.lower() == "annotations":
        return Source(str(UPath(folder).parent), f"{Path(folder).name}/{name}")  # COCO's images lie beside that folder.
    return Source(folder, name)


def _formats_to_try(options: SourceOptions) -> tuple[str, ...]:
    if options.are_about_paths and (options.are_about_tables or (options.format or "folders").lower() != "folders"):
        raise InputError(
            "--category-level and --category-pattern read paths, and do not go with a table or other format."
        )
    if options.category_level and options.category_pattern:
        raise InputError("Give --category-level or --category-pattern, but not both.")
    if options.format is None:
        return ("folders",) if options.are_about_paths else ("table",) if options.are_about_tables else FORMATS
    if options.format.lower() not in FORMATS:
        raise InputError(f"Unknown format {options.format!r}. Choose from: {', '.join(FORMATS)}.")
    return (options.format.lower(),)


def _absolute(source: str | os.PathLike) -> str:
    if not str(source):
        raise InputError("The source is an empty string. Give the path of a collection.")
    try:
        location = UPath(source)
    except (ImportError, ValueError) as error:
        raise InputError(f"Cannot read {source}: {error}") from error
    if not is_local(location):
        return str(location)
    path = Path(location.path).expanduser()
    # A linked file keeps its own folder, because the paths in it are relative to that.
    return os.path.realpath(path) if os.path.isdir(path) else str(Path(os.path.realpath(path.parent), path.name))  # noqa: PTH112
