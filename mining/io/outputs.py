"""Writing what `--out` names, without ever replacing something that Fieldmark did not write."""

import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

from mining.errors import InputError
from mining.io.digests import digest

# The readers of collections pass over a folder that holds one of these.
CATALOG_MARKER = "fieldmark.json"
FOLDER_MARKER = ".fieldmark"
_LONGEST_HEADER = 2**22  # bytes; a matrix names every pattern in its first line
_LONGEST_NAME = 60  # characters, of up to four bytes each
_DEVICES = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)


def file_name(text: str) -> str:
    """One harmless path component. Text that had to change gets a hash, so that names stay different."""
    safe = re.sub(r"[^\w.\- ]", "_", text)[:_LONGEST_NAME].strip(".- ")
    if safe and safe == text and not _DEVICES.fullmatch(safe):
        return text
    return f"{safe.replace('.', '_')}_{digest(text)[:8]}"


def image_file_name(image: Mapping[str, Any]) -> str:
    """For a picture made from a row of the images table. Its `path` may be absolute, or start with `..`."""
    return file_name(f"{PurePosixPath(image['path']).stem[:40]}-{image['image_id']}") + ".jpg"


@contextmanager
def output_folder(out: str | os.PathLike[str], kind: str) -> Iterator[Path]:
    """An empty folder to fill. At the end, its content replaces an earlier output of this `kind` in `out`."""
    folder = check_folder(out, kind)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".writing-", dir=folder) as temporary:
        yield Path(temporary)
        check_folder(folder, kind)
        for entry in folder.glob("[!.]*"):
            shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
        (folder / FOLDER_MARKER).write_text(json.dumps({kind: sorted(_files(Path(temporary)))}))
        for entry in list(Path(temporary).iterdir()):
            entry.rename(folder / entry.name)


@contextmanager
def output_file(out: str | os.PathLike[str], signature: bytes) -> Iterator[Path]:
    """A file to write, which then becomes `out`. It replaces only a file whose start has the regex `signature`."""
    file = check_file(out, signature)
    file.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".writing-", dir=file.parent) as temporary:
        yield Path(temporary, file.name)
        Path(temporary, file.name).replace(file)


def local_path(out: str | os.PathLike[str]) -> Path:
    if "://" in str(out):
        raise InputError(f"The output must be on this machine, not {out}. Copy the result there afterwards.")
    return Path(out).expanduser().resolve()


def check_file(out: str | os.PathLike[str], signature: bytes) -> Path:
    file = local_path(out)
    if file.exists():
        if not file.is_file():
            raise InputError(f"{file} is not a file. Give the name of a file to write.")
        with file.open("rb") as stream:
            if (start := stream.read(512) + stream.readline(_LONGEST_HEADER)) and not re.search(signature, start):
                raise InputError(f"{file} exists and holds something else. Choose another name, or delete it.")
    return file


def check_folder(out: str | os.PathLike[str], kind: str) -> Path:
    folder = local_path(out)
    if folder.is_file():
        raise InputError(f"{folder} is a file. Choose a new or empty folder.")
    marker = folder / FOLDER_MARKER
    try:
        written = set(json.loads(marker.read_bytes())[kind])
    except (OSError, ValueError, KeyError, TypeError):
        written = set()
    if foreign := {file for file in _files(folder) if file not in written}:
        raise InputError(f"{folder} holds other files, such as {min(foreign)}. Choose a new or empty folder.")
    return folder


def _files(folder: Path) -> Iterator[str]:
    """All that replacing the folder's content would delete, but for a file manager's own notes."""
    for entry in folder.glob("[!.]*"):
        for file in entry.rglob("*") if entry.is_dir() and not entry.is_symlink() else [entry]:
            if file.name != ".DS_Store" and (file.is_symlink() or not file.is_dir()):
                yield file.relative_to(folder).as_posix()
