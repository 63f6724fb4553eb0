"""A bounded store of arrays by key, shared by processes and by runs."""

import contextlib
import os
import time
from dataclasses import dataclass, field

import numpy as np
import safetensors.numpy
from upath import UPath

from mining.errors import InputError
from mining.io.storage import absolute, is_local, last_modified, write_whole

DEFAULT_GIGABYTES = 10.0
_SUFFIX = ".features"
_CHECKS_PER_BUDGET = 20
_CHECKS_A_WRITER = 5  # each lists the whole cache; between them, all writers together add a fifth of the budget
_SAMPLED_FOLDERS = 8  # of 256, among which keys fall at random
_FEWEST_SAMPLED = 100
_LITTLE, _CLEARLY_UNDER = 0.005, 0.7  # of the budget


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
        path = self._path(key)
        try:
            arrays = safetensors.numpy.load(path.read_bytes())
        except (OSError, safetensors.SafetensorError):
            return None
        if is_local(path):
            with contextlib.suppress(OSError):  # a read-only cache still serves
                os.utime(str(path))
        return arrays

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
                write_whole(self._path(key), data)

    def trim(self) -> None:
        """After a job. Listing a large cache takes seconds, so a job that added little asks a few folders first."""
        added = _usage.get(self, _Usage()).unchecked_bytes
        folders = [f"{self.folder.path}/{number:02x}" for number in range(_SAMPLED_FOLDERS)]
        sizes = [entry["size"] for folder in folders for entry in self.folder.fs.find(folder, detail=True).values()]
        has_room = (
            len(sizes) >= _FEWEST_SAMPLED and sum(sizes) * 256 / len(folders) < _CLEARLY_UNDER * self.budget_bytes
        )
        if added > _LITTLE * self.budget_bytes or not has_room:
            self.make_room()

    def make_room(self, wanted_bytes: int = 0) -> bool:
        """Evict until `wanted_bytes` fit in the budget, and say whether they do."""
        filesystem = self.folder.fs
        found = filesystem.find(self.folder.path, detail=True)
        entries = sorted((last_modified(f), f["size"], name) for name, f in found.items() if name.endswith(_SUFFIX))
        excess = sum(size for _, size, _ in entries) + wanted_bytes - self.budget_bytes
        for last_used, size, name in entries:
            if excess <= 0 or last_used >= self.opened:
                break
            with contextlib.suppress(OSError):  # another process may be evicting too
                filesystem.rm_file(name)
            excess -= size
        return excess <= 0

    def _path(self, key: str) -> UPath:
        return self.folder / f"{key[:2]}/{key}{_SUFFIX}"
