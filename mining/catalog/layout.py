"""Finding the finished runs in a catalog's folder, and the later scans of each."""

import contextlib
import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import safetensors.numpy
from upath import UPath

from mining.catalog.run_settings import stored_settings
from mining.catalog.schema import (
    FINISHED_MARKER,
    FORMAT_VERSION,
    PATTERNS_FILE,
    RUN_FILE,
    RUNS,
    RUNS_FOLDER,
    SCANS_FOLDER,
)
from mining.errors import InputError, Outage
from mining.io.outputs import CATALOG_MARKER
from mining.io.storage import read_table
from mining.settings import Settings

_FILE_NAME = re.compile(r"\w[\w.-]*")
_LATER_COLUMNS = {"view_plan", "audit"}  # of the runs table, since format 1

# Of a later scan, in place of the run's `category_notes`.
NOTES_FILE = "notes.parquet"
NOTES = pa.schema({"category": pa.string(), "note": pa.string()})


class Damaged(InputError):
    """A file of a catalog is missing, or is not as it was written."""

    @staticmethod
    def at(file: UPath, fault: object) -> "Damaged":
        return Damaged(
            f"The catalog is damaged: cannot read {file} ({fault}). "
            f"Merge in a good copy, or delete {file.parent} and mine again."
        )


@dataclass(frozen=True)
class StoredFiles:
    """The immutable files of a run or of a later scan, as its finished.json lists them."""

    folder: UPath
    finished: datetime
    files: list[str]
    digests: Mapping[str, str] = field(default_factory=dict)  # by file name; format 1 has none

    @cached_property
    def is_empty(self) -> bool:
        """Whether its patterns table has no rows. Damage is not emptiness: it is reported when the table is read."""
        try:
            return not len(self.table(PATTERNS_FILE, ["pattern_id"]))
        except Damaged:
            return False

    def starting_with(self, start: str) -> list[UPath]:
        return [self.folder / file for file in self.files if file.startswith(start)]

    def table(self, file: str, columns: list[str] | None = None) -> pa.Table:
        with contextlib.suppress(OSError, pa.ArrowException):
            return read_table(self.folder / file, columns)
        data = self.read_bytes(file)  # Arrow raises OSError both for bad bytes and for storage that fails
        try:
            return pq.ParquetFile(pa.BufferReader(data)).read(columns, use_threads=False)
        except (OSError, pa.ArrowException) as error:
            raise Damaged.at(self.folder / file, error) from error

    def arrays(self, file: str) -> dict[str, np.ndarray]:
        try:
            return safetensors.numpy.load(self.read_bytes(file))
        except safetensors.SafetensorError as error:
            raise Damaged.at(self.folder / file, error) from error

    def read_bytes(self, file: str) -> bytes:
        try:
            data = (self.folder / file).read_bytes()
        except FileNotFoundError as error:
            raise Damaged.at(self.folder / file, "it is missing") from error
        except OSError as error:
            raise Outage(f"Cannot read {self.folder / file}: {error.strerror or error}") from error
        if file in self.digests and self.digests[file] != file_digest(data):
            raise Damaged.at(self.folder / file, "it has changed since it was written")
        return data

    def check_present(self) -> None:
        if missing := set(self.files) - {file.name for file in self.folder.iterdir()}:
            raise Damaged.at(self.folder / min(missing), f"the folder lacks {min(missing)}")

    def check(self) -> None:
        """Raise `Damaged` unless every file has its digest or, if it has none, can be read to its end."""
        for file in self.files:
            if file in self.digests:
                self.read_bytes(file)
            else:
                self.table(file) if file.endswith(".parquet") else self.arrays(file)


@dataclass(frozen=True)
class StoredRun(StoredFiles):
    """Its own files are as they were mined. The catalog's tables also apply its later scans."""

    @property
    def run_id(self) -> str:
        return self.folder.name

    @cached_property
    def row(self) -> dict[str, Any]:
        """This run's row of the runs table. It may lack the `_LATER_COLUMNS`."""
        rows = self.table(RUN_FILE).to_pylist()
        if len(rows) != 1 or rows[0].get("run_id") != self.run_id or set(RUNS.names) - _LATER_COLUMNS - rows[0].keys():
            raise Damaged.at(self.folder / RUN_FILE, "it does not describe this run")
        return rows[0]

    @property
    def settings(self) -> Settings:
        return stored_settings(self.row)

    @cached_property
    def scans(self) -> list[StoredFiles]:
        """The finished later scans, oldest first."""
        return _finished_in(self.folder / SCANS_FOLDER, StoredFiles)

    def newest(self, file: str) -> pa.Table | None:
        """A table that a scan replaces whole: that of the newest scan that has it, or else the run's own, if any."""
        return next((part.table(file) for part in reversed([self, *self.scans]) if file in part.files), None)

    @cached_property
    def category_notes(self) -> dict[str, str]:
        """Why categories were left out or can confirm nothing, as of the newest scan."""
        if (notes := self.newest(NOTES_FILE)) is None:
            return json.loads(self.row["category_notes"] or "{}")
        return dict(zip(*notes.to_pydict().values(), strict=True))


Stored = TypeVar("Stored", bound=StoredFiles)


def file_digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def check_format(catalog: UPath) -> int:
    """The format's version. Raises `InputError` for anything but a catalog that this release can read."""
    marker = catalog / CATALOG_MARKER
    if not marker.is_file():
        fault = "is not a Fieldmark catalog" if catalog.exists() else "does not exist"
        raise InputError(f"{catalog} {fault}. Make a catalog with `fieldmark mine SOURCE --out CATALOG`.")
    try:
        version = int(json.loads(marker.read_bytes())["format_version"])
    except (ValueError, KeyError, TypeError) as error:
        raise Damaged(f"The catalog is damaged: {marker} does not give a format version.") from error
    if version > FORMAT_VERSION:
        raise InputError(
            f"{catalog} has format {version}, and this Fieldmark reads up to {FORMAT_VERSION}. Upgrade it."
        )
    return version


def finished_runs(catalog: UPath) -> list[StoredRun]:
    """Oldest first."""
    check_format(catalog)
    return _finished_in(catalog / RUNS_FOLDER, StoredRun)


def read_marker(folder: UPath, kind: type[Stored]) -> Stored:
    marker = folder / FINISHED_MARKER
    try:
        content = json.loads(marker.read_bytes())
        finished = datetime.fromisoformat(content["finished"]).astimezone(UTC)
        if not all(map(_FILE_NAME.fullmatch, content["files"])):
            raise ValueError("it names a file outside its folder")
        return kind(folder, finished, list(content["files"]), dict(content.get("sha256", {})))
    except (ValueError, KeyError, TypeError) as error:
        raise Damaged.at(marker, error) from error


def _finished_in(parent: UPath, kind: type[Stored]) -> list[Stored]:
    found = [read_marker(marker.parent, kind) for marker in parent.glob(f"*/{FINISHED_MARKER}")]
    return sorted(found, key=lambda stored: (stored.finished, stored.folder.name))
