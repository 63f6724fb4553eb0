"""Refusing a table whose columns are unclear, with the option that decides."""

from mining.collection.listing import NONE, UnclearLabels
from mining.collection.tables.rows import TableReader
from mining.collection.tables.table import plain
from mining.errors import InputError
from mining.io.names import some

IGNORE_IT = "give --format folders to ignore it"


def take_only_column(reader: TableReader) -> None:
    """If just one column may hold the categories, it does."""
    columns = reader.columns
    if not columns.has_categories and len(columns.possible) == 1:
        columns.category = columns.possible.pop()


def check_columns(reader: TableReader) -> None:
    table, columns = reader.whole, reader.columns
    names = list(map(plain, table.header))
    for role in ("path", "category", "split", "group"):
        chosen, number = getattr(reader.options, f"{role}_column"), getattr(columns, role)
        if number is None:
            if role == "category" and not chosen:  # A column that is not understood may well hold them.
                is_needed = len(list(filter(None, names))) > len(columns.with_roles - {None}) and not table.is_located
                is_needed = is_needed or bool(columns.possible)
            else:
                is_needed = role == "path" or chosen not in (None, NONE)
            if is_needed and not (role == "category" and columns.indicators):
                raise no_column(reader, role, chosen)
        elif not chosen and not table.is_located and names[number] and names.count(names[number]) > 1:
            raise reader.locator.source.error(
                table.file, f"two columns are called {table.header[number]!r}. Rename one."
            )


def no_column(reader: TableReader, role: str, chosen: str | None = None) -> InputError:
    table = reader.whole
    titles = ", ".join(title.strip() for title in table.header if title.strip())[:300] or "nothing"
    found = f"The header row has: {titles}" if table.has_header or not table.header else f"The columns are: {titles}"
    missing = f"no column {chosen!r}" if chosen else f"no {role} column"
    if role != "category":
        return reader.locator.source.error(table.file, f"{missing}. {found}. Name one with --{role}-column.")
    likely = [table.header[number].strip() for number in reader.columns.possible]
    example = f" (perhaps {some(likely, 3)})" if likely and not chosen else ""
    is_the_source = reader.locator.source.named or not reader.locator.source.images
    other = f"give --category-column {NONE}" if is_the_source else IGNORE_IT
    problem = f"{missing}. {found}. Name one with --category-column{example}, or {other}."
    return reader.locator.source.error(table.file, problem, InputError if chosen else UnclearLabels)
