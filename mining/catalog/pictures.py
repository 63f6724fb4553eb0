"""The pictures behind a catalog's rows, also after they have moved."""

import os
import posixpath
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import IO, Any, Protocol

import numpy as np
from PIL import Image
from upath import UPath

from mining.catalog.layout import StoredRun
from mining.catalog.trust import check_may_open
from mining.collection import MissingRoot, UnreadableImage, content_hash, decode, read_image_bytes
from mining.errors import InputError
from mining.io.storage import absolute

Row = Mapping[str, Any]

MOVED_HINT = "If the images have moved or are remote, name their folder with --images."
_FOLDERS_UP = 3


class StoredCatalog(Protocol):
    location: UPath
    all_runs: list[StoredRun]


class Pictures:
    """Looks in `folder`, where the images were when mined, and near the catalog. Only the same content counts.

    A remote place is opened only if it is in the same store as the catalog or as `folder`.
    """

    def __init__(self, catalog: StoredCatalog, folder: str | os.PathLike[str] | None = None) -> None:
        given = [] if folder is None else [absolute(folder)]
        if given and not given[0].exists():
            raise InputError(f"--images must name a folder or an archive, and {folder} does not exist.")
        self._catalog, self._given = catalog.location, next(iter(given), None)
        near = list(catalog.location.parents)[:_FOLDERS_UP]
        self._mined_from = {
            (run.run_id, is_reference): run.row[column]
            for run in catalog.all_runs
            for is_reference, column in ((False, "root"), (True, "reference_root"))
            if run.row[column] is not None
        }
        self._roots: dict[tuple[str, bool], list[str]] = {}
        for key, root in self._mined_from.items():
            parts = PurePosixPath(root).parts[1:]
            tails = ["/".join(parts[-count:]) for count in range(1, _FOLDERS_UP + 1)]
            self._roots[key] = [
                *map(str, given),
                root,
                *(posixpath.join(str(place), tail) for place in given + near for tail in tails),
            ]

    def open(self, image: Row, at_least: int | None = None) -> Image.Image:
        """A row of the images table as an upright picture, perhaps reduced. Raises `UnreadableImage`."""
        return decode(self.find(image)[1], at_least).image

    def root(self, image: Row) -> str:
        """Where the image's path starts from now. For a lost image, where it did: the cache may still know it.

        Raises `InputError` if that place may not be opened.
        """
        try:
            return self.find(image)[0]
        except UnreadableImage:
            root = self._mined_from[image["run_id"], image["is_reference"]]
        self._check_may_open(root, image["path"])
        return root

    def find(self, image: Row) -> tuple[str, bytes]:
        """The root that the image lies under, and its bytes. Raises `UnreadableImage`."""
        reason = "file not found"
        for root in self._roots.get((image["run_id"], image["is_reference"]), []):
            try:
                self._check_may_open(root, image["path"])
            except InputError:
                reason = "remote, and not contacted without --images"
                continue
            try:
                data = read_image_bytes(root, image["path"])
            except (UnreadableImage, MissingRoot):
                continue
            if content_hash(data) == image["content_hash"]:
                return root, data
            reason = "changed since it was mined"
        raise UnreadableImage(reason)

    def _check_may_open(self, root: str, path: str) -> None:
        for named in [path] if "://" in path else [root, posixpath.join(root, path)]:
            check_may_open(self._catalog, named, "--images", self._given)


def save_picture(picture: Image.Image, file: Path | IO[bytes], format: str = "JPEG", **options: Any) -> None:
    """The pixels alone. Pillow would copy a comment, or other metadata, from the picture that this was made from."""
    picture.info.clear()
    picture.save(file, format, **options)


def cut_out(picture: Image.Image, image: Row, box: Row) -> Image.Image:
    """The box, of at least one pixel, from `picture`, a perhaps reduced copy of `image`."""
    scale = np.divide(picture.size, (image["width"], image["height"]))
    corner = np.array([box["x"], box["y"]])
    start = np.clip(np.round(corner * scale), 0, np.subtract(picture.size, 1))
    stop = np.clip(np.round((corner + np.array([box["width"], box["height"]])) * scale), start + 1, picture.size)
    return picture.crop((*start, *stop))
