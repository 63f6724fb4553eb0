"""People's names and verdicts for patterns. Each writing adds a file, so that two writers never collide."""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, timedelta

import pyarrow as pa
from upath import UPath

from mining.catalog.layout import Damaged, check_format, file_digest
from mining.catalog.publish import mark_as_catalog
from mining.catalog.schema import REVIEWS, REVIEWS_FOLDER, VERDICTS
from mining.errors import InputError
from mining.io.storage import as_parquet, write_whole


def add_reviews(catalog: UPath, reviews: Iterable[Mapping[str, str | None]], when: datetime | None = None) -> None:
    """Each has a whole `pattern_id`, and a `name`, a `verdict` or both. None keeps the earlier one; "" clears it."""
    check_format(catalog)
    start = (when or datetime.now(UTC)).astimezone(UTC).replace(tzinfo=None)
    # A microsecond apart, so that of two rows for one pattern the later wins.
    rows = [{**review, "reviewed": start + timedelta(microseconds=index)} for index, review in enumerate(reviews)]
    table = pa.Table.from_pylist(rows, REVIEWS)
    if unknown := set(table["verdict"].to_pylist()) - {*VERDICTS, "", None}:
        raise InputError(f"Unknown verdict {min(unknown)!r}. Choose from {', '.join(VERDICTS)}.")
    store_review_file(catalog, as_parquet(table))


def review_files(catalog: UPath) -> list[UPath]:
    return sorted((catalog / REVIEWS_FOLDER).glob("[!.]*.parquet"), key=str)


def read_review_file(file: UPath) -> bytes:
    if file.name != _name_of(data := file.read_bytes()):
        raise Damaged(f"The catalog is damaged: {file} has changed. Merge in a good copy, or delete that file.")
    return data


def store_review_file(catalog: UPath, data: bytes) -> None:
    """Storing the same file again changes nothing, or repairs it."""
    mark_as_catalog(catalog)
    file = catalog / REVIEWS_FOLDER / _name_of(data)
    if not file.exists() or file.read_bytes() != data:
        write_whole(file, data)


def _name_of(data: bytes) -> str:
    return f"{file_digest(data)[:32]}.parquet"
