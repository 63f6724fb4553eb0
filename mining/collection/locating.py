"""Finding the images that a table or an annotation file names."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import groupby
from urllib.parse import unquote

from mining.collection import stored
from mining.collection.files import IMAGE_SUFFIXES, is_image_name, stem, unpadded, without_suffix
from mining.collection.listing import Row, is_training, split_of_file
from mining.collection.pairing import ImagesByName
from mining.collection.source import Source
from mining.io.names import folded

# Where images lie, as seen from the file that names them or from the folder above it. The first that holds any wins.
_PLACES = (
    *("", "{split}", "images/{split}", "{split}/images", "images", "data"),
    *("{category}", "{split}/{category}", "images/{category}"),
)
_SAMPLE_SIZE = 500
_MAX_DEPTH = 32
_IN_ARCHIVE = re.compile(r"\.t(?:ar|gz)(?:\.\w+)?/")
_LEADING_NAME = re.compile(rf"^.+(?:{'|'.join(map(re.escape, IMAGE_SUFFIXES))})", re.MULTILINE)
_FIELD = re.compile(r"\.[a-z_]+$")
_LABEL_STUDIO = re.compile(r"(?:https?://[^/]*)?/data/(?:local-files/?\?d=(?P<local>[^&]*)|(?P<upload>upload/.*))")
_UPLOAD_PREFIX = re.compile(r"(?:^|.*/)upload/(?:\d+/)?[0-9a-f]{8}-")  # which Label Studio puts before a file's name


class Locator:
    """Looks paths up whatever their letter case and accents' encoding, and images also without their ending or
    the zeros before their number.
    """

    def __init__(self, source: Source) -> None:
        self.source = source
        self._root = source.root.replace("\\", "/").rstrip("/") + "/"
        self._folders: dict[str, tuple[str, dict[str, str]]] = {}

    def names_image(self, text: str) -> bool:
        """Whether some image of the source has this name, in whatever folder."""
        path = folded(_as_path(text))
        return posixpath.basename(path) in self._by_name or _UPLOAD_PREFIX.sub("", path) in self._by_name

    def images_in_folder(self, text: str) -> list[str]:
        """The images below the folders whose path ends like this one."""
        endings = _endings(folded(_as_path(text)).strip("/"))
        return next(filter(None, map(self._by_folder.get, endings)), [])

    def named_in(self, text: str) -> tuple[set[str], set[str]]:
        """The names of images, and those of their folders, that occur anywhere in a text."""
        cells = set(re.split(r"[\0-\x1f,;|\"'/\\<>=?`]+", folded(unquote(text))))
        pieces = {piece for cell in cells for piece in (cell.strip(), *re.split(r"[ :\[\]{}]+", cell))}
        pieces.update(re.findall(r"(?<=[0-9a-f]{8}-).+", "\n".join(filter(is_image_name, pieces))))
        pieces.update(_LEADING_NAME.findall("\n".join(cells)))  # with its label right after it
        return pieces & self._by_name.keys(), pieces & self._by_folder.keys()

    def locate(self, file: str, rows: Sequence[Row]) -> list[str]:
        """Each row's path from the source's root, spelled as on disk. A missing image keeps the path that was given."""
        folder = posixpath.dirname(file)
        sample = rows[:: 1 + len(rows) // _SAMPLE_SIZE]
        above = posixpath.normpath(posixpath.join(folder, "..")) if folder or self._may_look_above() else ""
        for base in dict.fromkeys((folder, "" if above == "." else above)):
            for place in _PLACES:
                if any(self._find(self._path(row, base, place)) for row in sample):
                    return list(self._in_place(rows, base, place))
        return self._by_ending(file, rows)

    def _may_look_above(self) -> bool:
        """labels/train.csv, given as the source, may name images in a folder beside its own."""
        root = self.source.root
        return bool(self.source.named) and "://" not in root and not stored.archive_of(root) and not self.source.images

    def _path(self, row: Row, base: str = "", place: str = "") -> str:
        path = _as_path(row.path)
        if path.startswith(self._root):
            return posixpath.normpath(path[len(self._root) :])
        if "://" in path:
            return path
        if base or place:
            path = posixpath.join(base, place.format(split=row.split, category=row.category), path)
        return posixpath.normpath(path)

    def _in_place(self, rows: Sequence[Row], base: str, place: str) -> Iterator[str]:
        for row in rows:
            path = self._path(row, base, place)
            found = self._find(path)
            if not found and "/" not in row.path and place in ("images", "data") and not base:
                # The images may go on in a second folder, such as images_2 after images.
                others = [image for image in self._by_name.get(folded(row.path), ()) if not split_of_file(image)]
                found = others[0] if len(others) == 1 else None
            yield found or path

    def _find(self, path: str) -> str | None:
        folder, slash, name = path.rpartition("/")
        prefix, names = self._listing(folder + slash)
        found = names and (names.get(name) or names.get(folded(name)))
        return prefix + found if found else None

    def _listing(self, prefix: str) -> tuple[str, dict[str, str]]:
        """A folder as it is spelled on disk, and its names by every spelling that stands for them."""
        if prefix not in self._folders:
            spelled, names = self._list(prefix)
            names.sort()
            stems = {folded(without_suffix(name)): name for name in names if is_image_name(name)}
            spellings = {unpadded(key): name for key, name in stems.items()} | stems
            spellings.update((folded(name), name) for name in names)
            spellings.update((name, name) for name in names)
            self._folders[prefix] = spelled, spellings
        return self._folders[prefix]

    def _list(self, prefix: str) -> tuple[str, list[str]]:
        if "://" in prefix or prefix.count("/") > _MAX_DEPTH:
            return prefix, []
        names = [] if prefix and "://" in self._root else stored.names_in(self.source.location(prefix))
        # In an object store, asking the folder above first saves a request for every place that does not exist.
        if not names and prefix.strip("/") and (respelled := self._find(prefix[:-1])):
            return respelled + "/", stored.names_in(self.source.location(respelled))
        return prefix, names

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        """The images of each name, with and without its ending."""
        images = defaultdict(list)
        for image in self.source.images:
            name = folded(posixpath.basename(image))
            for spelling in {name, without_suffix(name), unpadded(without_suffix(name))}:
                images[spelling].append(image)
        return dict(images)

    @cached_property
    def _by_folder(self) -> dict[str, list[str]]:
        images: dict[str, list[str]] = defaultdict(list)
        for folder, paths in groupby(self.source.images, posixpath.dirname):
            inside, way = list(paths), folded(folder).split("/") if folder else []
            for ending in {ending for end in range(len(way)) for ending in _endings("/".join(way[: end + 1]))}:
                images[ending] += inside
        return dict(images)

    @cached_property
    def by_path_ending(self) -> dict[str, list[str]]:
        """The images whose folded path ends in each way, with and without the file ending."""
        images = defaultdict(list)
        for image in self.source.images:
            bare = _endings(folded(without_suffix(image)))
            for ending in {*_endings(folded(image)), *bare, unpadded(bare[-1])}:
                images[ending].append(image)
        return dict(images)

    def _by_ending(self, file: str, rows: Sequence[Row]) -> list[str]:
        """For bare names of images in any subfolder, and for paths or addresses written on another machine."""
        stated = [self._path(row) for row in rows]
        matches = [self._match(file, row, path) for row, path in zip(rows, stated, strict=True)]
        # If a/1.jpg and b/1.jpg both lead to one file, it belongs to the closer match, or else to neither.
        claims = Counter(match for match, _ in set(zip(matches, map(folded, stated), strict=True)))
        closest: dict[str, int] = defaultdict(int)
        for image, length in claims:
            closest[image] = max(closest[image], length)
        return [
            image if image and length == closest[image] and (claims[image, length] == 1 or is_whole) else path
            for (image, length), path in zip(matches, stated, strict=True)
            for is_whole in [length > 1 and length == image.count("/") + 1]
        ]

    def _match(self, file: str, row: Row, path: str) -> tuple[str, int]:
        """The image with the longest ending in common with the path, and the number of names in that ending."""
        key = folded(path)
        endings = (*_endings(key), _UPLOAD_PREFIX.sub("", key)) if self._by_name else ()
        ending = next(filter(self.by_path_ending.__contains__, endings), None)
        if ending is None:
            return "", 0
        images = self.by_path_ending[ending]
        for fits in (
            lambda image: folded(image) == ending,
            lambda image: _same_side(split_of_file(posixpath.dirname(image)), row.split),
            lambda image: folded(row.category or "/") in folded(image).split("/")[:-1],
            lambda image: image.startswith(posixpath.dirname(file) + "/"),
        ):
            images = (len(images) > 1 and list(filter(fits, images))) or images
        if len(images) > 1 and ending == key:
            problem = f"{path!r} could be {images[0]} or {images[1]}. Add the folder to each path."
            raise self.source.error(file, problem)
        return (images[0], ending.count("/") + 1) if len(images) == 1 else ("", 0)


def sidecars(source: Source, *suffixes: str) -> dict[str, str]:
    """For each image that has one, the file with such an ending that is named after it: 1.xml or 1.jpg.xml."""
    names = source.candidates(*suffixes)
    images = ImagesByName(source.images if names else [], _sample_name)
    return {image: name for name in names if (image := images.nearest(name))}


def _sample_name(path: str) -> str:
    """The stem. In WebDataset's shards, without the name of the field: 7.input.jpg goes with 7.output.cls."""
    name = folded(stem(without_suffix(path) if is_image_name(stem(path)) else path))
    return _FIELD.sub("", name) if _IN_ARCHIVE.search(path) else name


def _as_path(text: str) -> str:
    if text.startswith(("/data/", "http")) and (served := _LABEL_STUDIO.fullmatch(text)):
        text = unquote(served["local"] or text)
    elif text.startswith(("http://", "https://")):
        text = unquote(text.partition("?")[0])
    return text.replace("\\", "/").removeprefix("file://")


def _same_side(first: str | None, second: str | None) -> bool:
    """Whether two splits are the same, allowing for `val` and `valid`, or `train` and `training`."""
    if not first or not second:
        return not second and (not first or is_training(first))  # A table without splits labels the training images.
    return first[:3].lower() == second[:3].lower()


def _endings(path: str) -> list[str]:
    names = path.split("/")[-_MAX_DEPTH:]
    return ["/".join(names[start:]) for start in range(len(names))]
