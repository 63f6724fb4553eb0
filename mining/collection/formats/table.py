"""A table or list of images and their labels, or a folder that holds some."""

from mining.collection.formats import folders
from mining.collection.formats.side_tables import SideTables
from mining.collection.listing import Listing, SourceOptions
from mining.collection.locating import Locator
from mining.collection.source import Source
from mining.collection.tables.by_folder import row_for_each_image
from mining.collection.tables.checks import check_columns, take_only_column
from mining.collection.tables.combining import listing_of, merged, readers_of
from mining.collection.tables.finding import SUFFIXES, find_tables, load


def read(source: Source, options: SourceOptions) -> Listing | None:
    locator = Locator(source)
    if not source.named:
        found = find_tables(locator, options)
        return SideTables(locator, options, found).listing() if found.mentions or found.sidecars.files else None
    if not options.format and not source.candidates(*SUFFIXES):
        return None
    tables = load(locator, source.named, options)
    readers = readers_of(locator, tables, options)
    if all(reader.columns.path is None for reader in readers):
        spread = [row_for_each_image(locator, table, has_class_folders=False) for table in tables]
        readers = readers_of(locator, [table for table in spread if table], options) or readers
    if len(tables) > 1:  # Other sheets of a workbook hold notes.
        with_paths = [reader for reader in readers if reader.columns.path is not None]
        readers = [reader for reader in with_paths if reader.columns.has_categories] or with_paths or readers
    for reader in readers:
        take_only_column(reader)
        check_columns(reader)
    rows = merged(source, [reader.rows() for reader in readers])
    if all(not reader.whole.has_header and not reader.columns.has_categories for reader in readers):
        by_folder = folders.labelled([row.path for row in rows], SourceOptions())
        return Listing(by_folder, f"the folders of the paths in {source.named}")
    return listing_of(readers, rows)
