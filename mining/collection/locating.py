"""Finding the files that a table or an annotation file names."""

import posixpath
from collections.abc import Iterator, Sequence

from mining.collection.files import Source, is_image_name, without_suffix
from mining.collection.listing import Row
from mining.io.names import folded

# Where images lie, as seen from the file that names them or from the folder above it. The first that holds any wins.
_PLACES = (
    *("", "{split}", "images/{split}", "{split}/images", "images", "data"),
    *("{category}", "{split}/{category}", "images/{category}"),
)
_SAMPLE_SIZE = 500
_MAX_DEPTH = 32


def locate(source: Source, file: str, rows: Sequence[Row]) -> Iterator[str]:
    """Each row's path from the source's root, spelled as on disk. A missing image keeps the path that was given."""
    disk = _Disk(source)
    folder = posixpath.dirname(file)
    root = str(source.root).replace("\\", "/").rstrip("/") + "/"

    def path_of(row: Row, base: str, place: str) -> str:
        path = row.path.replace("\\", "/").removeprefix("file://")
        if path.startswith(root):
            return posixpath.normpath(path[len(root) :])
        if "://" in path:
            return path
        if base or place:
            path = posixpath.join(base, place.format(split=row.split, category=row.category), path)
        return posixpath.normpath(path)

    sample = rows[:: 1 + len(rows) // _SAMPLE_SIZE]
    for base in (folder, posixpath.dirname(folder)) if folder else ("",):
        for place in _PLACES:
            if any(disk.find(path_of(row, base, place)) for row in sample):
                return (disk.find(path) or path for path in (path_of(row, base, place) for row in rows))
    return _by_ending(source, file, (path_of(row, "", "") for row in rows))


class _Disk:
    """Looks paths up whatever their letter case and accents' encoding, and images also without their ending."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._folders: dict[str, tuple[str, dict[str, str]]] = {}

    def find(self, path: str) -> str | None:
        folder, slash, name = path.rpartition("/")
        if folder + slash not in self._folders:
            self._folders[folder + slash] = self._list(folder + slash)
        prefix, names = self._folders[folder + slash]
        found = names and (names.get(name) or names.get(folded(name)))
        return prefix + found if found else None

    def _list(self, prefix: str) -> tuple[str, dict[str, str]]:
        names = [] if "://" in prefix else self._source.names_in(prefix)
        if not names and prefix.strip("/") and prefix.count("/") <= _MAX_DEPTH:
            respelled = self.find(prefix[:-1])
            if respelled:
                prefix, names = respelled + "/", self._source.names_in(respelled)
        names.sort()
        spellings = {folded(without_suffix(name)): name for name in names if is_image_name(name)}
        spellings.update((folded(name), name) for name in names)
        spellings.update((name, name) for name in names)
        return prefix, spellings


def _by_ending(source: Source, file: str, paths: Iterator[str]) -> Iterator[str]:
    """For bare names of images in any subfolder, and for paths written on another machine."""
    by_ending: dict[str, list[str]] = {}
    by_path = {folded(image): image for image in source.images}
    for key, image in by_path.items():
        for ending in _endings(key) + _endings(without_suffix(key)):
            by_ending.setdefault(ending, []).append(image)
    for path in paths:
        key = folded(path) if by_path else ""
        matches = by_ending.get(key) or [by_path[ending] for ending in _endings(key) if ending in by_path][:1]
        if len(matches) > 1:
            raise source.error(file, f"{path!r} could be {matches[0]} or {matches[1]}. Add the folder to each path.")
        yield matches[0] if matches else path


def _endings(path: str) -> list[str]:
    names = path.split("/")[-_MAX_DEPTH:]
    return ["/".join(names[start:]) for start in range(len(names))]
