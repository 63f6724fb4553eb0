"""Whole-file writes and Parquet files, on a local path or an object store."""

import contextlib
import errno
import os
import re
import sys
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from upath import UPath

from mining.io import s3
from mining.io.outages import with_retries

Location = str | os.PathLike[str]

PARTIAL_FILE = re.compile(r"\.[0-9a-f]{32}\.partial")  # the name of a file while `write_whole` writes it
_WAITS_FOR_A_READER = (0.05, 0.2, 1, 4)  # seconds


def absolute(location: Location) -> UPath:
    """A path that means the same in every process, whatever its working folder."""
    path = UPath(location)
    if not is_local(path):
        options = s3.client_options() if path.protocol in ("s3", "s3a") and not path.storage_options else {}
        return UPath(path, use_listings_cache=False, **options)  # other processes write there too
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
        with_retries(lambda: path.write_bytes(data), str(path), "write")  # an object appears at once
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with naming_in_errors(path):
            partial.write_bytes(data)
        replace_file(partial.path, path.path)
    finally:
        partial.unlink(missing_ok=True)


def replace_file(source: Location, target: Location) -> None:
    """Rename a local file over another. Windows refuses that while the other is open, so there it waits a little."""
    for wait in _WAITS_FOR_A_READER if sys.platform == "win32" else ():
        with contextlib.suppress(PermissionError):
            return os.replace(source, target)  # noqa: PTH105
        time.sleep(wait)
    os.replace(source, target)  # noqa: PTH105


def read_if_present(path: UPath, start: int | None = None, end: int | None = None) -> bytes | None:
    """A file's content, or a range of it, in one request. None if there is no such file or range."""

    def read() -> bytes | None:
        try:
            return path.fs.cat_file(path.path, start=start, end=end)
        except OSError as error:
            if isinstance(error, FileNotFoundError) or (start and error.errno == errno.EINVAL):
                return None
            raise

    return with_retries(read, str(path))


def file_version(path: UPath) -> str:
    """Text that changes when the file does, and is empty if there is none."""
    try:
        listed = with_retries(lambda: path.fs.info(path.path), str(path))
    except FileNotFoundError:
        return ""
    return repr((listed["size"], listed.get("ETag"), last_modified(listed)))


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
    def read() -> pa.Table:
        with path.open("rb") as file:
            # An Arrow thread that lets go of a Python buffer while the interpreter exits aborts the process.
            return pq.ParquetFile(file, pre_buffer=False).read(columns, use_threads=False)

    return read() if is_local(path) else with_retries(read, str(path))
