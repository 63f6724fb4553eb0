"""The tables in a folder of images. Each is used, found harmless, or named in an error."""

from dataclasses import dataclass, field, replace
from itertools import chain

from mining.collection.files import is_image_name, stem, suffix, unpadded, words
from mining.collection.folder_names import look_like_categories
from mining.collection.formats import folders
from mining.collection.formats.doubts import FEW, Doubts
from mining.collection.listing import (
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
from mining.collection.tables.by_folder import row_for_each_image
from mining.collection.tables.checks import check_columns, take_only_column
from mining.collection.tables.columns import is_exif_dump
from mining.collection.tables.combining import categories_by_path, is_in_plain_sight, listing_of, merged, readers_of
from mining.collection.tables.finding import Found
from mining.collection.tables.rows import TableReader
from mining.collection.tables.table import plain, text_of
from mining.errors import InputError, Outage
from mining.io.names import some

_NEARLY_ALL = 0.9  # a share of the images


@dataclass
class SideTables:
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
        self.folder_rows = folders.labelled(self.source.images, SourceOptions())
        self.by_folder = {row.path: row.category for row in self.folder_rows if row.category}
        self.has_class_folders = look_like_categories(set(self.by_folder.values()))

    def listing(self) -> Listing | None:
        readers = readers_of(self.locator, self.found.tables, self.options)
        about_images = [reader for reader in readers if self._is_about_the_images(reader)]
        if not any(reader.columns.has_categories for reader in about_images):
            others = (table for reader in readers if reader not in about_images for table in reader.tables)
            spread = [row_for_each_image(self.locator, table, self.has_class_folders) for table in others]
            about_images += readers_of(self.locator, [table for table in spread if table], self.options)
        if self.is_chosen:
            return self._chosen(about_images or [reader for reader in readers if is_in_plain_sight(reader.whole)])
        for reader in about_images:
            if not self.has_class_folders or not reader.whole.has_header:
                take_only_column(reader)
        if listing := self._from_labelled([reader for reader in about_images if reader.columns.has_categories]):
            return listing
        doubts = Doubts(self.source, self.found, self.by_folder, self.has_class_folders)
        unlabelled = [reader for reader in about_images if not reader.columns.has_categories]
        understood = {table.file for reader in about_images for table in reader.tables}
        doubts.check(unlabelled, understood)
        listing = self._from_unlabelled(unlabelled)
        if listing is None or listing.format == "folders":
            doubts.check_other_files(understood)
        return listing

    def _is_about_the_images(self, reader: TableReader) -> bool:
        if reader.columns.path is None or not len(reader.whole):
            return False
        if self.has_class_folders and not self.is_chosen and is_exif_dump(reader.whole):  # Its `Label` is a colour.
            return False
        if reader.whole.is_located:  # Beside class folders, Parquet with images in it is a copy of them.
            return reader.whole.columns[0][0] in self.images or not self.has_class_folders or self.is_chosen
        names = {text for cell in reader.whole.columns[reader.columns.path] if (text := text_of(cell))}
        if not self.images:  # They may lie elsewhere.
            return is_in_plain_sight(reader.whole) and (
                not reader.columns.is_inferred or any(map(is_image_name, names))
            )
        known = list(filter(self.locator.names_image, names))
        are_numbers = all(map(str.isdigit, known))
        if self.is_chosen or (self._rank(reader) == 0 and not (are_numbers and self.has_class_folders)):
            return bool(known)
        if are_numbers:  # A list of classes or epochs is numbered like some images are.
            return 2 * len(known) >= max(len(names), len(self.images) // 2, 1)
        return 10 * len(known) >= len(names) or len(known) >= FEW * len(self.images)

    def _rank(self, reader: TableReader) -> int:
        """Of two tables about the same images, the one with the lower rank is read."""
        if not reader.whole.has_header and {"split", "partition", "folds"} & set(words(stem(reader.whole.file))):
            return 3  # Its numbers may stand for splits.
        return 2 if reader.columns.is_inferred else 0 if is_in_plain_sight(reader.whole) else 1

    def _chosen(self, readers: list[TableReader]) -> Listing | None:
        """The tables that have the columns that the options name."""
        fitting, errors = [], []
        for reader in readers:
            try:
                take_only_column(reader)
                check_columns(reader)
                fitting.append(reader)
            except InputError as error:
                errors.append(error)
        labelled = [reader for reader in fitting if reader.columns.has_categories]
        if errors and not labelled and not (fitting and self.options.category_column):
            raise errors[0]
        return self._from_labelled(labelled or fitting)

    def _from_labelled(self, readers: list[TableReader]) -> Listing | None:
        taken: list[TableReader] = []
        parts: list[dict[str, list[Row]]] = []
        covered: dict[str, int] = {}  # the rank of the table that labels each image
        for reader in sorted(readers, key=self._rank):
            rank = self._rank(reader)
            try:
                check_columns(reader)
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
        rows = merged(self.source, parts)
        listing = listing_of(taken, rows, self.found.sidecars.files if self.found.sidecars.table else None)
        return self._with_class_folders(listing, rows)

    def _with_class_folders(self, listing: Listing, rows: list[Row]) -> Listing:
        """Training images often lie in class folders, while a table gives the same classes to a flat test folder."""
        if not self.has_class_folders or any(row.path in self.by_folder for row in rows):
            return listing
        folder_of = {unpadded(plain(name)): name for name in set(self.by_folder.values())}
        names = {name: folder_of.get(unpadded(plain(name))) for name in {row.category for row in rows} if name}
        if not names or not all(names.values()):
            return listing
        splits = {row.path: row.split for row in self.folder_rows}
        rows = [
            row._replace(category=row.category and names[row.category], split=row.split or splits.get(row.path))
            for row in rows
        ]
        rows += [row for row in self.folder_rows if row.category]
        return replace(listing, rows=rows, origin=f"the folders and {listing.origin}")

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
        categories = categories_by_path(rows)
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
        if pairs and is_one_to_one and all(label.isdigit() or plain(label) == plain(folder) for folder, label in pairs):
            self._keep_splits(part)
            return False
        share = len(categories.keys() & self.by_folder.keys()) / len(self.by_folder)
        if FEW <= share < _NEARLY_ALL:
            raise self.source.error(
                next(iter(part)),
                f"labels {share:.0%} of the images, and not as their folders do. "
                "Give --format table to use these labels, or --format folders to use the folders.",
                UnclearLabels,
            )
        return share >= _NEARLY_ALL or not pairs

    def _from_unlabelled(self, readers: list[TableReader]) -> Listing | None:
        """Images in Parquet without labels, one list for each category, or lists that give only the split."""
        shards = [reader for reader in readers if suffix(reader.whole.file) == ".parquet" and reader.whole.is_located]
        if shards:
            return listing_of(shards, merged(self.source, [reader.rows() for reader in shards]))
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
        return self._from_class_lists(lists) or self._folders_with_splits()

    def _from_class_lists(self, lists: dict[str, list[Row]]) -> Listing | None:
        members = {stem(file): {row.path for row in rows} & self.images for file, rows in lists.items()}
        lists_all = set().union(*members.values()) in members.values()
        if self.has_class_folders or lists_all or not look_like_categories(set(members)):
            return None
        rows = [Row(path, name, self.splits.get(path)) for name, paths in members.items() for path in paths]
        return Listing(rows, f"the names of the lists {some(lists, 3)}", used=frozenset({*lists, *self.split_files}))

    def _folders_with_splits(self) -> Listing | None:
        has_both_sides = len(set(map(is_training, self.splits.values()))) == 2
        listing = folders.read(self.source, self.options) if has_both_sides else None
        if listing is None or any(row.split for row in listing.rows):
            return None
        rows = [row._replace(split=self.splits.get(row.path)) for row in listing.rows]
        origin = f"{listing.origin}, and the split from {some(sorted(self.split_files), 3)}"
        return replace(listing, rows=rows, origin=origin, used=frozenset(self.split_files), format="folders")

    def _keep_splits(self, part: dict[str, list[Row]]) -> None:
        for file, rows in part.items():
            for row in rows:
                if row.split and is_split_value(row.split) and row.path in self.images:
                    self.split_files.add(file)
                    if is_training(self.splits.get(row.path, "train")):  # so that val is held out of trainval
                        self.splits[row.path] = row.split
