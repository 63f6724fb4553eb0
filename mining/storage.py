"""Whole-file writes and Parquet files, on a local path or an object store."""

import os
import uuid
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.parquet as pq
from upath import UPath


def absolute(location: str | os.PathLike[str]) -> UPath:
    """A path that means the same in every process, whatever its working folder."""
    path = UPath(location)
    return UPath(os.path.abspath(path.expanduser())) if is_local(path) else path  # noqa: PTH100 (keeps links)


def is_local(path: UPath) -> bool:
    return path.protocol == ""


def write_whole(path: UPath, data: bytes) -> None:
    """Readers see all of `data` or none of it, so repeating a write is harmless."""
    if not is_local(path):
        path.write_bytes(data)  # an object appears at once
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        partial.write_bytes(data)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_table(path: UPath, table: pa.Table) -> None:
    buffer = pa.BufferOutputStream()
    pq.write_table(table, buffer, compression="zstd", row_group_size=128 * 1024)
    write_whole(path, buffer.getvalue().to_pybytes())


def read_table(path: UPath, columns: Sequence[str] | None = None) -> pa.Table:
    with path.open("rb") as file:
        return pq.ParquetFile(file).read(columns)
