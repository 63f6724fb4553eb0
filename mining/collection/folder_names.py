"""What the folders on the way to an image say: which one is its split, and which may name its category."""

import re
from collections.abc import Collection
from itertools import groupby
from typing import NamedTuple

from mining.collection.files import ARCHIVE_SUFFIXES, is_archive_name, printable, words
from mining.collection.listing import is_split_name, is_training, split_in, split_of_file

_NOT_CATEGORIES = re.compile(r"images|imgs|img|jpegimages|(?:.*[_ -])?(?:images|imgs)[_ -]?(?:part[_ -]?)?\d+", re.I)
_SERIAL = re.compile(r"(?P<kind>\D*?)[_ -]?\d[\d_.-]*|(?P<lettered>.+)[_ -][a-z]", re.IGNORECASE)
_DATE = re.compile(r"(?:19|20)\d\d(?:[-_.]?\d\d){0,2}")
_CLASS_WORD = re.compile(r"|c|n|class|category|label|type|grade|level|stage|digit", re.IGNORECASE)
_SHARD = re.compile(r"(?:.*[_.-])?\d+|(?:shard|part|data|chunk)\d+", re.IGNORECASE)


class Levels(NamedTuple):
    names: list[str]  # of the folders that may name a category, from the top
    split: str | None


def levels_of(folders: set[str]) -> dict[str, Levels]:
    """For each folder of images. A name's meaning depends on the names beside it, so all are given together."""
    ways = {folder: _telling_names(folder) for folder in folders}
    # An unpacked archive often wraps everything in one more folder.
    while _is_wrapped(ways.values()):
        ways = {folder: way[1:] for folder, way in ways.items()}
    splits = _splits_in_longer_names(ways.values())
    ways = {folder: [splits.get(name, name) for name in way] for folder, way in ways.items()}
    if _starts_with_split(ways.values()):
        # test/test/1.jpg has no category, unless other folders lie beside the inner one.
        with_classes = {way[0] for way in ways.values() if len(set(way)) > 1}
        ways = {folder: way if way and way[0] in with_classes else way[:1] for folder, way in ways.items()}
        return {folder: _with_split_at(0, way) for folder, way in ways.items()}
    if all(len(way) > 1 and is_split_name(way[1]) for way in ways.values() if way):
        return {folder: _with_split_at(1, way) for folder, way in ways.items()}
    return {folder: Levels(way, None) for folder, way in ways.items()}


def look_like_categories(names: Collection[str]) -> bool:
    """As cat and dog do, or class_0 and class_1, but not patient_1 and patient_2, or years and dates."""
    if all(map(_DATE.fullmatch, names)):
        return False
    kinds = {
        (match["kind"] or match["lettered"] or "").lower() if (match := _SERIAL.fullmatch(name)) else None
        for name in names
    }
    is_serial = len(kinds) == 1 and None not in kinds and not _CLASS_WORD.fullmatch(str(*kinds))
    return len(names) > 1 and not is_serial


def _with_split_at(place: int, way: list[str]) -> Levels:
    return Levels(way[:place] + way[place + 1 :], way[place] if way else None)


def _telling_names(folder: str) -> list[str]:
    parts = printable(folder).split("/")
    names = [_archive_as_folder(name, number == len(parts)) for number, name in enumerate(parts, 1)]
    names = [name for name in names if name and not _NOT_CATEGORIES.fullmatch(name)]
    # train/train/1.jpg may be the category "train"; in seg_train/seg_train/forest/1.jpg the name only repeats.
    return [name for name, _ in groupby(names[:-1])] + names[-1:]


def _archive_as_folder(name: str, holds_images: bool) -> str:
    """cat.zip is the folder cat. A numbered shard, or an archive with folders of its own, says at most the split."""
    if not is_archive_name(name):
        return name
    name = next(name[: -len(ending)] for ending in ARCHIVE_SUFFIXES if name.lower().endswith(ending))
    return name if holds_images and not _SHARD.fullmatch(name) else split_of_file(name) or ""


def _is_wrapped(ways: Collection[list[str]]) -> bool:
    return len(ways) > 1 and all(len(way) > 1 for way in ways) and len({way[0] for way in ways}) == 1


def _splits_in_longer_names(ways: Collection[list[str]]) -> dict[str, str]:
    """The splits of cars_train and PublicTest. Beside a name without one, such as bus, freight_train is a category."""
    tops = {way[0] for way in ways if way}
    splits = {top: top if is_split_name(top) else split_in(words(top)) or "" for top in tops}
    has_both_sides = all(splits.values()) and len(set(map(is_training, splits.values()))) == 2
    # Without folders below them, train_cat, train_dog and test_cat say more than the split.
    say_no_more = len(set(splits.values())) == len(splits) or all(len(way) > 1 for way in ways if way)
    return splits if has_both_sides and say_no_more else {}


def _starts_with_split(ways: Collection[list[str]]) -> bool:
    tops = {way[0] for way in ways if way}
    splits = set(filter(is_split_name, tops))
    has_classes = any(len(way) > 1 and way[0] in splits for way in ways)
    # A lone "train" beside "bus" and "car" is a category.
    return splits == tops or (has_classes and len(splits) > 1)
