"""A bounded store of arrays by key, shared by processes and by runs."""

import contextlib
import os
import re
import threading
import time
import uuid
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

import safetensors.numpy
from upath import UPath

from mining.errors import InputError
from mining.execution.background import write_behind
from mining.features.maps import Arrays
from mining.features.packs import MOST_ENTRIES, PACK_SUFFIX, PackIndex, pack_entries
from mining.io.digests import is_signed, signed_name
from mining.io.outages import with_retries
from mining.io.storage import PARTIAL_FILE, absolute, is_local, last_modified, read_if_present, write_whole

DEFAULT_GIGABYTES = 10.0
_SUFFIX = ".features"
_USED_SUFFIX = ".used"  # an object's time cannot be changed, so an empty object beside it tells of its last use
_MARKER_PREFIX = ".marker-"
_CHECKSUM_BYTES = 4
_IN_SUBFOLDER = re.compile(r"[0-9a-f]{2}/([^/]+)")
_UNSIGNED_ENTRY = re.compile(r"[0-9a-f]{40}\.features")  # as version 0.1.0 named them
_PARTIAL_FILE_SECONDS = 3600  # no write takes this long, so its job was killed
_PACK_BYTES = 16 * 2**20
_HEADROOM = 0.05  # the share of the budget that all writers together may add between two listings of a full cache
_REMOTE_WRITERS = 64  # assumed at least, since a cluster may grow
_SAMPLED_FOLDERS = 8  # of 256, among which keys fall at random
_FEWEST_SAMPLED = 100
_SMALL_ADDITION, _CLEARLY_UNDER = 0.005, 0.7  # shares of the budget


class _File(NamedTuple):
    last_used: float
    size: int
    path: str


@dataclass
class _Usage:
    allowance: float  # how many bytes this process may add before it lists the cache again
    added: int = 0
    full: bool = False
    used: set[str] = field(default_factory=set)  # remote files whose use is recorded
    unwritten: dict[str, bytes] = field(default_factory=dict)  # entries on their way to the store, by key
    lock: threading.Lock = field(default_factory=threading.Lock)


# Kept by process, since a worker gets a fresh copy of the cache object with every task.
_usages: dict["FeatureCache", _Usage] = {}
_pack_index = cache(PackIndex)


@dataclass(frozen=True)
class FeatureCache:
    """Evicts the least recently used entries, but none that this job has used: a full cache stops growing instead.

    Plain LRU would cycle through a collection larger than the budget and never hit. A local folder that cannot be
    read or written only costs time. A remote store that fails raises `Outage`.
    """

    folder: UPath
    budget_bytes: int
    opened: float = field(default_factory=time.time)
    writers: int = field(default=1, compare=False)  # processes that fill it at once, unaware of each other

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

    def __reduce__(self) -> tuple[Any, ...]:
        """Without `_packs`, so that a worker looks for a newer index with each item of work."""
        return FeatureCache, (self.folder, self.budget_bytes, self.opened, self.writers)

    def get(self, key: str) -> Arrays | None:
        """The arrays that were `put` under `key`, or None if the entry is missing or damaged."""
        return _decoded(key, self._read(self._path(key)))

    def put(self, key: str, arrays: Arrays) -> None:
        """As a file of its own, which every process finds at once."""
        self._write(self._path(key), _encoded(key, arrays))

    def get_features(self, key: str) -> Arrays | None:
        """As `get`, for what `put_features` stored."""
        if unwritten := self._usage.unwritten.get(key):
            return _decoded(key, unwritten)
        if is_local(self.folder):
            return self.get(key)
        if (place := self._packs.find(key)) is None:
            return None
        return _decoded(key, self._read(self.folder / place.pack, place.start, place.start + place.size))

    def put_features(self, entries: Mapping[str, Arrays]) -> None:
        """Behind the caller's back. A remote store gets packs, which other processes find after `index_packs`."""
        if self._usage.full:
            return
        encoded = ((key, _encoded(key, arrays)) for key, arrays in entries.items())
        for group in _groups(encoded, 1 if is_local(self.folder) else MOST_ENTRIES):
            self._usage.unwritten.update(group)
            write_behind(partial(self._write_group, group), sum(map(len, group.values())))

    def index_packs(self) -> None:
        """Make all packs known to all processes. The driver calls this between stages."""
        if not is_local(self.folder):
            start = len(self.folder.path.rstrip("/")) + 1
            self._packs.rebuild(file.path[start:] for file in self._files() if file.path.endswith(PACK_SUFFIX))

    def marker(self) -> UPath:
        """A lasting file with a random name. A machine that sees it has this cache, and not its own at that path."""
        found = with_retries(partial(self.folder.fs.glob, f"{self.folder.path}/{_MARKER_PREFIX}*"), str(self.folder))
        marker = self.folder / (min(found).rpartition("/")[2] if found else _MARKER_PREFIX + uuid.uuid4().hex)
        if not found:
            self._write(marker, b"", counted=False)
        return marker

    def trim(self) -> None:
        """After a job. Listing a large cache takes seconds, so a job that added little asks a few folders first."""
        if self._usage.added > _SMALL_ADDITION * self.budget_bytes or not self._has_clear_room():
            self.make_room()

    def make_room(self, wanted_bytes: float = 0) -> int:
        """Evict until `wanted_bytes` fit in the budget, if that can be done. Gives how many bytes are then free."""
        files = sorted(self._files())
        free = self.budget_bytes - sum(file.size for file in files)
        opened = self.opened if is_local(self.folder) else int(self.opened)  # S3 lists whole seconds
        for file in files:
            if free >= wanted_bytes or file.last_used >= opened:
                break
            self._remove(file.path)
            free += file.size
        return free

    @property
    def _usage(self) -> _Usage:
        if self not in _usages:
            _usages.setdefault(self, _Usage(_HEADROOM * self.budget_bytes / self._writers))
        return _usages[self]

    @property
    def _writers(self) -> int:
        return self.writers if is_local(self.folder) else max(self.writers, _REMOTE_WRITERS)

    @cached_property
    def _packs(self) -> PackIndex:
        (packs := _pack_index(self.folder)).refresh()
        return packs

    def _read(self, path: UPath, start: int | None = None, end: int | None = None) -> bytes | None:
        if is_local(path):
            with contextlib.suppress(OSError):  # a read-only cache still serves
                os.utime(str(path))
            with contextlib.suppress(OSError):
                return path.read_bytes()
            return None
        stored = read_if_present(path, start, end)
        if stored and path.path not in self._usage.used:
            self._usage.used.add(path.path)
            self._write(path.with_name(path.name + _USED_SUFFIX), b"", counted=False)
        return stored

    def _write_group(self, entries: Mapping[str, bytes]) -> None:
        try:
            if is_local(self.folder):
                for key, entry in entries.items():
                    self._write(self._path(key), entry)
            else:
                pack, content = pack_entries(entries)
                if self._write(self.folder / pack, content):
                    self._packs.add(pack, content)
        finally:
            for key in entries:
                self._usage.unwritten.pop(key, None)

    def _write(self, path: UPath, content: bytes, counted: bool = True) -> bool:
        """Says whether it was written."""
        if counted and not self._reserve(len(content)):
            return False
        try:
            write_whole(path, content)
        except OSError:
            if not is_local(path):
                raise
            return False  # a full disk costs time later, not this job
        return True

    def _reserve(self, size: int) -> bool:
        """Whether `size` more bytes fit, even if all other writers use up their allowances."""
        usage, headroom = self._usage, _HEADROOM * self.budget_bytes
        with usage.lock:
            if size > usage.allowance and not usage.full:
                free = self.make_room(size + headroom) - size
                usage.full, usage.allowance = free < headroom, size + max(free / 2, headroom) / self._writers
            usage.allowance -= size
            usage.added += size
            return not usage.full

    def _has_clear_room(self) -> bool:
        folders = [f"{self.folder.path}/{number:02x}" for number in range(_SAMPLED_FOLDERS)]
        sizes = [entry["size"] for folder in folders for entry in self._list(folder).values()]
        return len(sizes) >= _FEWEST_SAMPLED and sum(sizes) * 256 / len(folders) < _CLEARLY_UNDER * self.budget_bytes

    def _list(self, folder: str) -> dict[str, Any]:
        find = partial(self.folder.fs.find, folder, detail=True)
        return find() if is_local(self.folder) else with_retries(find, str(self.folder))

    def _files(self) -> Iterator[_File]:
        """The entries and packs. Removes leftovers, and passes over the user's own files."""
        start, listing = len(self.folder.path.rstrip("/")) + 1, self._list(self.folder.path)
        for path, listed in listing.items():
            if not (inside := _IN_SUBFOLDER.fullmatch(path[start:])):
                continue
            name, changed = inside[1], last_modified(listed)
            if name.endswith(_USED_SUFFIX):
                if _is_entry(name.removesuffix(_USED_SUFFIX)) and path.removesuffix(_USED_SUFFIX) not in listing:
                    self._remove(path)
            elif _is_entry(name) or self._is_unsigned_entry(path, name):
                yield _File(max(changed, last_modified(listing.get(path + _USED_SUFFIX, listed))), listed["size"], path)
            elif PARTIAL_FILE.fullmatch(name) and time.time() - changed > _PARTIAL_FILE_SECONDS:
                self._remove(path)

    def _is_unsigned_entry(self, path: str, name: str) -> bool:
        """Such an entry is never read, but still takes up room. Its header shows that it is one."""
        with contextlib.suppress(OSError):
            if _UNSIGNED_ENTRY.fullmatch(name):
                return b'"maps":{"dtype":"F16"' in self.folder.fs.cat_file(path, start=0, end=1024)
        return False

    def _remove(self, path: str) -> None:
        remove = partial(self.folder.fs.rm_file, path)
        with contextlib.suppress(OSError):  # another process may be evicting too
            remove() if is_local(self.folder) else with_retries(remove, str(self.folder), "remove files from")

    def _path(self, key: str) -> UPath:
        name = signed_name("", key)
        return self.folder / f"{name[:2]}/{name}{_SUFFIX}"


def _is_entry(name: str) -> bool:
    return name.endswith((_SUFFIX, PACK_SUFFIX)) and is_signed(name.rpartition(".")[0])


def _groups(entries: Iterable[tuple[str, bytes]], most: int) -> Iterator[dict[str, bytes]]:
    group: dict[str, bytes] = {}
    for key, entry in entries:
        group[key] = entry
        if len(group) == most or sum(map(len, group.values())) >= _PACK_BYTES:
            yield group
            group = {}
    if group:
        yield group


def _encoded(key: str, arrays: Arrays) -> bytes:
    data = safetensors.numpy.save(arrays)
    return data + _checksum(key, data)


def _decoded(key: str, stored: bytes | None) -> Arrays | None:
    if not stored or not (data := stored[:-_CHECKSUM_BYTES]) or stored[-_CHECKSUM_BYTES:] != _checksum(key, data):
        return None
    return safetensors.numpy.load(data)


def _checksum(key: str, data: bytes) -> bytes:
    """CRC-32. It covers the key too, so that one entry's content never passes for another's."""
    return zlib.crc32(data, zlib.crc32(key.encode())).to_bytes(_CHECKSUM_BYTES, "little")
