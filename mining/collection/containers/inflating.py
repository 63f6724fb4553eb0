"""Reading any part of a compressed file, within limits on how far it may inflate."""

import bz2
import gzip
import io
import lzma
import zlib
from functools import partial
from typing import Any

from mining.collection.containers.memory import BLOCKS
from mining.collection.containers.ranges import ReadRange, StoredFile, as_stream, from_blocks
from mining.errors import InputError
from mining.io.outages import FileFault

MAX_RATIO = 100
ANY_RATIO_UP_TO = 128 * 2**20
INFLATION_LIMIT = f"above {ANY_RATIO_UP_TO >> 20} MiB, the limit is {MAX_RATIO} times the packed size"
MAX_SOLID_BYTES = 256 * 2**20

_GZIP = 16 + zlib.MAX_WBITS
_INPUT_BYTES = 32 * 2**10
_CHECKPOINT_BYTES = 40 * 2**10 + _INPUT_BYTES  # zlib's state, and the input that it has not used
_MAX_CHECKPOINTS = 2048


def inflates_too_far(packed: int, inflated: int) -> bool:
    return inflated > max(ANY_RATIO_UP_TO, MAX_RATIO * packed)


def check_inflation(file: StoredFile, packed: int, inflated: int) -> None:
    if inflates_too_far(packed, inflated):
        raise InputError(f"{file.location} inflates too far: {INFLATION_LIMIT}.")


def gunzipped(data: bytes, limit: int | None = None) -> bytes:
    """The content of a .gz file, or its first `limit` bytes. Raises OSError."""
    try:
        with gzip.open(io.BytesIO(data)) as stream:
            parts, size = [], 0
            while (limit is None or size < limit) and (part := stream.read(2**20)):
                parts.append(part)
                if inflates_too_far(len(data), size := size + len(part)):
                    raise FileFault(f"inflates too far: {INFLATION_LIMIT}")
    except (EOFError, zlib.error) as error:
        raise FileFault("cut short or damaged") from error
    return b"".join(parts)[:limit]


def inflated(file: StoredFile) -> tuple[ReadRange, int] | None:
    """A reader of the inflated content, and the memory that it needs. None if the file is not compressed."""
    start = file.read(0, 10)
    if start.startswith(b"\x1f\x8b"):
        blocks = _Gzip(file)
        return blocks.read, (1 + file.size // blocks.block_bytes) * _CHECKPOINT_BYTES
    is_bzip2 = start.startswith(b"BZh") and start[4:] == b"1AY&SY"
    if not is_bzip2 and not start.startswith(b"\xfd7zXZ\0"):
        return None
    # These two cannot start in the middle, so the whole content stays in memory.
    stream = as_stream(partial(file.read, in_order=True), file.size)
    content = bytearray()
    with bz2.open(stream) if is_bzip2 else lzma.open(stream) as reader:
        while file.size <= MAX_SOLID_BYTES >= len(content) and (part := reader.read(2**22)):
            content += part
            check_inflation(file, file.size, len(content))
    if max(file.size, len(content)) > MAX_SOLID_BYTES:
        raise InputError(
            f"{file.location} is too large to read in place. The limit for bzip2 and xz is "
            f"{MAX_SOLID_BYTES >> 20} MiB. Unpack it, or repack it as zip, tar or tar.gz."
        )
    return lambda start, size: bytes(content[start : start + size]), len(content)


class _Gzip:
    """Keeps zlib's state at the start of every block, so that after one pass any block can be inflated alone."""

    def __init__(self, file: StoredFile) -> None:
        self._file = file
        self.block_bytes = max(2**20, file.size // _MAX_CHECKPOINTS)
        self._checkpoints: dict[int, tuple[int, Any]] = {0: (0, zlib.decompressobj(_GZIP))}

    def read(self, start: int, size: int) -> bytes:
        return from_blocks(self._block, self.block_bytes, start, size)

    def _block(self, number: int) -> bytes:
        for earlier in range(len(self._checkpoints) - 1, number):
            if len(self._inflate(earlier)) < self.block_bytes:
                return b""
        return BLOCKS.get((self, number), partial(self._inflate, number), len)

    def _inflate(self, number: int) -> bytes:
        position, saved = self._checkpoints[number]
        state, parts, wanted = saved.copy(), [], self.block_bytes
        while wanted:
            packed = self._file.read(position, _INPUT_BYTES, in_order=number + 1 not in self._checkpoints)
            if state.eof:
                if not packed.strip(b"\0"):
                    break
                state = zlib.decompressobj(_GZIP)  # Several gzip files may be joined end to end.
            parts.append(state.decompress(packed, wanted))
            if not packed and not parts[-1]:
                raise EOFError("it is cut short")
            wanted -= len(parts[-1])
            position += len(packed) - len(state.unused_data if state.eof else state.unconsumed_tail)
        check_inflation(self._file, position, (number + 1) * self.block_bytes - wanted)
        self._checkpoints[number + 1] = position, state
        return b"".join(parts)
