"""Noticing categories that lie elsewhere in the paths than in the first folder, and naming the option for them."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterator

from mining.collection.files import printable, stem
from mining.collection.folder_names import levels_of, look_like_categories
from mining.collection.listing import Row, UnclearLabels, is_split_name, split_of_file
from mining.collection.source import Source
from mining.io.names import some

_PORTION = re.compile(r"(?:batch|shard|chunk|fold|split|upload|export|part)[_ -]?\d+", re.IGNORECASE)
_SAMPLE = re.compile(r"(?:sample|case|patient|study|session|video|clip|seq|sequence)[_ -]?\d+", re.IGNORECASE)
_FEWEST_SAMPLES = 5
_IDENTIFIER = re.compile(r"[1-9]\d{3,}")  # too large for a class number
# The first that fits the file names is suggested.
_NAME_PATTERNS = (
    r"^(.*?)[-_. (]*\d+[\W_]",  # Maine_Coon_12.jpg
    r"^([^\W\d_]+|\d\d?)[-_. ]",  # cat_9f3ab2.jpg, 3_120.jpg
    r"\d[-_. ]+(\D+)\.\w+$",  # 0012_cat.jpg
    r"\d[-_. ]+([^\W\d_]+)[-_ ]",  # 0012_cat_9f3ab2.jpg
)
_NOT_NAMES = re.compile(
    r"|\D|img\w?|image|dsc\w?|pxl|dji|gopr|mvimg|pano|vid|photo|pic|frame|scan|screenshot|whatsapp.*"
    r"|[ap]m|copy|edit(ed)?|small|medium|large|thumb",
    re.IGNORECASE,
)


def check_depth(source: Source, rows: list[Row]) -> Iterator[str]:
    """Stop if the categories seem to lie below the first folder. If they only may, give a note."""
    tops = {row.category for row in rows if row.category}
    ways = [levels.names for levels in levels_of({posixpath.dirname(row.path) for row in rows}).values()]
    tops_are_serial = not look_like_categories(tops) or all(map(_IDENTIFIER.fullmatch, tops))
    # Below patient_1 or 2024, the categories may lie at any depth.
    for level in range(2, max(map(len, ways)) + 1 if tops_are_serial else 3):
        pairs = {(way[0], way[level - 1]) for way in ways if len(way) >= level and not is_split_name(way[level - 1])}
        below = Counter(name for _, name in pairs)
        if len(tops) > 1 and {top for top, _ in pairs} == tops and look_like_categories(below):
            break
    else:
        return
    found = f"The first folders in {printable(source.root)} are {some(sorted(tops), 4)}"
    if level == 2 and len(below) > len(tops) and all(name[0].lower() == top.lower() for top, name in pairs):
        raise UnclearLabels(
            f"{found}, which only sort the others by letter. Give --category-level 2- for the folders below them, "
            "or --category-level 1 if the letters are the categories."
        )
    advice = f"{found}, and they hold {some(sorted(below), 4)}. If these are the categories, give --category-level"
    recur = 2 * sum(count > 1 for count in below.values()) > len(below)
    is_full_grid = len(pairs) == len(tops) * len(below)  # Either level could then be the categories.
    is_likelier = tops_are_serial or len(below) > len(tops) or source.masks
    if is_full_grid or (recur and is_likelier) or all(map(_PORTION.fullmatch, tops)):
        raise UnclearLabels(f"{advice} {level}. Give 1 for the first folders, or 1-{level} for both.")
    yield f"{advice} {level}."


def check_samples(source: Source, rows: list[Row]) -> None:
    """Stop if the folders seem to be samples or portions of the collection: patient_1, batch_2, or an id an image."""
    sizes = Counter(row.category for row in rows if row.category)
    are_ids = len(sizes) >= _FEWEST_SAMPLES and all(size == 1 and re.search(r"\d", top) for top, size in sizes.items())
    if are_ids or (len(sizes) > 1 and all(_PORTION.fullmatch(top) or _SAMPLE.fullmatch(top) for top in sizes)):
        raise UnclearLabels(
            f"The folders in {printable(source.root)} are {some(sorted(sizes), 4)}, which do not look like "
            "categories. Give --category-level 1 if they are, or --category-level none if there are no categories."
        )


def check_names(source: Source, rows: list[Row]) -> Iterator[str]:
    """Stop if the file names seem to hold the categories, and the folders do not. If they only may, give a note."""
    if look_like_categories({row.category for row in rows if row.category}):
        return
    for pattern in _NAME_PATTERNS:
        if names := _categories_by(pattern, rows):
            advice = (
                f"The file names in {printable(source.root)} hold {some(sorted(names), 4)}. If these are the "
                f"categories, give --category-pattern '{pattern}'."
            )
            if not _are_tiles(rows):
                raise UnclearLabels(f"{advice} If not, give --format folders.")
            yield advice
            return


def _are_tiles(rows: list[Row]) -> bool:
    """Whether the names are ROW_COLUMN, and fill a grid."""
    places = {tuple(re.split("[-_]", stem(row.path))) for row in rows}
    if any(row.split for row in rows) or not all(len(place) == 2 and "".join(place).isdigit() for place in places):
        return False
    return len(places) == len({top for top, _ in places}) * len({left for _, left in places})


def _categories_by(pattern: str, rows: list[Row]) -> set[str]:
    """What the pattern finds in the file names, if that looks like categories: several names, each of many files."""
    search = re.compile(pattern).search
    worded = (row for row in rows if not stem(row.path).isdigit())  # 1.jpg is a count, not the class 1.
    found = [(match[1], row.category) for row in worded if (match := search(posixpath.basename(row.path)))]
    counts = Counter(name for name, _ in found)
    named = {name: n for name, n in counts.items() if not _NOT_NAMES.fullmatch(name) and not split_of_file(name)}
    repeated = {name for name, count in named.items() if count > 1}
    covered = sum(named[name] for name in repeated)
    is_telling = look_like_categories(repeated) and covered >= 0.9 * sum(named.values()) and 3 * covered >= len(rows)
    repeat_the_folders = len(set(found)) == len(counts) == len({folder for _, folder in found})
    return repeated if is_telling and not repeat_the_folders else set()
