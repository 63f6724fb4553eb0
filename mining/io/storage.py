"""Whole-file writes and Parquet files, on a local path or an object store."""

import contextlib
import os
import re
import uuid
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from upath import UPath

Location = str | os.PathLike[str]

PARTIAL_FILE = re.compile(r"\.[0-9a-f]{32}\.partial")  # the name of a file while `write_whole` writes it


def absolute(location: Location) -> UPath:
    """A path that means the same in every process, whatever its working folder."""
    path = UPath(location)
    if not is_local(path):
        return UPath(path, use_listings_cache=False)  # other processes write there too
    return UPath(os.path.abspath(Path(path.path).expanduser()))  # noqa: PTH100 (keeps links)


def storage_errors() -> tuple[type[Exception], ...]:
    """For an `except`. S3's client reports missing credentials and lost connections with errors of its own."""
    from botocore.exceptions import BotoCoreError

    return OSError, BotoCoreError


def is_local(path: UPath) -> bool:
    return path.protocol in ("", "file", "local")


def write_whole(path: UPath, data: bytes) -> None:
    """Readers see all of `data` or none of it, so repeating a write is harmless."""
    if not is_local(path):
        path.write_bytes(data)  # an object appears at once
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with naming_in_errors(path):
            partial.write_bytes(data)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def naming_in_errors(path: Location | UPath) -> Iterator[None]:
    """Add `path` to an OSError that names no file, such as that of a write to a full disk."""
    try:
        yield
    except OSError as error:
        if error.errno is not None and error.filename is None:
            error.filename = str(path)
        raise


def remove_folder(folder: UPath) -> None:
    """For scratch, which another job may be removing too."""
    with contextlib.suppress(OSError):
        folder.fs.rm(folder.path, recursive=True)


def last_modified(listed: Mapping[str, Any]) -> float:
    """The time at which an entry in a file system's listing last changed, in seconds since 1970."""
    time = next(listed[name] for name in ("mtime", "LastModified", "last_modified", "created") if name in listed)
    return time if isinstance(time, float) else time.timestamp()


def write_table(path: UPath, table: pa.Table) -> None:
    write_whole(path, as_parquet(table))


def as_parquet(table: pa.Table) -> bytes:
    buffer = pa.BufferOutputStream()
    pq.write_table(table, buffer, compression="zstd", row_group_size=128 * 1024)
    return buffer.getvalue().to_pybytes()


def read_table(path: UPath, columns: Sequence[str] | None = None) -> pa.Table:
    with path.open("rb") as file:
        # An Arrow thread that lets go of a Python buffer while the interpreter exits aborts the process.
        return pq.ParquetFile(file, pre_buffer=False).read(columns, use_threads=False)
