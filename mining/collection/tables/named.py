"""A table file that the user names beside a collection or a catalog. It is read as a source's own tables are."""

import posixpath
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from mining.collection.attributes import as_column
from mining.collection.listing import SourceOptions
from mining.collection.locating import Locator
from mining.collection.source import Source
from mining.collection.tables.finding import load
from mining.collection.tables.rows import typed
from mining.collection.tables.table import Table
from mining.errors import InputError
from mining.io.storage import Location, absolute


@dataclass(frozen=True)
class _Beside(Source):
    """A collection's images, as if the table lay among them."""

    file: str = ""
    paths: tuple[str, ...] = ()

    @cached_property
    def images(self) -> list[str]:
        return list(self.paths)

    def location(self, path: str) -> str:
        return self.file if path == self.named else super().location(path)


def locator_for(file: Location, root: str | None = None, paths: tuple[str, ...] = ()) -> Locator:
    """Reads the file as its source's `named` one, and finds the images `paths` below `root`."""
    location = absolute(file)
    if not location.is_file():
        raise InputError(f"The table {location} does not exist, or is not a file.")
    return Locator(_Beside(root or posixpath.dirname(str(location)), location.name, str(location), paths))


def load_named(locator: Locator, options: SourceOptions) -> Table:
    """Of a workbook, the longest sheet."""
    source = locator.source
    assert source.named
    tables = load(locator, source.named, options, whole=True)
    if not any(map(len, tables)):
        raise source.error(source.named, "has no rows.")
    return max(tables, key=len)


def read_table_file(file: Location) -> pa.Table:
    """With numbers as numbers, and blanks as null."""
    table = load_named(locator_for(file), SourceOptions())
    names = [title.strip() or f"column{number}" for number, title in enumerate(table.header)]
    return pa.table([as_column(typed(cells)) for cells in table.columns], names)
