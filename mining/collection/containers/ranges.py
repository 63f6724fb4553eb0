"""Reading parts of a large file, with few requests if it is remote."""

import io
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import IO, Any, cast

from mining.collection.containers.memory import BLOCKS
from mining.io.outages import with_retries
from mining.io.storage import absolute

ReadRange = Callable[[int, int], bytes]  # from a start and a size; gives less only at the end of the file

_BLOCK_BYTES = 4 * 2**20
_REQUEST_BYTES = 128 * 2**10  # what a request's delay is worth


class _Credit:
    """How many more bytes may be downloaded on the chance that they are wanted next. Each read earns some.

    So neighbouring reads share a download, and scattered reads fetch at most about three times what they use.
    """

    most = 64 * 2**20

    def __init__(self) -> None:
        self._bytes = self.most

    def earn(self, size: int) -> None:
        self._bytes = min(self._bytes + 2 * size + _REQUEST_BYTES, self.most)

    def spend(self, size: int) -> bool:
        if affordable := size <= self._bytes:
            self._bytes -= size
        return affordable


_credit = _Credit()


@dataclass(frozen=True)
class StoredFile:
    """One version of a local or remote file."""

    location: str
    size: int
    version: str

    @property
    def is_remote(self) -> bool:
        return "://" in self.location

    def read(self, start: int, size: int, in_order: bool = False) -> bytes:
        """`in_order` promises that the caller goes through the whole file."""
        size = min(size, self.size - start)
        if size <= 0 or start < 0:
            return b""
        if self.is_remote and size < _BLOCK_BYTES:
            _credit.earn(size)
            numbers = range(start // _BLOCK_BYTES, (start + size - 1) // _BLOCK_BYTES + 1)
            missing = sum((self, number) not in BLOCKS for number in numbers)
            if in_order or _credit.spend(missing * min(_BLOCK_BYTES, self.size)):
                return from_blocks(self._block, _BLOCK_BYTES, start, size)
        return self._fetch(start, size)

    def _block(self, number: int) -> bytes:
        return BLOCKS.get((self, number), partial(self._fetch, number * _BLOCK_BYTES, _BLOCK_BYTES), len)

    def _fetch(self, start: int, size: int) -> bytes:
        def fetch() -> bytes:
            if self.is_remote:
                path = absolute(self.location)
                return path.fs.cat_file(path.path, start=start, end=min(start + size, self.size))
            with open(self.location, "rb") as stream:  # noqa: PTH123 (pathlib would double the time of a small read)
                stream.seek(start)
                return stream.read(size)

        return with_retries(fetch, self.location)


def from_blocks(block: Callable[[int], bytes], block_bytes: int, start: int, size: int) -> bytes:
    """A range of a file that is given as numbered blocks, of which only the last is short."""
    parts = []
    while size > 0:
        offset = start % block_bytes
        if not (part := block(start // block_bytes)[offset : offset + size]):
            break
        parts.append(part)
        start, size = start + len(part), size - len(part)
    return b"".join(parts)


def buffered(read: ReadRange) -> ReadRange:
    """For one thread that makes small reads close to each other."""
    first, data = 0, b""

    def read_buffered(start: int, size: int) -> bytes:
        nonlocal first, data
        if not first <= start <= first + len(data) - size:
            first, data = start, read(start, max(size, io.DEFAULT_BUFFER_SIZE))
        return data[start - first : start - first + size]

    return read_buffered


def as_stream(read: ReadRange, size: int = 0) -> IO[bytes]:
    """For libraries that take an open file. `size` is needed by those that seek from the end."""
    return cast(IO[bytes], _Stream(read, size))


class _Stream(io.RawIOBase):
    def __init__(self, read: ReadRange, size: int) -> None:
        self._read, self._size, self._position = read, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max((0, self._position, self._size)[whence] + offset, 0)
        return self._position

    def read(self, size: Any = -1) -> bytes:
        data = self._read(self._position, self._size - self._position if size is None or size < 0 else size)
        self._position += len(data)
        return data
