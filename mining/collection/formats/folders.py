"""Categories in the paths: class folders, with or without split folders, or file names. Also a single image."""

import posixpath
import re
from collections.abc import Sequence

from mining.collection.decoding import PREFIX_BYTES, parser_for
from mining.collection.files import is_image_name, words
from mining.collection.folder_names import levels_of
from mining.collection.formats.hints import check_depth, check_names, check_samples
from mining.collection.listing import NONE, Listing, Row, SourceOptions
from mining.collection.source import Source
from mining.errors import InputError

_ALL_THE_IMAGES = re.compile(r"photos|pictures|pics|frames|files|data|jpe?g|png|raw|all|images?|imgs?|inputs?|x")
_UNLABELLED = re.compile(r"^unlabell?ed$", re.IGNORECASE)
_LEVELS = re.compile(r"(?P<first>[1-9]\d*)(?:(?P<dash>-)(?P<last>[1-9]\d*)?)?")


def read(source: Source, options: SourceOptions) -> Listing | None:
    files = [source.named] if source.named else [path for path in source.files if path not in source.masks]
    if not (paths := [path for path in files if _is_image(source, path)]):
        return None
    rows = labelled(paths, options)
    if options.category_pattern:
        return Listing(rows, f"the file names, by the pattern {options.category_pattern}", used=frozenset())
    level = f"the folders at level {options.category_level}" if options.category_level else "the folders"
    notes: tuple[str, ...] = ()
    if not (options.format or options.category_level):
        if _is_opposite_masks({row.category for row in rows}, source):
            rows = [row._replace(category=None) for row in rows]
        notes = (*check_depth(source, rows), *check_names(source, rows))
        check_samples(source, rows)
    return Listing(rows, level, used=frozenset(), notes=notes)


def labelled(paths: Sequence[str], options: SourceOptions) -> list[Row]:
    """Each path with the category and the split that it spells."""
    ways = levels_of({posixpath.dirname(path) for path in paths})
    if options.category_pattern:
        names = _categories_in_names(paths, options.category_pattern)
        return [Row(path, name, ways[posixpath.dirname(path)].split) for path, name in zip(paths, names, strict=True)]
    levels = _levels(options.category_level or "1")
    labels = {
        folder: (_UNLABELLED.sub("", "/".join(names[levels])) or None, split) for folder, (names, split) in ways.items()
    }
    if options.category_level not in (None, NONE) and not any(category for category, _ in labels.values()):
        raise InputError(f"No image has a folder at --category-level {options.category_level}, as {paths[0]} shows.")
    only, *others = {category for category, _ in labels.values() if category} or {""}
    if not (others or options.format or options.category_level) and any(map(_ALL_THE_IMAGES.fullmatch, words(only))):
        labels = {folder: (None, split) for folder, (_, split) in labels.items()}
    return [Row(path, *labels[posixpath.dirname(path)]) for path in paths]


def _is_opposite_masks(categories: set[str | None], source: Source) -> bool:
    """One folder of photos beside one of masks names no category, whatever it is called."""
    if len(categories) > 1 or source.named or not source.masks:
        return False
    return all(categories.isdisjoint(mask.split("/")) for mask in source.masks)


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
