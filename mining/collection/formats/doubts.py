"""Stopping at a file that may hold the labels and was not read, rather than taking the folders for categories."""

import re
from dataclasses import dataclass

from mining.collection.files import stem, suffix
from mining.collection.listing import UnclearLabels
from mining.collection.source import Source
from mining.collection.tables.checks import IGNORE_IT, no_column
from mining.collection.tables.columns import is_exif_dump
from mining.collection.tables.finding import Found, Mention
from mining.collection.tables.rows import TableReader
from mining.collection.tables.table import plain, text_of

FEW = 0.25  # a share of the images

_LABEL_FILE = re.compile(r"label|anno|ground.?truth|diagnos", re.IGNORECASE)
_CLOSED_TABLE = re.compile(r"\.(?:[ct]sv\.\w+|feather|numbers|dta|sav|rds)$", re.IGNORECASE)
_STRUCTURED = (".yaml", ".yml", ".toml", ".xml", ".pkl", ".pickle", ".sqlite", ".sqlite3", ".db", ".mat", ".npy")
_ADVICE = f"Give the labels as a table of path and category, or {IGNORE_IT}."


@dataclass
class Doubts:
    """Beside folders that look like classes, it takes more to cast doubt than beside patient_1 and patient_2."""

    source: Source
    found: Found
    by_folder: dict[str, str]  # the category that its folder would give each image
    has_class_folders: bool

    def check(self, unlabelled: list[TableReader], understood: set[str]) -> None:
        """`understood` are the files of tables about the images. In the `unlabelled`, no categories were recognised."""
        enough = FEW * len(self.by_folder) if self.has_class_folders else 1
        for reader in unlabelled:
            if len(reader.whole) >= enough and self._has_unexplained_column(reader):
                raise no_column(reader, "category")
        doubts = [mention for mention in self.found.mentions.values() if self._may_hold_labels(mention, understood)]
        if doubts and sum(mention.images for mention in doubts) >= enough:
            problem = "names the images, in a form that is not understood."
            raise UnclearLabels(f"{doubts[0].error or self.source.error(doubts[0].file, problem)} {_ADVICE}")

    def check_other_files(self, understood: set[str]) -> None:
        """Files in which no image's name was found: they go by number or order, or cannot be searched."""
        if self.has_class_folders or not self.source.images:
            return
        if len(sidecars := self.found.sidecars.not_understood) > max(FEW * len(self.source.images), 1):
            yolo = "If each line is a class number and a box, give --format yolo. " * (suffix(sidecars[0]) == ".txt")
            problem = f"this and {len(sidecars) - 1:,} more files are named after the images, and are not understood."
            raise self.source.error(sidecars[0], f"{problem} {yolo}{_ADVICE}", UnclearLabels)
        for file, mention in self.found.mentions.items():
            has_telling_name = _LABEL_FILE.search(stem(file)) or _CLOSED_TABLE.search(file)
            if (mention.error or mention.is_like_labels or has_telling_name) and file not in understood:
                problem = "seems to hold labels, but none for these images could be read from it."
                raise UnclearLabels(f"{mention.error or self.source.error(file, problem)} {_ADVICE}")

    def _has_unexplained_column(self, reader: TableReader) -> bool:
        columns, folders = reader.columns, set(map(plain, self.by_folder.values()))

        def repeats_folders(number: int) -> bool:
            return {plain(text) for text in set(map(text_of, reader.whole.columns[number])) if text} <= folders

        if self.has_class_folders:
            return bool(columns.possible) and not any(map(repeats_folders, columns.possible))
        return not all(map(repeats_folders, columns.possible + columns.unlikely))

    def _may_hold_labels(self, mention: Mention, understood: set[str]) -> bool:
        table = mention.tables[0] if mention.tables else None
        if not mention.images or (table is not None and is_exif_dump(table)):
            return False
        if table is not None and mention.file in understood:
            if suffix(mention.file) == ".json":  # It may keep the labels apart from the names.
                return not mention.label_words <= set(map(plain, table.header))
            return bool(mention.label_words) and len(table.header) > 1 and not self.has_class_folders
        is_only_hope = not self.has_class_folders and mention.images >= FEW * len(self.source.images)
        return bool(mention.label_words or mention.error or is_only_hope or suffix(mention.file) in _STRUCTURED)
