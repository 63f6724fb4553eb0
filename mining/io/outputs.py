"""Writing what `--out` names. Only what Fieldmark wrote, and nobody has changed since, is ever replaced.

The proof is a hidden record of the files' digests: inside an output folder, or beside an output file.
"""

import contextlib
import errno
import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

from upath import UPath

from mining.errors import InputError
from mining.io.digests import digest
from mining.io.scratch import scratch_folder
from mining.io.storage import Location, replace_file, write_whole

# The readers of collections pass over a folder that holds one of these.
CATALOG_MARKER = "fieldmark.json"
FOLDER_MARKER = ".fieldmark"
_LONGEST_NAME = 60  # characters, of up to four bytes each
_DEVICES = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)

Digests = dict[str, list[str]]  # by a file's relative path, the contents that Fieldmark may have left there


def file_name(text: str) -> str:
    """One harmless path component. Text that had to change gets a hash, so that names stay different."""
    safe = re.sub(r"[^\w.\- ]", "_", text)[:_LONGEST_NAME].strip(".- ")
    if safe and safe == text and not _DEVICES.fullmatch(safe):
        return text
    return f"{safe.replace('.', '_')}_{digest(text)[:8]}"


def image_file_name(image: Mapping[str, Any], instance: int = 0) -> str:
    """For a picture made from a row of the images table. Its `path` may be absolute, or start with `..`."""
    name = file_name(f"{PurePosixPath(image['path']).stem[:40]}-{image['image_id']}")
    return f"{name}-{instance}.jpg" if instance else f"{name}.jpg"


@contextmanager
def output_folder(out: Location, kind: str) -> Iterator[Path]:
    """An empty folder to fill. At the end, its content replaces an earlier output of this `kind` in `out`."""
    folder = check_folder(out, kind)
    with _writing_in(folder, folder) as written:
        yield written
        _replace_files(folder, _own_files(folder, kind), written, folder / FOLDER_MARKER, kind)


@contextmanager
def output_file(out: Location, kind: str) -> Iterator[Path]:
    """A file to write. At the end it becomes `out`, which may be an earlier output of this `kind`."""
    file = check_file(out, kind)
    with _writing_in(file.parent, file) as written:
        yield written / file.name
        _replace_files(file.parent, _own_file(file, kind), written, _record_of(file), kind)


def local_path(out: Location) -> Path:
    """Absolute, and with its links followed."""
    if "://" in str(out):
        raise InputError(f"The output must be on this machine, not {out}. Copy the result there afterwards.")
    path = Path(os.path.realpath(Path(out).expanduser()))
    try:
        path.stat()
    except OSError as error:
        if error.errno != errno.ENOENT:
            raise InputError(f"Cannot write {out}: {error.strerror}.") from error
    return path


def check_file(out: Location, kind: str) -> Path:
    """The path of `out`. Raises `InputError` if `output_file` would refuse it."""
    _own_file(file := local_path(out), kind)
    return file


def check_folder(out: Location, kind: str) -> Path:
    """The path of `out`. Raises `InputError` if `output_folder` would refuse it."""
    _own_files(folder := local_path(out), kind)
    return folder


@contextmanager
def _writing_in(folder: Path, out: Path) -> Iterator[Path]:
    """An empty hidden folder on the output's file system. A failure to write names `out`."""
    try:
        with scratch_folder(UPath(folder), ".writing-") as scratch:
            (written := Path(scratch.path, "output")).mkdir()
            yield written
    except OSError as error:
        failed = Path(error.filename or folder)
        if not (failed.is_relative_to(folder) or folder.is_relative_to(failed)):
            raise  # from reading something else
        raise InputError(f"Cannot write {out}: {error.strerror or error}.") from error


def _replace_files(folder: Path, old: Digests, written: Path, record: Path, kind: str) -> None:
    """The record covers both the old files and the new until the end, so a job killed here blocks no later one."""
    new = {file.relative_to(written).as_posix(): [_digest(file)] for file in written.rglob("*") if file.is_file()}
    _write_record(record, kind, {name: old.get(name, []) + new.get(name, []) for name in old | new})
    for name in old.keys() - new.keys():
        (folder / name).unlink()
        with contextlib.suppress(OSError):  # raised by the first folder that is not empty
            for parent in Path(name).parents[:-1]:
                (folder / parent).rmdir()
    for name in new:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        replace_file(written / name, folder / name)
    _write_record(record, kind, new)


def _own_file(file: Path, kind: str) -> Digests:
    if not file.exists():
        return {}
    if not file.is_file():
        raise InputError(f"{file} is not a file. Give the name of a file to write.")
    recorded, content = _read_record(_record_of(file), kind), _digest(file)
    if content not in recorded.get(file.name, []) and file.stat().st_size:
        fault = "has changed since Fieldmark wrote it" if recorded else "exists and holds something else"
        raise InputError(f"{file} {fault}. Choose another name, or delete it.")
    return {file.name: [content]}


def _own_files(folder: Path, kind: str) -> Digests:
    """Hidden files are left out, since they are never replaced or deleted."""
    if folder.is_file():
        raise InputError(f"{folder} is a file. Choose a new or empty folder.")
    recorded, own = _read_record(folder / FOLDER_MARKER, kind), {}
    for file in _visible_files(folder):
        name = file.relative_to(folder).as_posix()
        if name not in recorded or file.is_symlink() or not file.is_file():
            raise InputError(f"{folder} holds other files, such as {name}. Choose a new or empty folder.")
        own[name] = [_digest(file)]
        if own[name][0] not in recorded[name]:
            raise InputError(f"{file} has changed since Fieldmark wrote it. Choose another folder, or delete it.")
    return own


def _visible_files(folder: Path) -> Iterator[Path]:
    for entry in sorted(folder.glob("[!.]*")):
        yield from _visible_files(entry) if entry.is_dir() and not entry.is_symlink() else [entry]


def _record_of(file: Path) -> Path:
    return file.with_name(f".{file_name(file.name)}{FOLDER_MARKER}")


def _read_record(record: Path, kind: str) -> Digests:
    try:
        files = json.loads(record.read_bytes())[kind]
        if isinstance(files, dict):
            return files
        # Version 0.1.0 listed only names, after it had written the files. One that is newer has been changed.
        present = (file for file in _visible_files(record.parent) if file.stat().st_mtime <= record.stat().st_mtime)
        digests = {file.relative_to(record.parent).as_posix(): [_digest(file)] for file in present if file.is_file()}
        return {name: digests.get(name, []) for name in files}
    except (OSError, ValueError, KeyError, TypeError):
        return {}


def _write_record(record: Path, kind: str, files: Digests) -> None:
    write_whole(UPath(record), json.dumps({kind: files}, sort_keys=True).encode())


def _digest(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:32]
