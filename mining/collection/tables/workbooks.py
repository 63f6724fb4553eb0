"""Excel and OpenDocument workbooks."""

import io
import zipfile
from typing import TYPE_CHECKING

from mining.collection.containers.inflating import INFLATION_LIMIT, inflates_too_far
from mining.collection.files import suffix
from mining.collection.folder_names import look_like_categories
from mining.collection.listing import is_split_name
from mining.collection.locating import Locator
from mining.collection.source import Source
from mining.collection.tables.grids import MAX_TITLE_ROWS, HeaderScore, find_header, padded
from mining.collection.tables.table import Table, from_rows, text_of

if TYPE_CHECKING:
    from python_calamine import CalamineSheet

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def read_workbook(locator: Locator, file: str, score: HeaderScore) -> list[Table]:
    """A table for each sheet that is not hidden or empty. Its `file` is FILE:SHEET if there are several."""
    sheets, tables = _visible_sheets(locator.source, file), {}
    for name, sheet in sheets.items():
        rows = _rows(sheet)
        _, start, header = find_header(locator, {"": rows[:MAX_TITLE_ROWS]}, score)
        tables[name] = from_rows(f"{file}:{name}" if len(sheets) > 1 else file, header, padded(rows[start:], header))
    lists = {
        name: Table(table.file, ["path", "category"], [*table.columns, [name] * len(table)])
        for name, table in tables.items()
        if len(table.header) == 1 and any(map(locator.names_image, table.columns[0]))
    }
    has_sheet_for_each_category = look_like_categories(lists) and not any(map(is_split_name, lists))
    return list((lists if has_sheet_for_each_category else tables).values())


def _visible_sheets(source: Source, file: str) -> dict[str, "CalamineSheet"]:
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    data = source.read_bytes(file)
    try:
        if data.startswith(b"PK"):
            size = sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(data)).infolist())
            if inflates_too_far(len(data), size):
                raise source.error(file, f"inflates too far: {INFLATION_LIMIT}.")
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        names = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
        sheets = {name: book.get_sheet_by_name(name, load_merged_cells=suffix(file) != ".ods") for name in names}
    except (CalamineError, zipfile.BadZipFile) as error:
        raise source.error(file, f"cannot be read as a workbook ({error}).") from error
    return {name: sheet for name, sheet in sheets.items() if sheet.height}


def _rows(sheet: "CalamineSheet") -> list[list[str]]:
    """The cells as text. A merged cell fills all of its rows."""
    rows = [[text_of(cell) or "" for cell in row] for row in sheet.to_python()]
    first_row, first_column = sheet.start or (0, 0)
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        merged = rows[max(top - first_row, 0) : bottom - first_row + 1]
        for row in merged if 0 <= left - first_column < sheet.width else ():
            row[left - first_column] = merged[0][left - first_column]
    return rows
