"""Many cache entries in one object, for stores in which each request is slow.

A pack starts with a table of its entries. One index joins the tables of all packs, so a miss costs no request.
"""

import hashlib
import io
import threading
import zipfile
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
from upath import UPath

from mining.execution.background import helper_threads
from mining.io.digests import signed_name
from mining.io.storage import file_version, read_if_present, write_whole

PACK_SUFFIX = ".pack"
MOST_ENTRIES = 128
_ROW = np.dtype([("key", "<u8"), ("start", "<u8"), ("size", "<u4")])
_TABLE_BYTES = MOST_ENTRIES * _ROW.itemsize  # rows that are not used have the size 0
_INDEX_FILE = f"{signed_name('index-', 'packs')}.npz"


class Place(NamedTuple):
    pack: str  # its path in the cache's folder
    start: int
    size: int


def pack_entries(entries: Mapping[str, bytes]) -> tuple[str, bytes]:
    """A pack's path and content. The path comes from the keys, so a repeated shard leaves no second pack."""
    table, sizes = np.zeros(MOST_ENTRIES, _ROW), [len(entry) for entry in entries.values()]
    starts = _TABLE_BYTES + np.cumsum(sizes) - sizes
    table[: len(entries)] = list(zip(map(_short, entries), starts, sizes, strict=True))
    name = signed_name("", repr(list(zip(entries, sizes, strict=True))))
    return f"{name[:2]}/{name}{PACK_SUFFIX}", b"".join([table.tobytes(), *entries.values()])


class _Index(NamedTuple):
    packs: np.ndarray  # their paths, as bytes
    pack: np.ndarray  # for each entry, in the order of the keys: its pack's number
    key: np.ndarray
    start: np.ndarray
    size: np.ndarray

    @staticmethod
    def of(packs: np.ndarray, pack: np.ndarray, rows: np.ndarray) -> "_Index":
        order = np.argsort(rows["key"], kind="stable")
        return _Index(packs, pack[order].astype(np.uint32), *(rows[name][order] for name in ("key", "start", "size")))


_EMPTY = _Index.of(np.zeros(0, "S1"), np.zeros(0), np.zeros(0, _ROW))


class PackIndex:
    """What one process knows of the packs in a folder: the stored index, and the packs that it has written since."""

    def __init__(self, folder: UPath) -> None:
        self._folder, self._stored = folder, _EMPTY
        self._version: str | None = None  # of the file that `_stored` was read from
        self._own: dict[int, Place] = {}
        self._loading = threading.Lock()

    def find(self, key: str) -> Place | None:
        """Where the entry may be. Keys are shortened here, so its checksum decides."""
        index, short = self._stored, _short(key)
        if own := self._own.get(short):
            return own
        row = np.searchsorted(index.key, np.uint64(short), side="right") - 1  # the newest
        if row < 0 or index.key[row] != short:
            return None
        return Place(index.packs[index.pack[row]].decode(), int(index.start[row]), int(index.size[row]))

    def add(self, pack: str, content: bytes) -> None:
        self._own |= {key: Place(pack, start, size) for key, start, size in _table(content).tolist()}

    def refresh(self) -> None:
        """Load the stored index, if it has changed. That takes one request if it has not."""
        file = self._folder / _INDEX_FILE
        with self._loading:
            if (version := file_version(file)) != self._version:
                self._stored, self._version = _parse(read_if_present(file)), version

    def rebuild(self, packs: Iterable[str]) -> None:
        """Store an index of exactly these packs. If two jobs do so at once, the next call adds what was lost."""
        self.refresh()
        old, wanted = self._stored, np.array(sorted(packs), "S")
        is_kept, new = np.isin(old.packs, wanted), wanted[~np.isin(wanted, old.packs)]
        if is_kept.all() and not len(new):
            return
        kept = is_kept[old.pack]
        tables: list[np.ndarray] = [np.rec.fromarrays([old.key[kept], old.start[kept], old.size[kept]], _ROW)]
        numbers = [np.cumsum(is_kept)[old.pack[kept]] - 1]
        for number, table in enumerate(helper_threads().map(self._read_table, new), is_kept.sum()):
            tables.append(table)
            numbers.append(np.full(len(table), number))
        index = _Index.of(np.concatenate([old.packs[is_kept], new]), np.concatenate(numbers), np.concatenate(tables))
        np.savez(buffer := io.BytesIO(), **index._asdict())
        write_whole(self._folder / _INDEX_FILE, buffer.getvalue())
        self._stored, self._version, self._own = index, None, {}

    def _read_table(self, pack: bytes) -> np.ndarray:
        return _table(read_if_present(self._folder / pack.decode(), 0, _TABLE_BYTES) or b"")


def _parse(content: bytes | None) -> _Index:
    try:
        return _Index(**np.load(io.BytesIO(content or b"")))
    except (EOFError, ValueError, TypeError, zipfile.BadZipFile):  # absent or damaged; the packs have all that it held
        return _EMPTY


def _table(head: bytes) -> np.ndarray:
    rows = np.frombuffer(head, _ROW, MOST_ENTRIES if len(head) >= _TABLE_BYTES else 0)
    return rows[rows["size"] > 0]


def _short(key: str) -> int:
    return int.from_bytes(hashlib.blake2b(key.encode(), digest_size=8).digest(), "little")
