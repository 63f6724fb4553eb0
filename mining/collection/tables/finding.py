"""Loading the table that the user named, or finding every file in a folder that names the folder's images."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from mining.collection.files import is_archive_name, is_image_name, is_other_media, is_paperwork, stem, suffix
from mining.collection.listing import SourceOptions
from mining.collection.locating import Locator
from mining.collection.source import Source
from mining.collection.tables.columns import by_name
from mining.collection.tables.documents import read_json, read_json_lines
from mining.collection.tables.grids import markdown_rows, read_delimited, without_totals
from mining.collection.tables.keep_lists import COLUMNS, is_keep_list, kept_rows
from mining.collection.tables.parquet import read_parquet
from mining.collection.tables.sidecars import Sidecars, find_sidecars
from mining.collection.tables.table import Table, plain
from mining.collection.tables.workbooks import WORKBOOK_SUFFIXES, read_workbook
from mining.errors import InputError, Outage

_LINES_SUFFIXES = (".jsonl", ".ndjson", ".manifest")
_BINARY_SUFFIXES = (".parquet", *WORKBOOK_SUFFIXES)
_TEXT_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".lst", ".list", ".md", ".json", *_LINES_SUFFIXES)
SUFFIXES = (*_TEXT_SUFFIXES, *(f"{ending}.gz" for ending in _TEXT_SUFFIXES), *_BINARY_SUFFIXES)
_SEARCHED_BYTES = 2**20
_MISSES_IN_A_ROW = 100
_NOT_LABELS = re.compile(r"submission|\bpred(s|icted|ictions?)?\b", re.IGNORECASE)
_LABEL_WORD = re.compile(r"\b\w{0,20}?(?:label|categor|class|annotat)\w{0,20}", re.IGNORECASE)
_OWN_COLUMNS = ({"patternid"}, {"runid", "imageid"}, {"path", "imageid", "split", "categories"}, set(COLUMNS))
_OWN_TEXT = re.compile(r'"description"\s*:\s*"[^"]*Fieldmark|"pattern_id"|"tiny_categories"')


@dataclass
class Mention:
    """A file that may hold labels, with the number of images that it names."""

    file: str
    images: int
    label_words: set[str]  # such as `class_name`, in its name or, unless it is a table of text, its content
    tables: list[Table] = field(default_factory=list)
    is_like_labels: bool = False  # whether or not it is about these images
    error: InputError | None = None


@dataclass
class Found:
    sidecars: Sidecars
    mentions: dict[str, Mention] = field(default_factory=dict)  # by file

    @property
    def tables(self) -> list[Table]:
        in_files = [table for mention in self.mentions.values() for table in mention.tables]
        return [self.sidecars.table, *in_files] if self.sidecars.table else in_files


def load(locator: Locator, file: str, options: SourceOptions, whole: bool = False) -> list[Table]:
    """The table in a file, or those in a workbook. Unless `whole`, a named keep list loses the images to drop."""
    tables = _load(locator, file, options)
    if whole or not locator.source.named:
        return tables
    return [kept_rows(locator.source, each) if is_keep_list(each) else each for each in tables]


def _load(locator: Locator, file: str, options: SourceOptions) -> list[Table]:
    def score(header: Sequence[str]) -> int:
        return len(by_name(header, options))

    ending = suffix(file.removesuffix(".gz"))
    if ending in WORKBOOK_SUFFIXES:
        return list(map(without_totals, read_workbook(locator, file, score)))
    if ending == ".parquet":
        return [read_parquet(locator.source, file, options)]
    if ending in _LINES_SUFFIXES:
        return [read_json_lines(locator.source, file, locator.source.read_text(file))]
    if ending == ".json":
        return [read_json(locator, file)]
    return [without_totals(read_delimited(locator, file, score))]


def find_tables(locator: Locator, options: SourceOptions) -> Found:
    """Every file but pictures, videos, prose and predictions is searched for the names of the images."""
    found = Found(find_sidecars(locator, options))
    misses: Counter[tuple[str, int]] = Counter()
    for file in locator.source.files:
        if is_image_name(file) or file in found.sidecars.files or is_other_media(file):
            continue
        if is_paperwork(file) and not _tabulates_the_images(locator, file):
            continue
        # Thousands of files of one kind that have nothing to do with the images are not all fetched.
        kind = suffix(file), file.count("/")
        if misses[kind] >= _MISSES_IN_A_ROW or _NOT_LABELS.search(stem(file).replace("_", " ")):
            continue
        mention = _examine(locator, file, options)
        if mention:
            found.mentions[file] = mention
        misses[kind] = 0 if mention and (mention.images or mention.tables) else misses[kind] + 1
    return found


def _tabulates_the_images(locator: Locator, file: str) -> bool:
    """Whether it is Markdown with a table of most images. One of a few images only gives examples."""
    if suffix(file) != ".md" or not (rows := markdown_rows(locator.source.read_text(file, _SEARCHED_BYTES))):
        return False
    named = sum(not name.isdigit() for name in locator.named_in(rows)[0])
    return 2 * named > len(locator.source.images) or (named > 0 and len(rows) > _SEARCHED_BYTES // 2)


def _examine(locator: Locator, file: str, options: SourceOptions) -> Mention | None:
    """None for a file that Fieldmark wrote."""
    source = locator.source
    is_table, is_binary = file.lower().endswith(SUFFIXES), suffix(file) in _BINARY_SUFFIXES
    mention = Mention(file, 0, set(map(plain, _LABEL_WORD.findall(stem(file)))))
    try:
        text = "" if is_binary else _start_of(source, file, is_table)
        if _OWN_TEXT.search(text):
            return None
        named, folders = locator.named_in(text)
        if source.images and not (is_binary or named or len(folders) > 1):
            mention.is_like_labels = is_table and _is_like_labels(file, text)
            return mention
        mention.images = sum(not name.isdigit() for name in named)
        if len(text) > _SEARCHED_BYTES // 4 and mention.images:  # There may be many more.
            mention.images = len(source.images)
        if suffix(file) == ".json" or not is_table:
            mention.label_words.update(map(plain, _LABEL_WORD.findall(text[: _SEARCHED_BYTES // 16])))
        mention.tables = load(locator, file, options) if is_table else []
    except Outage:
        raise
    except InputError as error:
        if suffix(file) == ".parquet" and not source.images:  # A shard must not go missing.
            raise
        mention.error = error
    mention.is_like_labels = any("category" in by_name(table.header, options) for table in mention.tables)
    is_own = any(names <= set(map(plain, table.header)) for table in mention.tables for names in _OWN_COLUMNS)
    return None if is_own else mention


def _is_like_labels(file: str, text: str) -> bool:
    """Whether a text lists image files, or is a CSV file with a column of categories."""
    lines = [re.split(r'[,;\t|"]+', line) for line in text[:4096].splitlines()]
    lists_images = sum(any(is_image_name(cell) or is_other_media(cell) for cell in line) for line in lines) > 1
    is_csv = suffix(file) in (".csv", ".tsv") and bool(lines)
    return lists_images or (is_csv and {"path", "category"} <= set(by_name(lines[0], SourceOptions())))


def _start_of(source: Source, file: str, is_table: bool) -> str:
    if is_table:
        return source.read_text(file, _SEARCHED_BYTES)
    if is_archive_name(file):  # It names what it holds, as a backup does.
        return ""
    try:
        return source.read_bytes(file, _SEARCHED_BYTES).decode(errors="ignore")
    except OSError:
        return ""
