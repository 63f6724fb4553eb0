"""Finding the finished runs in a catalog's folder."""

import json
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any

import pyarrow as pa
from upath import UPath

from mining.catalog.schema import CATALOG_MARKER, FORMAT_VERSION, RUN_FILE, RUN_MARKER, RUNS_FOLDER
from mining.errors import InputError
from mining.settings import Settings
from mining.storage import read_table


@dataclass(frozen=True)
class StoredRun:
    folder: UPath
    finished: datetime
    files: list[str]

    @cached_property
    def row(self) -> dict[str, Any]:
        """This run's row of the runs table."""
        return self.table(RUN_FILE).to_pylist()[0]

    @property
    def run_id(self) -> str:
        return self.folder.name

    @property
    def settings(self) -> Settings:
        return Settings.model_validate_json(self.row["settings"])

    @property
    def occurrence_files(self) -> list[str]:
        return [name for name in self.files if name.startswith("occurrences-")]

    def table(self, file: str) -> pa.Table:
        try:
            return read_table(self.folder / file)
        except (OSError, pa.ArrowException) as error:
            raise InputError(f"The catalog is damaged: cannot read {self.folder / file} ({error}).") from error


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
    """The last of `runs` for each source, method and reference."""
    last = {(run.row["source"], run.row["method"], run.row["reference"]): run.run_id for run in runs}
    return [run for run in runs if run.run_id in last.values()]


def _read_marker(marker: UPath) -> StoredRun:
    try:
        content = json.loads(marker.read_bytes())
        run = StoredRun(marker.parent, datetime.fromisoformat(content["finished"]), list(content["files"]))
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"The catalog is damaged: cannot read {marker}.") from error
    if missing := set(run.files) - {file.name for file in run.folder.iterdir()}:
        raise InputError(f"The catalog is damaged: {run.folder} lacks {min(missing)}.")
    return run
