"""The files of a source, as paths with forward slashes."""

import posixpath
from dataclasses import dataclass
from functools import cached_property

from bs4.dammit import UnicodeDammit

from mining.collection import stored
from mining.collection.containers.inflating import gunzipped
from mining.collection.files import is_archive_name, is_image_name, printable
from mining.collection.masks import find_masks
from mining.collection.walking import walk
from mining.errors import InputError, Outage

_MOST_PREVIEWS = 10


@dataclass(frozen=True)
class Source:
    """A folder or archive that paths are relative to and, if the user named a file in it, that file."""

    root: str
    named: str | None = None

    @cached_property
    def loose_files(self) -> list[str]:
        return walk(self.root)

    @cached_property
    def files(self) -> list[str]:
        """Every file below the root, sorted. If the images lie in archives, the members stand for those archives."""
        members = self._archive_members()
        if not members:
            return self.loose_files
        others = [path for path in self.loose_files if path not in members and not is_image_name(path)]
        return sorted(others + [f"{archive}/{name}" for archive, names in members.items() for name in names])

    @cached_property
    def masks(self) -> dict[str, str | None]:
        """The pictures that annotate others, each with its photo if that is known."""
        return find_masks(list(filter(is_image_name, self.files)), self.read_bytes)

    @cached_property
    def images(self) -> list[str]:
        return [path for path in self.files if is_image_name(path) and path not in self.masks]

    def candidates(self, *suffixes: str) -> list[str]:
        """The files that may describe the collection: the named one, or else all with such an ending."""
        return [path for path in ([self.named] if self.named else self.files) if path.lower().endswith(suffixes)]

    def location(self, path: str) -> str:
        return stored.join(self.root, path)

    def has(self, path: str) -> bool:
        folder, name = posixpath.split(self.location(path))
        return name in stored.names_in(folder)

    def read_bytes(self, path: str, limit: int | None = None) -> bytes:
        return stored.read_file(self.location(path), limit)

    def read_text(self, path: str, limit: int | None = None) -> str:
        try:
            data = gunzipped(self.read_bytes(path), limit) if path.endswith(".gz") else self.read_bytes(path, limit)
        except OSError as error:
            raise self.error(path, f"cannot be read ({error.strerror or error}).") from error
        return (UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"]).unicode_markup or "") if data else ""

    def read_lines(self, path: str) -> list[str]:
        """The lines that are not blank, stripped."""
        return [line.strip() for line in self.read_text(path).splitlines() if line.strip()]

    def error(self, path: str, problem: str, kind: type[InputError] = InputError) -> InputError:
        return kind(f"{printable(self.location(path))}: {problem}")

    def _archive_members(self) -> dict[str, list[str]]:
        """Nothing if there are loose images, other than a few previews: then an archive is a download or a backup."""
        archives = list(filter(is_archive_name, self.loose_files))
        loose = list(filter(is_image_name, self.loose_files))
        in_class_folders = len(set(map(posixpath.dirname, loose)) - {""}) > 1
        if not archives or len(loose) > _MOST_PREVIEWS or in_class_folders or stored.archive_of(self.root):
            return {}
        try:
            members = {archive: walk(self.location(archive)) for archive in archives}
        except InputError as error:
            if not loose or isinstance(error, Outage):
                raise
            return {}
        packed = [posixpath.basename(name) for names in members.values() for name in names if is_image_name(name)]
        is_unpacked = not set(map(posixpath.basename, loose)).isdisjoint(packed)
        return {} if loose and (is_unpacked or len(packed) <= len(loose)) else members
