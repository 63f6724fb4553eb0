"""Finding the finished runs in a catalog's folder."""

import json
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import safetensors.numpy
from upath import UPath

from mining.catalog.run_settings import stored_settings
from mining.catalog.schema import FORMAT_VERSION, IMAGES_FILE, RUN_FILE, RUN_MARKER, RUNS, RUNS_FOLDER
from mining.errors import InputError
from mining.io.outputs import CATALOG_MARKER
from mining.io.storage import read_table
from mining.settings import Settings


@dataclass(frozen=True)
class StoredRun:
    folder: UPath
    finished: datetime
    files: list[str]

    @cached_property
    def row(self) -> dict[str, Any]:
        """This run's row of the runs table."""
        rows = self.table(RUN_FILE).to_pylist()
        if len(rows) != 1 or rows[0].get("run_id") != self.run_id or set(RUNS.names) - {"view_plan"} - rows[0].keys():
            raise InputError(f"The catalog is damaged: {self.folder / RUN_FILE} does not describe this run.")
        return rows[0]

    @cached_property
    def labels(self) -> set[str]:
        """The categories that its source had, mined or not."""
        return set(self.table(IMAGES_FILE, ["categories"])[0].combine_chunks().flatten().unique().to_pylist())

    @property
    def run_id(self) -> str:
        return self.folder.name

    @property
    def settings(self) -> Settings:
        return stored_settings(self.row)

    def table(self, file: str, columns: list[str] | None = None) -> pa.Table:
        try:
            return read_table(self.folder / file, columns)
        except (OSError, pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise InputError(f"The catalog is damaged: cannot read {self.folder / file} ({error}).") from error

    def arrays(self, file: str) -> dict[str, np.ndarray]:
        try:
            return safetensors.numpy.load((self.folder / file).read_bytes())
        except (OSError, safetensors.SafetensorError) as error:
            raise InputError(f"The catalog is damaged: cannot read {self.folder / file} ({error}).") from error

    def check(self) -> None:
        """Read every file to its end."""
        for file in self.files:
            self.table(file) if file.endswith(".parquet") else self.arrays(file)


def check_format(catalog: UPath) -> None:
    marker = catalog / CATALOG_MARKER
    if not marker.is_file():
        fault = "is not a Fieldmark catalog" if catalog.exists() else "does not exist"
        raise InputError(f"{catalog} {fault}. Make a catalog with `fieldmark mine SOURCE --out CATALOG`.")
    try:
        version = int(json.loads(marker.read_bytes())["format_version"])
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"The catalog is damaged: {marker} does not give a format version.") from error
    if version > FORMAT_VERSION:
        raise InputError(
            f"{catalog} has format {version}, and this Fieldmark reads up to {FORMAT_VERSION}. Upgrade it."
        )


def finished_runs(catalog: UPath) -> list[StoredRun]:
    """Oldest first."""
    check_format(catalog)
    runs = [_read_marker(marker) for marker in (catalog / RUNS_FOLDER).glob(f"*/{RUN_MARKER}")]
    return sorted(runs, key=lambda run: (run.finished, run.run_id))


def newest(runs: list[StoredRun]) -> list[StoredRun]:
    """The last of `runs` for each source, method and reference, and earlier ones that mined other categories of it."""
    kept: dict[tuple[str, ...], list[StoredRun]] = {}
    for run in reversed(runs):
        later = kept.setdefault((run.row["source"], run.row["method"], run.row["reference"]), [])
        if not later or _complements(run, later):
            later.append(run)
    ids = {run.run_id for group in kept.values() for run in group}
    return [run for run in runs if run.run_id in ids]


def _complements(run: StoredRun, later: list[StoredRun]) -> bool:
    """As when machines share a job by `--category`; but not when the source has lost the run's categories since."""
    mined = set(run.row["categories"])
    if not mined or any(mined.intersection(other.row["categories"]) for other in later):
        return False
    return mined <= later[0].labels


def _read_marker(marker: UPath) -> StoredRun:
    try:
        content = json.loads(marker.read_bytes())
        run = StoredRun(
            marker.parent, datetime.fromisoformat(content["finished"]).astimezone(UTC), list(content["files"])
        )
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"The catalog is damaged: cannot read {marker}.") from error
    if missing := set(run.files) - {file.name for file in run.folder.iterdir()}:
        raise InputError(f"The catalog is damaged: {run.folder} lacks {min(missing)}.")
    return run
