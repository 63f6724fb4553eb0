"""Tables with a row for each folder of images, such as a patient or a video."""

import re

from mining.collection.files import words
from mining.collection.locating import Locator
from mining.collection.tables.table import Table, numbered, plain, text_of

_GROUP_WORD = re.compile(r"patient|subject|study|case|session|video|person|participant|specimen|slide|plot")


def row_for_each_image(locator: Locator, table: Table, has_class_folders: bool) -> Table | None:
    """The table with each folder's row repeated for its images, which form a group. None if it names no folders.

    A table about class folders describes the categories, and so counts only if it calls them patients or the like.
    """
    for number, title in enumerate(table.header):
        if has_class_folders and not any(map(_GROUP_WORD.fullmatch, words(title))):
            continue
        keys = [text_of(cell) or "" for cell in table.columns[number]]
        found = [locator.images_in_folder(key) for key in keys]
        if 2 * sum(map(bool, found)) > len(keys) and len(set(keys)) > 1:
            rows = [row for row, images in enumerate(found) for _ in images]
            others = [n for n in range(len(table.header)) if n != number and plain(table.header[n]) != "group"]
            header = ["path", *(table.header[n] for n in others)] if table.has_header else numbered(1 + len(others))
            columns = [[cells[row] for row in rows] for cells in (*(table.columns[n] for n in others), keys)]
            return Table(
                table.file, [*header, "group"], [[image for images in found for image in images], *columns], True
            )
    return None
