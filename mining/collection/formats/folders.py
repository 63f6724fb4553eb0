"""Class folders, with or without split folders; a flat folder; a single image."""

import posixpath
from collections.abc import Collection
from itertools import groupby

from mining.collection.decoding import PREFIX_BYTES, parser_for
from mining.collection.files import Source, is_image_name, printable
from mining.collection.listing import Listing, Row, SourceOptions, is_split_name

_NOT_CATEGORIES = {"images", "imgs", "img", "jpegimages"}


def read(source: Source, options: SourceOptions) -> Listing | None:
    paths = [path for path in ([source.named] if source.named else source.files) if _is_image(source, path)]
    if not paths:
        return None
    labels = _labels({posixpath.dirname(path) for path in paths})
    return Listing(Row(path, *labels[posixpath.dirname(path)]) for path in paths)


def _is_image(source: Source, path: str) -> bool:
    if is_image_name(path):
        return True
    # Downloads are often saved with no ending, or with the rest of their address after it.
    if not source.named and posixpath.splitext(path)[1][1:].isalnum():
        return False
    try:
        return (source.root / path).is_file() and parser_for(source.read_bytes(path, PREFIX_BYTES)) is not None
    except OSError:
        return False


def _labels(folders: set[str]) -> dict[str, tuple[str | None, str | None]]:
    """The category and the split of each folder that holds images."""
    ways = {folder: _telling_names(folder) for folder in folders}
    # An unpacked archive often wraps everything in one more folder.
    while _is_wrapped(ways.values()):
        ways = {folder: way[1:] for folder, way in ways.items()}
    split_first = _starts_with_split(ways.values())
    split_second = not split_first and all(len(way) > 1 and is_split_name(way[1]) for way in ways.values() if way)
    labels: dict[str, tuple[str | None, str | None]] = {}
    for folder, way in ways.items():
        first, second, *_ = (*way, None, None)
        labels[folder] = (second, first) if split_first else (first, second if split_second else None)
    return labels


def _telling_names(folder: str) -> list[str]:
    names = [name for name in printable(folder).split("/") if name and name.lower() not in _NOT_CATEGORIES]
    # train/train/1.jpg is the category "train"; in seg_train/seg_train/forest/1.jpg the name only repeats.
    return [name for name, _ in groupby(names[:-1])] + names[-1:]


def _is_wrapped(ways: Collection[list[str]]) -> bool:
    return len(ways) > 1 and all(len(way) > 1 for way in ways) and len({way[0] for way in ways}) == 1


def _starts_with_split(ways: Collection[list[str]]) -> bool:
    tops = {way[0] for way in ways if way}
    splits = set(filter(is_split_name, tops))
    has_classes = any(len(way) > 1 and way[0] in splits for way in ways)
    # A lone "train" beside "bus" and "car" is a category.
    return (has_classes or len(splits) > 1) if splits == tops else (has_classes and len(splits) > 1)
