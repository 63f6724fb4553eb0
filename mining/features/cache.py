"""A bounded store of arrays by key, shared by processes and by runs."""

import contextlib
import os
import re
import time
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import safetensors.numpy
from upath import UPath

from mining.errors import InputError
from mining.io.digests import is_signed, signed_name
from mining.io.storage import PARTIAL_FILE, absolute, is_local, last_modified, write_whole

DEFAULT_GIGABYTES = 10.0
_SUFFIX = ".features"
_CHECKSUM_BYTES = 4
_IN_SUBFOLDER = re.compile(r"[0-9a-f]{2}/([^/]+)")
_UNSIGNED_ENTRY = re.compile(r"[0-9a-f]{40}\.features")  # as version 0.1.0 named them
_PARTIAL_FILE_SECONDS = 3600  # no write takes this long, so its job was killed
_CHECKS_PER_BUDGET = 20
_CHECKS_A_WRITER = 5  # each lists the whole cache; between them, all writers together add a fifth of the budget
_SAMPLED_FOLDERS = 8  # of 256, among which keys fall at random
_FEWEST_SAMPLED = 100
_SMALL_ADDITION, _CLEARLY_UNDER = 0.005, 0.7  # shares of the budget


@dataclass
class _Usage:
    unchecked_bytes: int = 0
    full: bool = False


# Kept by process, since a worker gets a fresh copy of the cache object with every task.
_usage: dict["FeatureCache", _Usage] = {}


@dataclass(frozen=True)
class FeatureCache:
    """Evicts the least recently used entries, but none that this job has used: a full cache stops growing instead.

    Plain LRU would cycle through a collection larger than the budget and never hit.
    """

    folder: UPath
    budget_bytes: int
    opened: float = field(default_factory=time.time)
    writers: int = 1  # processes that fill it at once, none of which knows what the others have added

    @staticmethod
    def from_environment() -> "FeatureCache":
        default = UPath(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "fieldmark")
        gigabytes = os.environ.get("FIELDMARK_CACHE_GB") or DEFAULT_GIGABYTES
        try:
            budget = int(float(gigabytes) * 1e9)
        except (ValueError, OverflowError):
            budget = -1
        if budget < 0:
            raise InputError(f"FIELDMARK_CACHE_GB must be a number of gigabytes, not {gigabytes!r}.")
        return FeatureCache(absolute(os.environ.get("FIELDMARK_CACHE") or str(default)), budget)

    def get(self, key: str) -> dict[str, np.ndarray] | None:
        """The arrays that were put under `key`, or None if the entry is missing or damaged."""
        path = self._path(key)
        try:
            stored = path.read_bytes()
        except OSError:
            return None
        data = stored[:-_CHECKSUM_BYTES]
        if not data or stored[-_CHECKSUM_BYTES:] != _checksum(key, data):
            return None
        if is_local(path):
            with contextlib.suppress(OSError):  # a read-only cache still serves
                os.utime(str(path))
        return safetensors.numpy.load(data)

    def put(self, key: str, arrays: dict[str, np.ndarray]) -> None:
        usage = _usage.setdefault(self, _Usage())
        data = safetensors.numpy.save(arrays)
        usage.unchecked_bytes += len(data)
        step = self.budget_bytes // max(_CHECKS_PER_BUDGET, _CHECKS_A_WRITER * self.writers)
        if not usage.full and usage.unchecked_bytes > step:
            usage.unchecked_bytes = 0
            usage.full = not self.make_room(len(data) + step)
        if not usage.full:
            with contextlib.suppress(OSError):  # a full disk costs time later, not this job
                write_whole(self._path(key), data + _checksum(key, data))

    def trim(self) -> None:
        """After a job. Listing a large cache takes seconds, so a job that added little asks a few folders first."""
        added = _usage.get(self, _Usage()).unchecked_bytes
        folders = [f"{self.folder.path}/{number:02x}" for number in range(_SAMPLED_FOLDERS)]
        sizes = [entry["size"] for folder in folders for entry in self.folder.fs.find(folder, detail=True).values()]
        has_room = (
            len(sizes) >= _FEWEST_SAMPLED and sum(sizes) * 256 / len(folders) < _CLEARLY_UNDER * self.budget_bytes
        )
        if added > _SMALL_ADDITION * self.budget_bytes or not has_room:
            self.make_room()

    def make_room(self, wanted_bytes: int = 0) -> bool:
        """Evict until `wanted_bytes` fit in the budget, and say whether they do."""
        entries = sorted(self._entries())
        excess = sum(size for _, size, _ in entries) + wanted_bytes - self.budget_bytes
        for last_used, size, path in entries:
            if excess <= 0 or last_used >= self.opened:
                break
            self._remove(path)
            excess -= size
        return excess <= 0

    def _entries(self) -> Iterator[tuple[float, int, str]]:
        """The last use, size and path of each entry. Removes leftovers, and passes over the user's own files."""
        start = len(self.folder.path.rstrip("/")) + 1
        for path, listed in self.folder.fs.find(self.folder.path, detail=True).items():
            if not (inside := _IN_SUBFOLDER.fullmatch(path[start:])):
                continue
            name, last_used = inside[1], last_modified(listed)
            if is_signed(name.removesuffix(_SUFFIX)) or self._is_unsigned_entry(path, name):
                yield last_used, listed["size"], path
            elif PARTIAL_FILE.fullmatch(name) and time.time() - last_used > _PARTIAL_FILE_SECONDS:
                self._remove(path)

    def _is_unsigned_entry(self, path: str, name: str) -> bool:
        """Such an entry is never read, but still takes up room. Its header shows that it is one."""
        with contextlib.suppress(OSError):
            if _UNSIGNED_ENTRY.fullmatch(name):
                return b'"maps":{"dtype":"F16"' in self.folder.fs.cat_file(path, start=0, end=1024)
        return False

    def _remove(self, path: str) -> None:
        with contextlib.suppress(OSError):  # another process may be evicting too
            self.folder.fs.rm_file(path)

    def _path(self, key: str) -> UPath:
        name = signed_name("", key)
        return self.folder / f"{name[:2]}/{name}{_SUFFIX}"


def _checksum(key: str, data: bytes) -> bytes:
    """CRC-32. It covers the key too, so that one entry's content never passes for another's."""
    return zlib.crc32(data, zlib.crc32(key.encode())).to_bytes(_CHECKSUM_BYTES, "little")
