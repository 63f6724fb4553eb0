"""Which column of a table holds the paths, the categories, the split and the group."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from PIL import ExifTags

from mining.collection.files import is_image_name, words
from mining.collection.listing import NONE, SourceOptions, is_split_name, is_split_value
from mining.collection.locating import Locator
from mining.collection.tables.cells import PRESENCE_NAMES, Mark, mark_of, parsed, short_names
from mining.collection.tables.table import Table, plain, text_of

# Usual names, in order of preference, as `plain` gives them.
PATH_NAMES = (
    *("path", "filepath", "imagepath", "imgpath", "relativepath", "filepaths", "filename", "file", "imagefile"),
    *("imagefilename", "imagename", "image", "img", "photo", "fname", "imageid", "name", "id"),
)
CATEGORY_NAMES = (
    *("category", "categories", "categoryname", "classname", "labelname", "label", "labels", "class", "classes"),
    *("species", "breed", "target", "tag", "tags", "categoryid", "classid", "labelid"),
)
_USUAL_NAMES = {
    "path": PATH_NAMES,
    "category": CATEGORY_NAMES,
    "split": ("split", "set", "subset", "partition", "dataset"),
    "group": ("group", "groupid"),
}
_VAGUE_PATH_NAMES = ("image", "img", "photo", "imageid", "name", "id")
_LIKELY_CATEGORY = re.compile(
    r"labels?|[ck]lass?(es?)?|[ck]at[eé]gor(y|[ií][ae]s?)|cls|choices?|diagnosis|dx|findings?|classification"
)
_ORDINAL = re.compile(r"^(?:secondary|second|extra|additional|other)|\d+$")
_RECORD_NAMES = (
    "annotations",
    "objects",
    "groundtruth",
    "detections",
    "regions",
    "regionattributes",
    "predictionstring",
)
# Words in the names of columns that describe the file, and of those that describe the circumstances.
_ABOUT_THE_FILE = re.compile(
    r"index|idx|unnamed|width|height|size|bytes|channels|depth|mode|format|ext|extension|suffix|mime|md|sha|hash"
    r"|checksum|crc|date|time|timestamp|created|updated|modified|mtime|url|link|licen[cs]e|copyright|credit|caption"
    r"|description|text|comments?|notes?|prompt|iso|exposure|aperture|focal|gps|lat|latitude|lon|longitude|dpi|resolution"
    r"|version|annotator|fold|[xy](min|max)?|path|file|filename|key|exif|confidence|score|pred|predicted|predictions?"
)
_ABOUT_CIRCUMSTANCES = re.compile(
    r"id|patient|subject|study|session|sex|gender|age|year|month|site|location|view|frontal|ap|source|author|artist"
    r"|photographer|owner|camera|lens|status|title|folder|dir|directory|parent"
)
_NOT_AN_INDICATOR = re.compile(r".*\bid|index|unnamed.*|k?fold|sex|gender|age|keep|is (train|val|test).*|")
_EXIF_NAMES = {plain(name) for name in ExifTags.TAGS.values()} | {"sourcefile", "iso"}
_SAMPLE_SIZE = 2000


@dataclass
class Columns:
    """The number of the column that has each role."""

    path: int | None = None
    category: int | None = None
    split: int | None = None
    group: int | None = None
    presence: int | None = None  # says in each row whether the image shows the row's category
    indicators: list[int] = field(default_factory=list)  # one for each category, holding marks; or each a label
    is_inferred: bool = False  # The categories' columns were neither chosen nor have a usual name.
    possible: list[int] = field(default_factory=list)  # Others that may hold categories, if none was found.
    unlikely: list[int] = field(default_factory=list)  # and those that hardly do: a patient, an age, a measurement

    @property
    def has_categories(self) -> bool:
        return self.category is not None or bool(self.indicators)

    @property
    def with_roles(self) -> set[int | None]:
        return {self.path, self.category, self.split, self.group, self.presence, *self.indicators}


def by_name(header: Sequence[str], options: SourceOptions) -> dict[str, int]:
    """The column of each role that was chosen in the options, or else has a usual name."""
    names = list(map(plain, header))
    chosen = {role: getattr(options, f"{role}_column") for role in _USUAL_NAMES}
    found = {
        role: header.index(name) if name in header else names.index(plain(name))
        for role, name in chosen.items()
        if name and plain(name) in names
    }
    for role, usual in _USUAL_NAMES.items():
        numbers = [names.index(name) for name in usual if name in names and names.index(name) not in found.values()]
        if numbers and not chosen[role]:
            found[role] = numbers[0]
    return found


def find_columns(locator: Locator, table: Table, options: SourceOptions) -> Columns:
    named = by_name(table.header, options)
    columns = Columns(named.get("path"), named.get("category"), named.get("split"), named.get("group"))
    if columns.category is not None and not options.category_column and _holds_only_splits(table, columns.category):
        columns.category = None
    if table.is_located:
        columns.path = 0
    elif not options.path_column:
        columns.path = _path_column(locator, table, columns)
    if columns.split is None and not options.split_column and not table.has_header:
        others = (number for number in range(len(table.header)) if number != columns.path)
        columns.split = next((n for n in others if all(map(is_split_value, _sample(table, n) or [""]))), None)
    if columns.category is None and options.category_column not in (None, NONE):
        wanted, names = list(map(plain, str(options.category_column).split(","))), list(map(plain, table.header))
        columns.indicators = list(map(names.index, wanted)) if set(wanted) <= set(names) else []
    elif options.category_column is None and len(series := _numbered_label_columns(table, columns.category)) > 1:
        columns.category = None
        if all(map(text_of, table.columns[series[-1]])):  # Without blanks, they may be levels or annotators.
            columns.possible = series
        else:
            columns.indicators = series
    elif options.category_column is None and columns.category is None:
        _infer_categories(locator, table, columns)
    if columns.category is not None and columns.path is not None:
        columns.presence = _presence_column(table, columns)
    return columns


def is_exif_dump(table: Table) -> bool:
    """As exiftool or a script writes one."""
    names = set(map(plain, table.header))
    return "sourcefile" in names or len(names & _EXIF_NAMES) > max(len(names) // 2, 1)


def _sample(table: Table, number: int) -> list[str]:
    """Cells that are not blank, from all over the column."""
    cells = table.columns[number][:: 1 + len(table) // _SAMPLE_SIZE]
    return [text for cell in cells if (text := text_of(cell))]


def _path_column(locator: Locator, table: Table, columns: Columns) -> int | None:
    """A name such as `id` may stand for something else, so the column that names the most images is taken."""
    names = list(map(plain, table.header))
    if columns.path is not None:
        sample = _sample(table, columns.path)
        if names[columns.path] not in _VAGUE_PATH_NAMES or any(map(is_image_name, sample)):
            return columns.path

    def merit(number: int) -> tuple[bool, bool, int]:
        sample = set(_sample(table, number))
        if names[number] not in PATH_NAMES and (table.has_header or number) and "id" not in words(table.header[number]):
            sample = {text for text in sample if not text.isdigit()}  # Any count would match 1.jpg, 2.jpg and so on.
        found = sum(is_image_name(text) or locator.names_image(text) for text in sample)
        return found > 0 and 2 * found >= len(sample), any(map(is_image_name, sample)), found + (number == columns.path)

    merits = {n: merit(n) for n in range(len(names)) if n not in (columns.category, columns.split, columns.group)}
    best = max(merits, key=merits.__getitem__, default=None)
    return best if best is not None and merits[best][0] else columns.path


def _numbered_label_columns(table: Table, category: int | None) -> list[int]:
    """Columns such as label, label_2 and extra_label that hold names, and not marks. `category` must be among them."""
    series = defaultdict(list)
    for number, title in enumerate(table.header):
        name = _ORDINAL.sub("", plain(title))
        if name in CATEGORY_NAMES and table.header.count(title) == 1 and not all(map(mark_of, _sample(table, number))):
            series[name].append(number)
    return max((numbers for numbers in series.values() if category in (None, *numbers)), key=len, default=[])


def _infer_categories(locator: Locator, table: Table, columns: Columns) -> None:
    columns.is_inferred = True
    titles = {n: " ".join(words(title)) for n, title in enumerate(table.header) if n not in columns.with_roles}
    titles = {number: title for number, title in titles.items() if not _holds_only_splits(table, number)}
    names = {number: plain(table.header[number]) for number in titles}
    if is_exif_dump(table):
        titles = {number: title for number, title in titles.items() if _LIKELY_CATEGORY.fullmatch(title)}
    samples = {number: sample for number in titles if (sample := _sample(table, number))}
    shares = {
        number: sum(count for text, count in Counter(sample).items() if mark_of(text)) / len(sample)
        for number, sample in samples.items()
        if table.has_header and not _NOT_AN_INDICATOR.fullmatch(titles[number])
    }
    # A column with a few other values counts too, so that these are reported rather than the category dropped.
    marked = [number for number, share in shares.items() if share > 0.6] if 1 in shares.values() else []
    if sum(is_split_name(titles[number]) for number in marked) > 1:  # One of them alone may be the vehicle.
        marked = [number for number in marked if not is_split_name(titles[number])]
    numeric = [number for number, sample in samples.items() if _are_numbers(sample)]
    box = numeric if len(numeric) >= 4 and not table.has_header else []  # such as PATH X Y WIDTH HEIGHT CLASS
    likely = []
    for number, sample in samples.items():
        title = titles[number].split()
        holds_records = names[number] in _RECORD_NAMES and isinstance(
            parsed(_first(table.columns[number])), list | dict
        )
        if holds_records or (table.header[number] in table.class_names and number not in marked):
            likely.append(number)
        elif (number in marked and len(marked) > 1) or any(map(_ABOUT_THE_FILE.fullmatch, title)):
            continue
        elif title and _LIKELY_CATEGORY.fullmatch(title[-1]) and not re.match(r"n(um)?\b", titles[number]):
            likely.append(number)
        elif _may_be_labels(sample):
            is_circumstance = any(map(_ABOUT_CIRCUMSTANCES.fullmatch, title)) or names[number] in _EXIF_NAMES
            (columns.unlikely if is_circumstance or number in box else columns.possible).append(number)
        elif columns.possible and len(set(sample)) == 1 and len(sample) < len(samples[columns.possible[0]]):
            columns.possible.append(number)  # It may give some images a second label.
        elif (
            not table.is_located
            and "id" not in title
            and (_are_numbers(sample) or all(map(locator.names_image, sample)))
        ):
            columns.unlikely.append(number)
    if "cls" in (names[number] for number in likely):  # WebDataset's own
        likely = [number for number in likely if names[number] == "cls"]
    if len(likely) == 1:
        columns.category = likely[0]
    elif not likely and len(marked) > 1 and (len(marked) > 2 * len(columns.possible) or _is_one_hot(table, marked)):
        columns.indicators = marked
    else:
        columns.possible = likely + columns.possible + (marked if len(marked) > 1 else [])


def _are_numbers(sample: list[str]) -> bool:
    return all(re.fullmatch(r"[-\d.,]+", text) for text in sample)


def _holds_only_splits(table: Table, number: int) -> bool:
    """As FiftyOne's `tags` do."""
    cells = table.columns[number][:_SAMPLE_SIZE]
    is_tags = plain(table.header[number]) == "tags"
    return is_tags and all(isinstance(cell, list) and all(map(is_split_name, map(str, cell))) for cell in cells)


def _first(cells: list[Any]) -> Any:
    return next((cell for cell in cells if cell not in (None, "")), None)


def _may_be_labels(sample: list[str]) -> bool:
    """Labels repeat, unlike captions and checksums, and are neither measurements nor pictures."""
    if all(map(is_image_name, sample)):
        return False
    if all(tags := list(map(short_names, sample))) and not _are_numbers(sample):
        counts = Counter(chain(*tags))
        if sum(count > 1 for count in counts.values()) > 1:  # Tags repeat, though their combinations may not.
            sample = list(counts.elements())
    distinct = set(sample)
    if len(sample) > 3 and (len(distinct) == 1 or len(distinct) > 0.8 * len(sample)):
        return False
    if all(re.fullmatch(r"-?\d+(\.0+)?", text) for text in distinct):
        return min(map(float, distinct)) < 100 or len(sample) > 20 * len(distinct)
    measured = sum(bool(re.fullmatch(r"[-+]?\d[-+\d.,:/ TZeEx]*|[0-9a-f]{32,}|\w+://.*", text)) for text in distinct)
    return 2 * measured <= len(distinct)


def _is_one_hot(table: Table, numbers: list[int]) -> bool:
    rows = zip(*(table.columns[number][:_SAMPLE_SIZE] for number in numbers), strict=True)
    return all(list(map(mark_of, row)).count(Mark.PRESENT) == 1 for row in rows)


def _presence_column(table: Table, columns: Columns) -> int | None:
    """Open Images lists absent labels too, with a Confidence of 0."""
    assert columns.path is not None and columns.category is not None
    others = {plain(title): n for n, title in enumerate(table.header) if n not in columns.with_roles}
    for name in (*PRESENCE_NAMES, "conf", "value", "answer", "label", "target", "status"):
        if (number := others.get(name)) is None or not (sample := set(_sample(table, number))):
            continue
        if name == "confidence" or (name in PRESENCE_NAMES and all(map(mark_of, sample))):
            return number
        if all(map(mark_of, sample)):  # It may instead be the category's number, or say something else of the image.
            paths, categories = (list(map(str, table.columns[role])) for role in (columns.path, columns.category))
            marks = list(map(str, table.columns[number]))
            if all(len(set(zip(cells, marks, strict=True))) > len(set(cells)) for cells in (paths, categories)):
                return number
    return _column_of_answers(table, columns, list(others.values()))


def _column_of_answers(table: Table, columns: Columns, others: list[int]) -> int | None:
    """If every image has one row for every category, a column of marks says which of them hold, whatever its name."""
    marks = {number: set(map(mark_of, set(_sample(table, number)))) for number in others}
    number = next((n for n, kinds in marks.items() if None not in kinds and {Mark.PRESENT} < kinds), None)
    if number is None or columns.path is None or columns.category is None:
        return None
    paths, categories = (list(map(str, table.columns[role])) for role in (columns.path, columns.category))
    is_full = len(table) == len(set(zip(paths, categories, strict=True))) == len(set(paths)) * len(set(categories))
    return number if is_full and len(set(categories)) > 1 else None
