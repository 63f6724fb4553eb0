"""`review`: from what a person typed, or a file of it, to stored reviews."""

import csv
import io
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from itertools import islice

from mining.catalog.reader import Catalog
from mining.catalog.reviews import add_reviews
from mining.catalog.schema import VERDICTS
from mining.catalog.spreadsheet import unquoted
from mining.collection.tables.grids import find_header, first_rows
from mining.collection.tables.named import locator_for
from mining.collection.tables.table import plain
from mining.errors import InputError
from mining.execution.progress import Progress
from mining.io.names import some
from mining.io.storage import Location, absolute

CLEARED = "(none)"  # in a file, where an empty cell changes nothing
_ID_HEADINGS = ("patternid", "pattern", "id")  # as `plain` gives them

Review = dict[str, str | None]


def review(
    catalog: Catalog | Location,
    pattern: str | None = None,
    *,
    name: str | None = None,
    verdict: str | None = None,
    from_file: Location | None = None,
    progress: Progress | None = None,
) -> Catalog:
    """Record a pattern's name, its verdict or both, or all those in a CSV file. Gives the catalog, opened again.

    An empty text clears a name or a verdict. If anything is wrong, nothing is recorded.
    """
    catalog = Catalog.current(catalog)
    if from_file is not None:
        if (pattern, name, verdict) != (None, None, None):
            raise InputError("Give either --from FILE, or a pattern with --name or --verdict.")
        reviews = _reviews_in(from_file, catalog)
    elif pattern is None or (name is None and verdict is None):
        raise InputError("Give a pattern's id with --name or --verdict, or else --from FILE.")
    else:
        reviews = [_review(_whole_id(pattern, catalog), name, verdict)]
    if reviews:
        add_reviews(catalog.location, reviews, _after_all_reviews(catalog))
    (progress or Progress()).note(f"Recorded {len(reviews):,} review{'s' * (len(reviews) != 1)}.")
    return Catalog.current(catalog)


def _review(pattern_id: str, name: str | None, verdict: str | None) -> Review:
    name, verdict = name and name.strip(), verdict and verdict.strip().lower()
    if verdict and verdict not in VERDICTS:
        raise InputError(f"Unknown verdict {verdict!r}. Choose from {', '.join(VERDICTS)}.")
    return {"pattern_id": pattern_id, "name": name and name.encode(errors="replace").decode(), "verdict": verdict}


def _whole_id(typed: str, catalog: Catalog) -> str:
    if not typed.strip():
        raise InputError("The pattern's id is empty. `fieldmark patterns CATALOG` lists the ids.")
    return catalog.pattern(typed)["pattern_id"]


def _after_all_reviews(catalog: Catalog) -> datetime:
    """Now, unless another writer's clock is ahead: a correction must win over what it corrects."""
    now, latest = datetime.now(UTC), catalog.query("SELECT max(reviewed) FROM reviews")[0][0].as_py()
    return now if latest is None else max(now, latest.replace(tzinfo=UTC) + timedelta(microseconds=1))


def _reviews_in(file: Location, catalog: Catalog) -> list[Review]:
    known = set(catalog.query("SELECT pattern_id FROM all_patterns")[0].to_pylist())
    reviews, faults = [], []
    for line, (typed, *cells) in _rows_of(file):
        name, verdict = ("" if cell.lower() == CLEARED else cell or None for cell in cells)
        if name is not None or verdict is not None:
            try:
                reviews.append(_review(typed if typed in known else _whole_id(typed, catalog), name, verdict))
            except InputError as fault:
                faults.append(f"line {line}: {fault}")
    if faults:
        raise InputError(f"Nothing was recorded from {file}. At {some(faults, 3)}")
    return reviews


def _rows_of(file: Location) -> Iterator[tuple[int, list[str]]]:
    """Each row's line number and its id, name and verdict, however a spreadsheet saved it."""
    locator = locator_for(file)
    text = locator.source.read_text(absolute(file).name)
    try:
        separator, start, titles = find_header(locator, first_rows(text), _known_headings)
        header = list(map(plain, titles))
        key = next((heading for heading in _ID_HEADINGS if heading in header), None)
        if key is None or {"name", "verdict"}.isdisjoint(header):
            raise InputError(f"{file} must be a CSV file with the columns pattern_id, and name or verdict.")
        reader = csv.reader(islice(io.StringIO(text, newline=""), start, None), delimiter=separator)
        for cells in reader:
            row = dict(zip(header, cells, strict=False))
            yield start + reader.line_num, [unquoted(row.get(each, "")).strip() for each in (key, "name", "verdict")]
    except csv.Error as error:
        raise InputError(f"Cannot read {file} as CSV: {error}.") from error


def _known_headings(row: Sequence[str]) -> int:
    return len({*_ID_HEADINGS, "name", "verdict"}.intersection(map(plain, row)))
