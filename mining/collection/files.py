"""The files of a source, local or remote, as paths with forward slashes."""

import os
import posixpath
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from bs4.dammit import UnicodeDammit
from upath import UPath

from mining.errors import InputError
from mining.io.outputs import CATALOG_MARKER, FOLDER_MARKER
from mining.io.storage import is_local

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".pjpeg", ".mpo", ".png", ".apng", ".gif", ".webp", ".avif", ".heic"),
    *(".heif", ".hif", ".tif", ".tiff", ".bmp", ".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".j2k"),
)
_CLUTTER = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "lost+found", "Thumbs.db"}
_OUTPUT_MARKERS = {CATALOG_MARKER, FOLDER_MARKER}


@dataclass(frozen=True)
class Source:
    """A folder that paths are relative to and, if the user named a file in it, that file."""

    root: UPath
    named: str | None = None

    @cached_property
    def files(self) -> list[str]:
        """Every file below the root, sorted, without hidden files, system clutter and Fieldmark's own output."""
        return sorted(_walk_local(self.root.path) if is_local(self.root) else _walk_remote(self.root))

    @cached_property
    def images(self) -> list[str]:
        return [path for path in self.files if is_image_name(path)]

    def candidates(self, *suffixes: str) -> list[str]:
        """The files that may describe the collection: the named one, or else all with such an ending."""
        return [path for path in ([self.named] if self.named else self.files) if path.lower().endswith(suffixes)]

    def names_in(self, folder: str) -> list[str]:
        """The names in one folder; none if it cannot be listed."""
        try:
            if not is_local(self.root):
                return [entry.name for entry in (self.root / folder).iterdir()]
            return os.listdir(posixpath.join(self.root.path, folder))  # noqa: PTH208
        except (OSError, ValueError):
            return []

    def read_bytes(self, path: str, limit: int = -1) -> bytes:
        with (self.root / path).open("rb") as stream:
            return stream.read(limit)

    def read_text(self, path: str) -> str:
        return to_text(self.read_bytes(path))

    def read_lines(self, path: str) -> list[str]:
        """The lines that are not blank, stripped."""
        return [line.strip() for line in self.read_text(path).splitlines() if line.strip()]

    def error(self, path: str, problem: str) -> InputError:
        return InputError(f"{printable(str(self.root / path))}: {problem}")


def to_text(data: bytes) -> str:
    return (UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"]).unicode_markup or "") if data else ""


def is_image_name(path: str) -> bool:
    return path.lower().endswith(IMAGE_SUFFIXES)


def without_suffix(path: str) -> str:
    return posixpath.splitext(path)[0]


def stem(path: str) -> str:
    return without_suffix(posixpath.basename(path))


def printable(name: str) -> str:
    """Valid Unicode for a file name: bytes that are not UTF-8 are spelled \\xNN."""
    return name if name.isascii() else name.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")


def from_printable(name: str) -> str:
    return re.sub(r"\\x([89a-f][0-9a-f])", lambda match: chr(0xDC00 + int(match[1], 16)), name)


def _is_clutter(name: str) -> bool:
    return name.startswith(".") or name in _CLUTTER


def _is_output(names: Iterable[str]) -> bool:
    return not _OUTPUT_MARKERS.isdisjoint(names)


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
        for entry in entries:
            if _is_clutter(entry.name):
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
                loops = any(os.path.commonpath([target, folder]) == target for folder in way)
                # Folders that all link to each other would otherwise be walked in every order.
                if not loops and not (linked and target in followed):
                    followed.add(target)
                    pending.append((f"{prefix}{entry.name}/", (*way, target), True))


def _walk_remote(root: UPath) -> Iterator[str]:
    start = len(root.path.rstrip("/")) + 1
    paths = [path[start:] for path in root.fs.find(root.path) if not path.endswith("/")]
    outputs = tuple(posixpath.dirname(path) + "/" for path in paths if _is_output([posixpath.basename(path)]))
    return (path for path in paths if not path.startswith(outputs) and not any(map(_is_clutter, path.split("/"))))
