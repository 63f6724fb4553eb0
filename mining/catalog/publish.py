"""Adding runs and scans to a catalog, so that a crash or a second writer never damages what is there."""

import contextlib
import json
from collections.abc import Iterator
from datetime import UTC, datetime

from upath import UPath

from mining.catalog.layout import Damaged, StoredFiles, check_format, file_digest, read_marker
from mining.catalog.schema import FINISHED_MARKER, FORMAT_VERSION, RUN_FILE, RUNS_FOLDER, SCANS_FOLDER, STAGING_FOLDER
from mining.errors import InputError
from mining.io.digests import signed_name
from mining.io.outages import with_retries
from mining.io.outputs import CATALOG_MARKER, local_path
from mining.io.scratch import scratch_folder
from mining.io.storage import is_local, replace_file, storage_errors, write_whole


def check_destination(catalog: UPath) -> None:
    """Refuse a place that holds anything but a catalog. Nothing is written."""
    # fsspec names the package that a URI needs in an ImportError.
    unreadable: tuple[type[Exception], ...] = (*storage_errors(), ImportError)
    if is_local(catalog):
        local_path(catalog.path)  # refuses a loop of links, and a path that leads through a file

    def listed() -> list[str]:
        if catalog.is_file():
            raise InputError(f"{catalog} is a file. --out must be a new or empty folder, or a catalog.")
        return [entry.name for entry in catalog.iterdir()] if catalog.is_dir() else []

    try:
        names = with_retries(listed, str(catalog))
    except unreadable as error:
        raise InputError(f"Cannot read {catalog}: {error}") from error
    foreign = [name for name in names if not name.startswith(".")]
    if CATALOG_MARKER in foreign:
        check_format(catalog)
    elif foreign:
        raise InputError(
            f"{catalog} is not a catalog: it holds other files, such as {min(foreign)}. Choose a new or empty folder."
        )


@contextlib.contextmanager
def staging_folder(catalog: UPath) -> Iterator[UPath]:
    """A place inside the catalog, on the same file system, that readers ignore. It is removed at the end."""
    check_destination(catalog)
    is_new = not catalog.exists()
    try:
        with contextlib.ExitStack() as stack:
            try:
                folder = stack.enter_context(scratch_folder(catalog / STAGING_FOLDER))
            except OSError as error:
                raise InputError(f"Cannot write to {catalog}: {error.strerror or error}.") from error
            yield folder
    finally:
        if is_local(catalog):
            with contextlib.suppress(OSError):
                catalog.fs.rmdir((catalog / STAGING_FOLDER).path)  # fails, as it should, while another job is staging
                if is_new:
                    catalog.fs.rmdir(catalog.path)  # likewise unless the job failed before it published anything


def resume_folder(catalog: UPath, key: str) -> UPath:
    """Where the job `key` keeps its checkpoints. It is not created here, and is cleared after a week without change."""
    return catalog / STAGING_FOLDER / signed_name("resume-", key)


def publish(staged: UPath, catalog: UPath, run_id: str, finished: datetime | None = None) -> None:
    """Move a staged run into view. A stored run of that id becomes the newest again, and is repaired if damaged."""

    def attempt() -> None:
        mark_as_catalog(catalog)
        _publish(staged, catalog / RUNS_FOLDER / run_id, finished or datetime.now(UTC))

    attempt() if is_local(catalog) else with_retries(attempt, str(catalog), "write")


def publish_scan(staged: UPath, catalog: UPath, run_id: str, scan_id: str, finished: datetime | None = None) -> None:
    """Add a later scan to a stored run, as `publish` adds a run. `scan_id` must come from the scan's content."""
    run = catalog / RUNS_FOLDER / run_id
    if not (run / FINISHED_MARKER).exists():
        raise InputError(f"{catalog} has no run {run_id}.")
    mark_as_catalog(catalog)
    _publish(staged, run / SCANS_FOLDER / scan_id, finished or datetime.now(UTC))


def mark_as_catalog(catalog: UPath) -> None:
    """Comes before anything is added, so that an older release refuses what it would misread."""
    if not (catalog / CATALOG_MARKER).exists() or check_format(catalog) < FORMAT_VERSION:
        write_whole(catalog / CATALOG_MARKER, json.dumps({"format_version": FORMAT_VERSION}).encode())


def intact_files(folder: UPath) -> StoredFiles | None:
    """The run or scan in `folder`, or None if it is absent, unfinished or damaged. This reads all of its files."""
    try:
        stored = read_marker(folder, StoredFiles)
        stored.check()
    except (Damaged, FileNotFoundError):
        return None
    return stored


def _publish(staged: UPath, folder: UPath, finished: datetime) -> None:
    new = StoredFiles(staged, finished, sorted(file.name for file in staged.iterdir()))
    stored = intact_files(folder)
    if stored is not None and (new.is_empty or not stored.is_empty):
        files, digests = stored.files, stored.digests
    else:
        # run.parquet holds timings, in which two jobs that publish the same run at once differ.
        files, digests = new.files, {file: file_digest(new.read_bytes(file)) for file in new.files if file != RUN_FILE}
        _move(new, folder)
    marker = {"finished": finished.isoformat(), "files": files, "sha256": digests}
    write_whole(folder / FINISHED_MARKER, json.dumps(marker).encode())


def _move(staged: StoredFiles, folder: UPath) -> None:
    """File by file, since the folder may be there already: damaged, or from another writer of the same run."""
    if is_local(folder):
        folder.mkdir(parents=True, exist_ok=True)
    for file in staged.files:
        if is_local(folder):
            replace_file((staged.folder / file).path, (folder / file).path)
        else:
            folder.fs.cp_file((staged.folder / file).path, (folder / file).path)
