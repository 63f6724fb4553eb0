"""Categories in the paths: class folders, with or without split folders, or file names. Also a single image."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import groupby

from mining.collection.decoding import PREFIX_BYTES, parser_for
from mining.collection.files import ARCHIVE_SUFFIXES, is_archive_name, is_image_name, printable, stem
from mining.collection.listing import NONE, Listing, Row, SourceOptions, UnclearLabels, is_split_name, split_of_file
from mining.collection.source import Source
from mining.errors import InputError
from mining.io.names import some

_NOT_CATEGORIES = re.compile(r"images|imgs|img|jpegimages|(?:.*[_ -])?(?:images|imgs)[_ -]?(?:part[_ -]?)?\d+", re.I)
_ALL_THE_IMAGES = re.compile(r"photos|pictures|pics|frames|files|data|jpe?g|png|raw|all|image|input", re.IGNORECASE)
_PORTION = re.compile(r"(?:batch|shard|chunk|fold|split|upload|export|part)[_ -]?\d+", re.IGNORECASE)
_SERIAL = re.compile(r"(?P<kind>\D*?)[_ -]?\d[\d_.-]*|(?P<lettered>.+)[_ -][a-z]", re.IGNORECASE)
_DATE = re.compile(r"(?:19|20)\d\d(?:[-_.]?\d\d){0,2}")
_CLASS_WORD = re.compile(r"|c|n|class|category|label|type|grade|level|stage|digit", re.IGNORECASE)
_SHARD = re.compile(r"(?:.*[_.-])?\d+|(?:shard|part|data|chunk)\d+", re.IGNORECASE)
_NAME_PATTERN = r"^(.*?)[-_. ]*\d"
_NOT_NAMES = re.compile(
    r"|.|img\w?|image|dsc\w?|pxl|dji|gopr|mvimg|pano|vid|photo|pic|frame|scan|screenshot|whatsapp.*", re.I
)
_LEVELS = re.compile(r"(?P<first>[1-9]\d*)(?:(?P<dash>-)(?P<last>[1-9]\d*)?)?")

Way = tuple[list[str], str | None]  # the folders that may name a category, from the top, and the split


def read(source: Source, options: SourceOptions) -> Listing | None:
    files = [source.named] if source.named else [path for path in source.files if path not in source.masks]
    if not (paths := [path for path in files if _is_image(source, path)]):
        return None
    rows = labelled(paths, options)
    if options.category_pattern:
        return Listing(rows, f"the file names, by the pattern {options.category_pattern}", used=frozenset())
    level = f"the folders at level {options.category_level}" if options.category_level else "the folders"
    notes = (
        () if options.format or options.category_level else (*_check_depth(source, rows), *_check_names(source, rows))
    )
    return Listing(rows, level, used=frozenset(), notes=notes)


def labelled(paths: Sequence[str], options: SourceOptions) -> list[Row]:
    """Each path with the category and the split that it spells."""
    ways = _ways({posixpath.dirname(path) for path in paths})
    if options.category_pattern:
        names = _categories_in_names(paths, options.category_pattern)
        return [Row(path, name, ways[posixpath.dirname(path)][1]) for path, name in zip(paths, names, strict=True)]
    levels = _levels(options.category_level or "1")
    labels = {folder: ("/".join(names[levels]) or None, split) for folder, (names, split) in ways.items()}
    if options.category_level not in (None, NONE) and not any(category for category, _ in labels.values()):
        raise InputError(f"No image has a folder at --category-level {options.category_level}, as {paths[0]} shows.")
    only, *others = {category for category, _ in labels.values() if category} or {""}
    if not (others or options.format or options.category_level) and _ALL_THE_IMAGES.fullmatch(only):
        labels = {folder: (None, split) for folder, (_, split) in labels.items()}
    return [Row(path, *labels[posixpath.dirname(path)]) for path in paths]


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


def _is_image(source: Source, path: str) -> bool:
    if is_image_name(path):
        return True
    # Downloads are often saved with no ending, or with the rest of their address after it.
    if not source.named and posixpath.splitext(path)[1][1:].isalnum():
        return False
    try:
        return parser_for(source.read_bytes(path, PREFIX_BYTES)) is not None
    except OSError:
        return False


def _levels(option: str) -> slice:
    if option.lower() in ("last", NONE):
        return slice(-1, None) if option.lower() == "last" else slice(0)
    if not (match := _LEVELS.fullmatch(option.strip())):
        raise InputError(
            f"--category-level takes a level such as 2, levels such as 2-3 or 2-, last or {NONE}; not {option!r}."
        )
    last = match["last"] if match["dash"] else match["first"]
    return slice(int(match["first"]) - 1, int(last) if last else None)


def _categories_in_names(paths: Sequence[str], pattern: str) -> list[str | None]:
    try:
        search = re.compile(pattern).search
    except re.error as error:
        raise InputError(f"--category-pattern {pattern} is not a regular expression ({error}).") from error
    matches = (search(posixpath.basename(path)) for path in paths)
    names = [(match and match[1 if match.re.groups else 0]) or None for match in matches]
    if not any(names):
        raise InputError(f"--category-pattern {pattern} matches no file name, such as {posixpath.basename(paths[0])}.")
    return names


def _ways(folders: set[str]) -> dict[str, Way]:
    names = {folder: _telling_names(folder) for folder in folders}
    # An unpacked archive often wraps everything in one more folder.
    while _is_wrapped(names.values()):
        names = {folder: way[1:] for folder, way in names.items()}
    split_first = _starts_with_split(names.values())
    split_second = not split_first and all(len(way) > 1 and is_split_name(way[1]) for way in names.values() if way)
    at = 0 if split_first else 1 if split_second else None
    return {
        folder: (way, None) if at is None or not way else (way[:at] + way[at + 1 :], way[at])
        for folder, way in names.items()
    }


def _telling_names(folder: str) -> list[str]:
    parts = printable(folder).split("/")
    names = [_archive_as_folder(name, number == len(parts)) for number, name in enumerate(parts, 1)]
    names = [name for name in names if name and not _NOT_CATEGORIES.fullmatch(name)]
    # train/train/1.jpg is the category "train"; in seg_train/seg_train/forest/1.jpg the name only repeats.
    return [name for name, _ in groupby(names[:-1])] + names[-1:]


def _archive_as_folder(name: str, holds_images: bool) -> str:
    """cat.zip is the folder cat. A numbered shard, or an archive with folders of its own, says at most the split."""
    if not is_archive_name(name):
        return name
    name = next(name[: -len(ending)] for ending in ARCHIVE_SUFFIXES if name.lower().endswith(ending))
    return name if holds_images and not _SHARD.fullmatch(name) else split_of_file(name) or ""


def _is_wrapped(ways: Collection[list[str]]) -> bool:
    return len(ways) > 1 and all(len(way) > 1 for way in ways) and len({way[0] for way in ways}) == 1


def _starts_with_split(ways: Collection[list[str]]) -> bool:
    tops = {way[0] for way in ways if way}
    splits = set(filter(is_split_name, tops))
    has_classes = any(len(way) > 1 and way[0] in splits for way in ways)
    # A lone "train" beside "bus" and "car" is a category.
    return (has_classes or len(splits) > 1) if splits == tops else (has_classes and len(splits) > 1)


def _check_depth(source: Source, rows: list[Row]) -> Iterator[str]:
    """Stop if the categories seem to lie below the first folder. If they only may, give a note."""
    tops = {row.category for row in rows if row.category}
    below: dict[str, set[str]] = defaultdict(set)
    for way, _ in _ways({posixpath.dirname(row.path) for row in rows}).values():
        if len(way) > 1 and not is_split_name(way[1]):
            below[way[0]].add(way[1])
    seconds = Counter(name for names in below.values() for name in names)
    if len(tops) < 2 or len(below) < len(tops) or not look_like_categories(set(seconds)):
        return
    found = f"The first folders in {printable(source.root)} are {some(sorted(tops), 4)}"
    if len(seconds) > len(tops) and all(name[0].lower() == top.lower() for top in tops for name in below[top]):
        raise UnclearLabels(
            f"{found}, which only sort the others by letter. Give --category-level 2- for the folders below them, "
            "or --category-level 1 if the letters are the categories."
        )
    advice = f"{found}, and they hold {some(sorted(seconds), 4)}. If these are the categories, give --category-level 2"
    recur = 2 * sum(count > 1 for count in seconds.values()) > len(seconds)
    are_outdone = not look_like_categories(tops) or len(seconds) > len(tops) or source.masks
    if (recur and are_outdone) or all(map(_PORTION.fullmatch, tops)):
        raise UnclearLabels(f"{advice}. Give 1 for the first folders, or 1-2 for both.")
    yield f"{advice}."


def _check_names(source: Source, rows: list[Row]) -> Iterator[str]:
    """Stop if the file names seem to hold the categories, and no folder does. If folders may too, give a note."""
    tops = {row.category for row in rows if row.category}
    if look_like_categories(tops) or not (prefixes := _prefixes([row.path for row in rows])):
        return
    advice = (
        f"The file names in {printable(source.root)} start with {some(sorted(prefixes), 4)}. "
        f"If these are the categories, give --category-pattern '{_NAME_PATTERN}'"
    )
    if len(tops) < 2 or all(map(_PORTION.fullmatch, tops)):
        raise UnclearLabels(f"{advice}. If not, give --format folders.")
    yield f"{advice}."


def _prefixes(paths: list[str]) -> set[str]:
    """The words before the number in names such as cat.1.jpg, if they look like categories."""
    counts = Counter(match[1] for path in paths if (match := re.match(_NAME_PATTERN, stem(path))))
    named = {
        name: count for name, count in counts.items() if not _NOT_NAMES.fullmatch(name) and not split_of_file(name)
    }
    repeated = {name for name, count in named.items() if count > 1}
    covered = sum(named[name] for name in repeated)
    is_telling = len(repeated) > 1 and covered >= 0.9 * sum(named.values()) and 3 * covered >= len(paths)
    return repeated if is_telling else set()
