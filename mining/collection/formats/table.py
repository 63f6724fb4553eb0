"""Tables and lists of images and their labels. In a folder, each is used, found harmless, or named in an error."""

import re
from collections import defaultdict
from dataclasses import dataclass, field, replace
from itertools import chain

from mining.collection.file_names import is_image_name, stem, suffix
from mining.collection.formats import folders
from mining.collection.listing import (
    NONE,
    Listing,
    Row,
    SourceOptions,
    UnclearLabels,
    is_split_name,
    is_split_value,
    is_training,
    split_of_file,
)
from mining.collection.locating import Locator
from mining.collection.source import Source
from mining.collection.tables.columns import find_columns, is_exif_dump
from mining.collection.tables.finding import SUFFIXES, Found, Mention, find_tables, load
from mining.collection.tables.rows import TableReader
from mining.collection.tables.table import Table, plain, text_of
from mining.errors import InputError, Outage
from mining.io.names import some

_PLAIN_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".parquet")
_NOT_LABELS = re.compile(r"submission|\bpred(s|icted|ictions?)?\b", re.IGNORECASE)
_FEW, _NEARLY_ALL = 0.25, 0.9  # shares of the images
_IGNORE = "give --format folders to ignore it"


def read(source: Source, options: SourceOptions) -> Listing | None:
    locator = Locator(source)
    if not source.named:
        return _Folder(locator, options, find_tables(locator, options)).listing()
    if not options.format and not source.candidates(*SUFFIXES):
        return None
    tables = load(locator, source.named, options)
    readers = _readers(locator, tables, options)
    if len(tables) > 1:  # Other sheets of a workbook hold notes.
        with_paths = [reader for reader in readers if reader.columns.path is not None]
        readers = [reader for reader in with_paths if reader.columns.has_categories] or with_paths or readers
    for reader in readers:
        _take_only_column(reader)
        _check_columns(reader, is_named=True)
    rows = _merged(source, [reader.rows() for reader in readers])
    if all(not reader.whole.has_header and not reader.columns.has_categories for reader in readers):
        by_folder = folders.labelled([row.path for row in rows], SourceOptions())
        return Listing(by_folder, f"the folders of the paths in {source.named}")
    return _listing(readers, rows)


def _readers(locator: Locator, tables: list[Table], options: SourceOptions) -> list[TableReader]:
    alike: dict[tuple, list[Table]] = defaultdict(list)
    for table in tables:
        alike[tuple(table.header), table.is_located, suffix(table.file), _is_in_plain_sight(table)].append(table)
    readers = []
    for group in alike.values():
        columns = [list(chain(*parts)) for parts in zip(*(table.columns for table in group), strict=True)]
        whole = replace(group[0], columns=columns) if len(group) > 1 else group[0]
        readers.append(TableReader(locator, group, whole, find_columns(locator, whole, options), options))
    return readers


def _is_output(file: str) -> bool:
    return _NOT_LABELS.search(stem(file).replace("_", " ")) is not None


def _is_in_plain_sight(table: Table) -> bool:
    return suffix(table.file) in _PLAIN_SUFFIXES and all(map(is_split_name, table.file.split("/")[:-1]))


def _listing(readers: list[TableReader], rows: list[Row], used: set[str] | None = None) -> Listing:
    tables = [table for reader in readers for table in reader.tables]
    return Listing(
        rows,
        some((reader.origin() for reader in readers), 2),
        category_ids={name: key for table in tables for name, key in table.category_ids.items()},
        used=frozenset({*(table.file.partition(":")[0] for table in tables), *(used or ())}),
    )


def _take_only_column(reader: TableReader) -> None:
    columns = reader.columns
    if not columns.has_categories and len(columns.possible) == 1:
        columns.category = columns.possible.pop()


def _check_columns(reader: TableReader, is_named: bool) -> None:
    table, columns, options = reader.whole, reader.columns, reader.options
    titles = [title.strip() for title in table.header if title.strip()]
    names = list(map(plain, table.header))
    for role in ("path", "category", "split", "group"):
        chosen, number = getattr(options, f"{role}_column"), getattr(columns, role)
        if number is not None:
            if not chosen and not table.is_located and names[number] and names.count(names[number]) > 1:
                raise reader.locator.source.error(
                    table.file, f"two columns are called {table.header[number]!r}. Rename one."
                )
            continue
        # A column that is not understood may well hold the categories.
        has_others = len(titles) > len(columns.with_roles - {None}) and (
            is_named or columns.possible or columns.circumstances
        )
        if role == "category" and (columns.indicators or not (chosen or has_others)):
            continue
        if role == "path" or ((chosen or role == "category") and chosen != NONE):
            raise _no_column(reader, role, chosen)


def _no_column(reader: TableReader, role: str, chosen: str | None = None) -> InputError:
    table = reader.whole
    titles = ", ".join(title.strip() for title in table.header if title.strip())[:300] or "nothing"
    found = f"The header row has: {titles}" if table.has_header or not table.header else f"The columns are: {titles}"
    missing = f"no column {chosen!r}" if chosen else f"no {role} column"
    if role != "category":
        return reader.locator.source.error(table.file, f"{missing}. {found}. Name one with --{role}-column.")
    likely = [table.header[number].strip() for number in reader.columns.possible]
    example = f" (perhaps {some(likely, 3)})" if likely and not chosen else ""
    other = f"give --category-column {NONE}" if reader.locator.source.named else _IGNORE
    problem = f"{missing}. {found}. Name one with --category-column{example}, or {other}."
    return reader.locator.source.error(table.file, problem, InputError if chosen else UnclearLabels)


def _merged(source: Source, parts: list[dict[str, list[Row]]]) -> list[Row]:
    """The rows of several files, which must agree on any image that more than one of them labels."""
    by_file = {file: rows for part in parts for file, rows in part.items()}
    first: dict[str, tuple[str, set[str]]] = {}
    one_for_each_split = len(set(map(split_of_file, by_file)) - {None}) == len(by_file)
    for file, rows in by_file.items() if len(by_file) > 1 and not one_for_each_split else ():
        for path, labels in _categories_by_path(rows).items():
            other, known = first.setdefault(path, (file, labels))
            if known != labels:
                raise UnclearLabels(
                    f"{source.root} holds several tables that disagree on {path}: {other} and {file}. "
                    "Give the one to read as the source, or give --format folders to ignore them."
                )
    return list(chain(*by_file.values()))


def _categories_by_path(rows: list[Row]) -> dict[str, set[str]]:
    categories: dict[str, set[str]] = defaultdict(set)
    for row in rows:
        if row.annotated:
            categories[row.path].update([row.category] if row.category and not row.uncertain else [])
    return categories


@dataclass
class _Folder:
    """Weighs the tables in a folder against each other, and against the categories that its subfolders would give."""

    locator: Locator
    options: SourceOptions
    found: Found
    splits: dict[str, str] = field(default_factory=dict)  # by path, from tables that add nothing else to the folders
    split_files: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.source = self.locator.source
        self.is_chosen = bool(self.options.format or self.options.are_about_tables)
        self.images = set(self.source.images)
        rows = folders.labelled(self.source.images, SourceOptions()) if self.found.mentions or self.found.tables else []
        self.by_folder = {row.path: row.category for row in rows if row.category}
        self.has_class_folders = folders.look_like_categories(set(self.by_folder.values()))

    def listing(self) -> Listing | None:
        tables = [table for table in self.found.tables if not _is_output(table.file)]
        readers = _readers(self.locator, tables, self.options)
        about_images = [reader for reader in readers if self._is_about_the_images(reader)]
        if self.is_chosen:
            return self._chosen(about_images or [reader for reader in readers if _is_in_plain_sight(reader.whole)])
        for reader in about_images:
            if not self.has_class_folders or not reader.whole.has_header:
                _take_only_column(reader)
        if listing := self._from_labelled([reader for reader in about_images if reader.columns.has_categories]):
            return listing
        unlabelled = [reader for reader in about_images if not reader.columns.has_categories]
        self._stop_at_doubts(unlabelled, {table.file: table for reader in about_images for table in reader.tables})
        return self._from_unlabelled(unlabelled)

    def _is_about_the_images(self, reader: TableReader) -> bool:
        if reader.columns.path is None or not len(reader.whole):
            return False
        if self.has_class_folders and not self.is_chosen and is_exif_dump(reader.whole):  # Its `Label` is a colour.
            return False
        if reader.whole.is_located:  # Beside class folders, Parquet with images in it is a copy of them.
            return reader.whole.columns[0][0] in self.images or not self.has_class_folders or self.is_chosen
        names = {text for cell in reader.whole.columns[reader.columns.path] if (text := text_of(cell))}
        if not self.images:  # They may lie elsewhere.
            return _is_in_plain_sight(reader.whole) and (
                not reader.columns.is_inferred or any(map(is_image_name, names))
            )
        known = list(filter(self.locator.names_image, names))
        if self._rank(reader) == 0 or self.is_chosen:
            return bool(known)
        if all(map(str.isdigit, known)):  # A list of classes or epochs is numbered like some images are.
            return 2 * len(known) >= max(len(names), len(self.images) // 2, 1)
        return 10 * len(known) >= len(names) or len(known) >= _FEW * len(self.images)

    def _rank(self, reader: TableReader) -> int:
        """Of two tables about the same images, the one with the lower rank is read."""
        return 2 if reader.columns.is_inferred else 0 if _is_in_plain_sight(reader.whole) else 1

    def _chosen(self, readers: list[TableReader]) -> Listing | None:
        """The tables that have the columns that the options name."""
        fitting, errors = [], []
        for reader in readers:
            try:
                _take_only_column(reader)
                _check_columns(reader, is_named=True)
                fitting.append(reader)
            except InputError as error:
                errors.append(error)
        if (
            errors
            and not any(reader.columns.has_categories for reader in fitting)
            and not (fitting and self.options.category_column)
        ):
            raise errors[0]
        labelled = [reader for reader in fitting if reader.columns.has_categories]
        return self._from_labelled(labelled or fitting)

    def _from_labelled(self, readers: list[TableReader]) -> Listing | None:
        taken: list[TableReader] = []
        parts: list[dict[str, list[Row]]] = []
        covered: dict[str, int] = {}  # the rank of the table that labels each image
        for reader in sorted(readers, key=self._rank):
            rank = self._rank(reader)
            try:
                _check_columns(reader, is_named=False)
                part = reader.rows()
            except Outage:
                raise
            except InputError:
                if taken and rank > self._rank(taken[0]):
                    continue
                raise
            part = {file: rows for file, rows in part.items() if self._adds_to(covered, rows, rank, reader)}
            if part and (rank == 0 or self.is_chosen or self._overrules_folders(reader, part)):
                taken.append(replace(reader, tables=[table for table in reader.tables if table.file in part]))
                parts.append(part)
                covered.update((row.path, rank) for rows in part.values() for row in rows if row.annotated)
        if not taken:
            return None
        self._check_one_data_set(taken)
        return _listing(taken, _merged(self.source, parts), self.found.sidecars)

    def _adds_to(self, covered: dict[str, int], rows: list[Row], rank: int, reader: TableReader) -> bool:
        is_here = reader.whole.is_located or not self.images or any(row.path in self.images for row in rows)
        return is_here and not any(covered.get(row.path, rank) < rank for row in rows if row.annotated)

    def _check_one_data_set(self, readers: list[TableReader]) -> None:
        """A Hugging Face download has a folder of shards for each version of the same images."""
        shards = [table.file for reader in readers for table in reader.tables if table.is_located]
        shards = [file for file in shards if suffix(file) == ".parquet" and "=" not in file]
        places = sorted({"/".join(name for name in file.split("/")[:-1] if not is_split_name(name)) for file in shards})
        if len(places) > 1:
            raise InputError(
                f"{self.source.root} holds Parquet images in several folders: {some(places, 5)}. "
                "Give the one to read as the source."
            )

    def _overrules_folders(self, reader: TableReader, part: dict[str, list[Row]]) -> bool:
        """False for a table that repeats the class folders, or is about a few of their images."""
        rows = list(chain(*part.values()))
        categories = _categories_by_path(rows)
        if not any(categories.values()):
            return not self.has_class_folders
        if not self.has_class_folders:
            return True
        pairs = {
            (self.by_folder[path], "|".join(sorted(labels)))
            for path, labels in categories.items()
            if path in self.by_folder
        }
        is_one_to_one = len(pairs) == len(dict(pairs)) == len(set(dict(pairs).values()))
        if is_one_to_one and all(label.isdigit() or plain(label) == plain(folder) for folder, label in pairs):
            self._keep_splits(part)
            return False
        share = len(categories.keys() & self.by_folder.keys()) / len(self.by_folder)
        if _FEW <= share < _NEARLY_ALL:
            raise self.source.error(
                next(iter(part)),
                f"labels {share:.0%} of the images, and not as their folders do. "
                "Give --format table to use these labels, or --format folders to use the folders.",
                UnclearLabels,
            )
        return share >= _NEARLY_ALL or not pairs

    def _stop_at_doubts(self, unlabelled: list[TableReader], understood: dict[str, Table]) -> None:
        """Stop at any file that may hold the labels, rather than take the folders for them."""
        enough = _FEW * len(self.by_folder) if self.has_class_folders else 1
        names = set(map(plain, self.by_folder.values()))
        for reader in unlabelled:
            table, columns = reader.whole, reader.columns
            values = {n: set(map(text_of, table.columns[n])) - {None} for n in columns.possible + columns.circumstances}
            repeated = [n for n, cells in values.items() if {plain(str(cell)) for cell in cells} <= names]
            if self.has_class_folders:
                is_doubtful = columns.possible and set(repeated).isdisjoint(columns.possible)
            else:
                is_doubtful = len(values) > len(repeated)
            if is_doubtful and len(table) >= enough:
                raise _no_column(reader, "category")
        doubts = [mention for mention in self.found.mentions.values() if self._may_hold_labels(mention, understood)]
        if doubts and sum(mention.images for mention in doubts) >= enough:
            problem = "names the images, in a form that is not understood."
            cause = doubts[0].error or self.source.error(doubts[0].file, problem)
            raise UnclearLabels(f"{cause} Give its labels as a table of path and category, or {_IGNORE}.")

    def _may_hold_labels(self, mention: Mention, understood: dict[str, Table]) -> bool:
        if not mention.images or _is_output(mention.file):
            return False
        if (table := understood.get(mention.file)) is not None:  # JSON may keep the labels apart from the names.
            unread = mention.label_words - set(map(plain, table.header))
            return suffix(mention.file) == ".json" and bool(unread) and not is_exif_dump(table)
        if self.has_class_folders and (table := next((t for t in self.found.tables if t.file == mention.file), None)):
            return bool(mention.label_words) and not is_exif_dump(table)
        is_only_hope = not self.has_class_folders and mention.images >= _FEW * len(self.images)
        return bool(mention.label_words or mention.error or is_only_hope)

    def _from_unlabelled(self, readers: list[TableReader]) -> Listing | None:
        """Images in Parquet without labels, one list for each category, or lists that give only the split."""
        if held := [
            reader for reader in readers if suffix(reader.whole.file) == ".parquet" and reader.whole.is_located
        ]:
            return _listing(held, _merged(self.source, [reader.rows() for reader in held]))
        lists: dict[str, list[Row]] = {}
        for reader in readers:
            try:
                part = reader.rows()
            except Outage:
                raise
            except InputError:  # A list of bare names, say, that occur in several folders.
                continue
            self._keep_splits(part)
            if len(reader.whole.header) == 1:
                lists.update({file: rows for file, rows in part.items() if not split_of_file(stem(file))})
        by_name = {stem(file): {row.path for row in rows} & self.images for file, rows in lists.items()}
        listed = set().union(*by_name.values())
        if not self.has_class_folders and folders.look_like_categories(set(by_name)) and listed not in by_name.values():
            rows = [Row(path, name, self.splits.get(path)) for name, paths in by_name.items() for path in paths]
            return Listing(
                rows, f"the names of the lists {some(lists, 3)}", used=frozenset({*lists, *self.split_files})
            )
        if len(set(map(is_training, self.splits.values()))) < 2 or not (
            listing := folders.read(self.source, self.options)
        ):
            return None
        rows = list(listing.rows)
        if any(row.split for row in rows):
            return None
        rows = [row._replace(split=self.splits.get(row.path)) for row in rows]
        return replace(
            listing,
            rows=rows,
            origin=f"{listing.origin}, and the split from {some(sorted(self.split_files), 3)}",
            used=frozenset(self.split_files),
            format="folders",
        )

    def _keep_splits(self, part: dict[str, list[Row]]) -> None:
        for file, rows in part.items():
            for row in rows:
                if row.split and is_split_value(row.split) and row.path in self.images:
                    self.split_files.add(file)
                    if is_training(self.splits.get(row.path, "train")):  # so that val is held out of trainval
                        self.splits[row.path] = row.split
