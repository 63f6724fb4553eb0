"""Where the members of a tar file lie, kept in the cache so that only one process has to go through the file."""

import gzip
import os
import zlib
from contextlib import suppress

import msgspec
from upath import UPath

from mining.collection.containers.ranges import StoredFile
from mining.io.digests import digest
from mining.io.storage import absolute, storage_errors, write_whole

Index = dict[str, tuple[int, int]]  # each member's start and size

_WORTH_KEEPING_FROM = 32 * 2**20  # bytes of a local file


def load_index(file: StoredFile) -> Index | None:
    with suppress(*storage_errors(), EOFError, zlib.error, msgspec.DecodeError):
        return msgspec.msgpack.decode(gzip.decompress(_path(file).read_bytes()), type=Index)
    return None


def save_index(file: StoredFile, index: Index) -> None:
    if file.is_remote or file.size >= _WORTH_KEEPING_FROM:
        with suppress(*storage_errors()):  # Without it, reading is only slower.
            write_whole(_path(file), gzip.compress(msgspec.msgpack.encode(index), compresslevel=1))


def _path(file: StoredFile) -> UPath:
    cache = os.environ.get("FIELDMARK_CACHE") or f"{os.environ.get('XDG_CACHE_HOME') or '~/.cache'}/fieldmark"
    return absolute(cache) / "tar-indexes" / digest(file.location, file.size, file.version)
