"""Every file below a folder: local, remote or in an archive."""

import os
import posixpath
from collections.abc import Iterable, Iterator
from pathlib import Path

from mining.collection.stored import archive_of
from mining.io.outages import with_retries
from mining.io.outputs import CATALOG_MARKER, FOLDER_MARKER, file_name
from mining.io.storage import absolute

_CLUTTER = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "lost+found", "Thumbs.db", "desktop.ini"}
_OUTPUT_MARKERS = {CATALOG_MARKER, FOLDER_MARKER}


def walk(root: str) -> list[str]:
    """Sorted paths with forward slashes, without hidden files, system clutter and Fieldmark's own output."""
    if inside := archive_of(root):
        return _visible(inside[0].members, inside[1])
    if "://" in root:
        folder = absolute(root)
        return _visible(with_retries(lambda: folder.fs.find(folder.path), root), folder.path)
    return with_retries(lambda: sorted(_walk_local(root)), root)


def _visible(listed: Iterable[str], folder: str) -> list[str]:
    prefix = folder and folder.rstrip("/") + "/"
    paths = [path[len(prefix) :] for path in listed if path.startswith(prefix) and not path.endswith("/")]
    outputs = tuple(posixpath.dirname(path) + "/" for path in paths if _is_output([posixpath.basename(path)]))
    return sorted(path for path in paths if not (path.startswith(outputs) or any(map(_is_clutter, path.split("/")))))


def _is_clutter(name: str) -> bool:
    """Excel keeps a file called ~$NAME while a workbook is open."""
    return name.startswith((".", "~$")) or name in _CLUTTER


def _is_output(names: Iterable[str]) -> bool:
    return not _OUTPUT_MARKERS.isdisjoint(names)


def _marker_of(name: str) -> str:
    """The hidden file that lies beside a single file of Fieldmark's output."""
    return f".{file_name(name)}{FOLDER_MARKER}"


def _walk_local(root: str) -> Iterator[str]:
    followed: set[str] = set()
    # Each entry: the relative prefix, the real folders on the way to it, and whether that way has a link.
    pending: list[tuple[str, tuple[str, ...], bool]] = [("", (os.path.realpath(root),), False)]
    while pending:
        prefix, way, linked = pending.pop()
        with os.scandir(way[-1]) as scan:
            entries = sorted(scan, key=lambda entry: entry.name)
        if prefix and _is_output(entry.name for entry in entries):
            continue
        hidden = {entry.name for entry in entries if entry.name.startswith(".")}
        for entry in entries:
            if _is_clutter(entry.name) or (hidden and _marker_of(entry.name) in hidden):
                continue
            if not entry.is_symlink():
                if entry.is_dir():
                    pending.append((f"{prefix}{entry.name}/", (*way, entry.path), linked))
                elif entry.is_file():
                    yield prefix + entry.name
            elif not os.path.isdir(entry.path):  # noqa: PTH112
                yield prefix + entry.name
            else:
                target = os.path.realpath(entry.path)
                loops = any(Path(folder).is_relative_to(target) for folder in way)
                # Folders that all link to each other would otherwise be walked in every order.
                if not loops and not (linked and target in followed):
                    followed.add(target)
                    pending.append((f"{prefix}{entry.name}/", (*way, target), True))
