"""Files and folders by their location: a local path or a URI, which may lead into an archive or a Parquet file."""

import os
import re
import stat
import time
from functools import lru_cache, partial

from mining.collection.containers.archives import Archive, open_archive
from mining.collection.containers.memory import INDEXES
from mining.collection.containers.parquet import ParquetImages
from mining.collection.containers.ranges import StoredFile
from mining.collection.files import ARCHIVE_SUFFIXES, from_printable, is_archive_name, printable
from mining.io.outages import FileFault, MissingRoot, with_retries
from mining.io.storage import absolute

MAX_FILE_BYTES = 2 * 1024**3
_CONTAINER = re.compile(f"(?:{'|'.join(map(re.escape, (*ARCHIVE_SUFFIXES, '.parquet')))})(?=/)", re.IGNORECASE)
_REMOTE_VERSION_SECONDS = 60


def join(root: str, path: str) -> str:
    return path if "://" in path else os.path.join(root, path)  # noqa: PTH118 (keeps a URI's two slashes)


def read_file(location: str, limit: int | None = None) -> bytes:
    """A file's content, or its first `limit` bytes. Raises OSError for a fault of this file, or else `Outage`."""
    if inside := container_of(location):
        container, name = inside
        return container.read(name, _bytes_to_read(container.size(name), limit))
    return with_retries(partial(_read_remote if "://" in location else _read_local, location, limit), location)


def stored_file(location: str) -> StoredFile | None:
    """The file itself, or the container that it lies in. None for a folder. Raises FileNotFoundError."""
    for end in [*(match.end() for match in _CONTAINER.finditer(location)), len(location)]:
        if file := _describe(location[:end]):
            return file
    return None


def container_of(location: str, to_list: bool = False) -> tuple[Archive | ParquetImages, str] | None:
    """The container that a location leads into, and the name within it."""
    for match in _CONTAINER.finditer(location):
        outer = location[: match.end()]
        try:
            file = _describe(outer)
        except FileNotFoundError as error:
            raise MissingRoot(f"{printable(outer)} is gone. Put it back, and run the command again.") from error
        if file:  # A folder may have such a name too.
            container = INDEXES.get(file, partial(_open, file, to_list), lambda opened: opened.memory)
            return container, printable(location[match.end() :]).strip("/")
    return None


def archive_of(location: str) -> tuple[Archive, str] | None:
    """The archive that a location is or leads into, and the path within it."""
    inside = container_of(location + "/", to_list=True)
    return (inside[0], inside[1]) if inside and isinstance(inside[0], Archive) else None


def is_folder(location: str) -> bool:
    """An archive counts as one. Raises FileNotFoundError if there is nothing."""
    if stored_file(location) is None:
        return True
    if not (inside := archive_of(location)):
        return False
    archive, path = inside
    if path not in archive.members and path not in archive.folders:
        raise FileNotFoundError(location)
    return path not in archive.members


def names_in(location: str) -> list[str]:
    """The names in a folder or archive; none if there is no such folder."""

    def listed() -> list[str]:
        if "://" in location:
            return [entry.name for entry in absolute(location).iterdir()]
        return os.listdir(_on_disk(location))  # noqa: PTH208

    try:
        if inside := archive_of(location):
            return list(inside[0].folders.get(inside[1], ()))
        return [] if "\0" in location else with_retries(listed, location)
    except (OSError, MissingRoot):
        return []


def forget_remote_versions() -> None:
    _describe_remote.cache_clear()


def _open(file: StoredFile, to_list: bool) -> Archive | ParquetImages:
    return open_archive(file, to_list) if is_archive_name(file.location) else ParquetImages(file)


def _describe(location: str) -> StoredFile | None:
    if "://" in location:
        return _describe_remote(location, time.monotonic() // _REMOTE_VERSION_SECONDS)
    location = _on_disk(location)
    status = with_retries(partial(os.stat, location), location)
    return None if stat.S_ISDIR(status.st_mode) else StoredFile(location, status.st_size, str(status.st_mtime_ns))


@lru_cache(maxsize=4096)
def _describe_remote(location: str, period: float) -> StoredFile | None:
    path = absolute(location)
    facts = with_retries(lambda: path.fs.info(path.path), location)
    version = [facts.get(key) for key in ("ETag", "etag", "LastModified", "mtime", "created")]
    return None if facts["type"] == "directory" else StoredFile(location, facts["size"], str(version))


def _on_disk(path: str) -> str:
    return from_printable(path) if "\\x" in path and not os.path.lexists(path) else path


def _bytes_to_read(size: int, limit: int | None) -> int:
    if limit is None and size > MAX_FILE_BYTES:
        raise FileFault(f"too large: the limit is {MAX_FILE_BYTES // 1024**3} GiB a file")
    return size if limit is None else min(size, limit)


def _read_local(path: str, limit: int | None) -> bytes:
    status = os.stat(path := _on_disk(path))  # noqa: PTH116
    if not stat.S_ISREG(status.st_mode):  # Opening a pipe or a device could wait for ever.
        raise FileFault("not a file")
    with open(path, "rb") as stream:  # noqa: PTH123
        return stream.read(_bytes_to_read(status.st_size, limit))


def _read_remote(location: str, limit: int | None) -> bytes:
    path = absolute(location)
    with path.fs.open(path.path, "rb", cache_type="none") as stream:
        size = stream.seek(0, os.SEEK_END)
        stream.seek(0)
        return stream.read(_bytes_to_read(size, limit))
