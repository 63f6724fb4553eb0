"""Noticing categories that lie elsewhere in the paths than in the first folder, and naming the option for them."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterator

from mining.collection.files import printable
from mining.collection.folder_names import levels_of, look_like_categories
from mining.collection.listing import Row, UnclearLabels, is_split_name, split_of_file
from mining.collection.source import Source
from mining.io.names import some

_PORTION = re.compile(r"(?:batch|shard|chunk|fold|split|upload|export|part)[_ -]?\d+", re.IGNORECASE)
_IDENTIFIER = re.compile(r"[1-9]\d{3,}")  # too large for a class number
# The first that fits the file names is suggested.
_NAME_PATTERNS = (
    r"^(.*?)[-_. (]*\d+[\W_]",  # Maine_Coon_12.jpg
    r"^([^\W\d_]+|\d\d?)[-_. ]",  # cat_9f3ab2.jpg, 3_120.jpg
    r"\d[-_. ]+(\D+)\.\w+$",  # 0012_cat.jpg
)
_NOT_NAMES = re.compile(
    r"|\D|img\w?|image|dsc\w?|pxl|dji|gopr|mvimg|pano|vid|photo|pic|frame|scan|screenshot|whatsapp.*"
    r"|copy|edit(ed)?|small|medium|large|thumb",
    re.IGNORECASE,
)


def check_depth(source: Source, rows: list[Row]) -> Iterator[str]:
    """Stop if the categories seem to lie below the first folder. If they only may, give a note."""
    tops = {row.category for row in rows if row.category}
    below: dict[str, set[str]] = defaultdict(set)
    for names, _ in levels_of({posixpath.dirname(row.path) for row in rows}).values():
        if len(names) > 1 and not is_split_name(names[1]):
            below[names[0]].add(names[1])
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
    tops_are_serial = not look_like_categories(tops) or all(map(_IDENTIFIER.fullmatch, tops))
    if (recur and (tops_are_serial or len(seconds) > len(tops) or source.masks)) or all(map(_PORTION.fullmatch, tops)):
        raise UnclearLabels(f"{advice}. Give 1 for the first folders, or 1-2 for both.")
    yield f"{advice}."


def check_names(source: Source, rows: list[Row]) -> Iterator[str]:
    """Stop if the file names seem to hold the categories, and no folder does. If folders may too, give a note."""
    tops = {row.category for row in rows if row.category}
    if look_like_categories(tops):
        return
    files = [posixpath.basename(row.path) for row in rows]
    for pattern in _NAME_PATTERNS:
        if names := _categories_by(pattern, files):
            advice = (
                f"The file names in {printable(source.root)} hold {some(sorted(names), 4)}. "
                f"If these are the categories, give --category-pattern '{pattern}'"
            )
            if len(tops) < 2 or all(map(_PORTION.fullmatch, tops)):
                raise UnclearLabels(f"{advice}. If not, give --format folders.")
            yield f"{advice}."
            return


def _categories_by(pattern: str, files: list[str]) -> set[str]:
    """What the pattern finds in the file names, if that looks like categories: several names, each of many files."""
    counts = Counter(match[1] for match in map(re.compile(pattern).search, files) if match)
    named = {name: n for name, n in counts.items() if not _NOT_NAMES.fullmatch(name) and not split_of_file(name)}
    repeated = {name for name, count in named.items() if count > 1}
    covered = sum(named[name] for name in repeated)
    is_telling = look_like_categories(repeated) and covered >= 0.9 * sum(named.values()) and 3 * covered >= len(files)
    return repeated if is_telling else set()
