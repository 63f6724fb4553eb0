"""Adding runs to a catalog, so that a crash or a second writer never damages what is there."""

import contextlib
import json
from collections.abc import Iterator
from datetime import UTC, datetime

from upath import UPath

from mining.catalog.layout import check_format
from mining.catalog.schema import FORMAT_VERSION, RUN_MARKER, RUNS_FOLDER, STAGING_FOLDER
from mining.errors import InputError
from mining.io.digests import signed_name
from mining.io.outputs import CATALOG_MARKER
from mining.io.scratch import scratch_folder
from mining.io.storage import is_local, storage_errors, write_whole


def check_destination(catalog: UPath) -> None:
    """Refuse a place that holds anything but a catalog. Nothing is written."""
    # fsspec names the package that a URI needs in an ImportError.
    unreadable: tuple[type[Exception], ...] = (*storage_errors(), ImportError)
    try:
        if catalog.is_file():
            raise InputError(f"{catalog} is a file. --out must be a new or empty folder, or a catalog.")
        names = [entry.name for entry in catalog.iterdir()] if catalog.is_dir() else []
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
    """Move a staged run into view. The same run a second time keeps its files, and becomes the newest again."""
    if not (catalog / CATALOG_MARKER).exists():
        write_whole(catalog / CATALOG_MARKER, json.dumps({"format_version": FORMAT_VERSION}).encode())
    folder = catalog / RUNS_FOLDER / run_id
    files = sorted(file.name for file in staged.iterdir())
    if not (folder / RUN_MARKER).exists():
        _move(staged, folder)
    marker = {"finished": (finished or datetime.now(UTC)).isoformat(), "files": files}
    write_whole(folder / RUN_MARKER, json.dumps(marker).encode())


def _move(staged: UPath, folder: UPath) -> None:
    if not is_local(folder):
        for file in staged.iterdir():
            file.fs.cp_file(file.path, (folder / file.name).path)
        return
    folder.parent.mkdir(exist_ok=True)
    try:
        staged.rename(folder)
    except OSError:
        if not folder.is_dir():  # otherwise the same run is there already, whole, from another writer
            raise
