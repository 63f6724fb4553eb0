"""Loading the table that the user named, or finding every file in a folder that names the folder's images."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress

from mining.collection.files import is_image_name, is_paperwork, stem, suffix
from mining.collection.listing import SourceOptions, split_of_file
from mining.collection.locating import Locator, sidecars
from mining.collection.source import Source
from mining.collection.tables.cells import Mark, mark_of
from mining.collection.tables.columns import by_name, find_columns
from mining.collection.tables.documents import flat, parse_json, read_json, read_json_lines
from mining.collection.tables.grids import WORKBOOK_SUFFIXES, read_delimited, read_workbook
from mining.collection.tables.parquet import read_parquet
from mining.collection.tables.table import Table, from_records, plain
from mining.errors import InputError, Outage

_LINES_SUFFIXES = (".jsonl", ".ndjson", ".manifest")
_BINARY_SUFFIXES = (".parquet", *WORKBOOK_SUFFIXES)
SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".lst", ".list", ".json", *_LINES_SUFFIXES, *_BINARY_SUFFIXES)
# Not read, but searched for the names of images.
_OTHER_SUFFIXES = (
    ".xml",
    ".yaml",
    ".yml",
    ".toml",
    ".dat",
    ".data",
    ".arff",
    ".mat",
    ".pkl",
    ".pickle",
    ".db",
    ".sqlite",
)
_SIDECAR_SUFFIXES = (".cls", ".json", ".txt")
_SEARCHED_BYTES = 2**20
_MISSES_IN_A_ROW = 100
_SAMPLED_SIDECARS = 20
_MOST_WORDS = 3  # of a label, where more would be a caption
_LABEL_WORD = re.compile(r"\b\w{0,20}?(?:label|categor|class|annotat)\w{0,20}", re.IGNORECASE)
_KEEP_COLUMNS = {"path", "category", "split", "group", "keep", "reason"}
_OWN_COLUMNS = ({"patternid"}, {"runid", "imageid"}, {"path", "imageid", "split", "categories"}, _KEEP_COLUMNS)
_OWN_TEXT = re.compile(r'"description"\s*:\s*"[^"]*Fieldmark|"pattern_id"|"tiny_categories"')


@dataclass
class Mention:
    """A file that may hold labels, with the number of images that it names."""

    file: str
    images: int
    label_words: set[str]  # such as `class_name`, in its name or, unless it is a table of text, its content
    error: InputError | None = None


@dataclass
class Found:
    tables: list[Table] = field(default_factory=list)
    mentions: dict[str, Mention] = field(default_factory=dict)  # by file; includes the files of the tables
    sidecars: set[str] = field(default_factory=set)


def load(locator: Locator, file: str, options: SourceOptions) -> list[Table]:
    """The table in a file, or those in a workbook."""

    def score(header: Sequence[str]) -> int:
        return len(by_name(header, options))

    if suffix(file) in WORKBOOK_SUFFIXES:
        return read_workbook(locator, file, score)
    if suffix(file) == ".parquet":
        return [read_parquet(locator.source, file, options)]
    if suffix(file) in _LINES_SUFFIXES:
        return [read_json_lines(locator.source, file, locator.source.read_text(file))]
    if suffix(file) == ".json":
        return [read_json(locator, file)]
    table = read_delimited(locator, file, score)
    return [_kept_rows(table) if _KEEP_COLUMNS.issubset(table.header) else table]


def _kept_rows(table: Table) -> Table:
    """Fieldmark's `keep` export also lists the images to drop, and puts an apostrophe before a formula."""
    kept = [mark_of(cell) is not Mark.ABSENT for cell in table.columns[table.header.index("keep")]]
    columns = [[re.sub(r"^'(?=\s*[-=+@])", "", cell) for cell in compress(cells, kept)] for cells in table.columns]
    return replace(table, columns=columns)


def find_tables(locator: Locator, options: SourceOptions) -> Found:
    source, found = locator.source, Found()
    beside = {ending: sidecars(source, ending) for ending in _SIDECAR_SUFFIXES}
    if table := _sidecar_table(locator, beside, options):
        found.tables.append(table)
        found.sidecars = {file for files in beside.values() for file in files.values()}
    per_image = {file for files in beside.values() for file in files.values()}
    misses: Counter[tuple[str, int]] = Counter()
    for file in source.candidates(*SUFFIXES, *_OTHER_SUFFIXES):
        # Thousands of files of one kind that have nothing to do with the images are not all fetched.
        kind = suffix(file), file.count("/")
        if file in per_image or is_paperwork(file) or misses[kind] >= _MISSES_IN_A_ROW:
            continue
        misses[kind] = 0 if _add_file(locator, file, options, found) else misses[kind] + 1
    return found


def _add_file(locator: Locator, file: str, options: SourceOptions, found: Found) -> bool:
    source = locator.source
    is_binary = suffix(file) in _BINARY_SUFFIXES
    mention = Mention(file, 0, set(map(plain, _LABEL_WORD.findall(stem(file)))))
    try:
        text = "" if is_binary else source.read_text(file, _SEARCHED_BYTES)
        named, folders = locator.named_in(text)
        if _OWN_TEXT.search(text):
            return False
        if source.images and not (is_binary or named or len(folders) > 1):
            found.mentions[file] = mention
            return False
        mention.images = sum(not name.isdigit() for name in named)
        if len(text) > _SEARCHED_BYTES // 4 and mention.images:  # There may be many more.
            mention.images = len(source.images)
        if suffix(file) in (".json", *_OTHER_SUFFIXES):
            mention.label_words.update(map(plain, _LABEL_WORD.findall(text[: _SEARCHED_BYTES // 16])))
        tables = load(locator, file, options) if suffix(file) in SUFFIXES else []
        if any(names <= set(map(plain, table.header)) for table in tables for names in _OWN_COLUMNS):
            return False
        found.tables += tables
    except Outage:
        raise
    except InputError as error:
        if suffix(file) == ".parquet" and not source.images:  # A shard must not go missing.
            raise
        mention.error = error
    found.mentions[file] = mention
    return True


def _sidecar_table(locator: Locator, beside: dict[str, dict[str, str]], options: SourceOptions) -> Table | None:
    """One row for each image, from the files that are named after it. None if a sample of them holds no labels."""
    source = locator.source
    endings = []
    for ending, files in beside.items():
        sample = list(files)[:: 1 + len(files) // _SAMPLED_SIDECARS]
        try:
            table = from_records("", [dict(_fields(source, image, {ending: files})) for image in sample], True)
        except Outage:
            raise
        except InputError:
            if ending == ".json" and any('"shapes"' in source.read_text(files[image]) for image in sample):
                raise
            continue
        columns = find_columns(locator, table, options)
        if files and (columns.has_categories or columns.possible or by_name(table.header[1:], options)):
            endings.append(ending)
    if not endings:
        return None
    chosen = {ending: beside[ending] for ending in endings}
    records = [dict(_fields(source, image, chosen)) for image in source.images]
    return from_records(f"the {' and '.join(endings)} files named after the images", records, True)


def _fields(source: Source, image: str, beside: dict[str, dict[str, str]]) -> Iterator[tuple[str, object]]:
    yield "path", image
    yield "split", split_of_file(image.rpartition("/")[0])
    for ending, files in beside.items():
        if image not in files:
            continue
        text = source.read_text(files[image]).strip()
        if ending == ".json":
            content = parse_json(source, files[image], text)
            fields = flat(content) if isinstance(content, dict) else {"json": content}
            yield from (
                (key, value) for key, value in fields.items() if key != "path" and not is_image_name(str(value)[-8:])
            )
        elif ending == ".cls" or (len(text.split()) <= _MOST_WORDS and not text.endswith(".")):
            yield ending[1:], text
