"""The pictures behind a catalog's rows, also after they have moved."""

import os
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from mining.collection import UnreadableImage, content_hash, decode, read_image_bytes
from mining.errors import InputError
from mining.io.storage import absolute

if TYPE_CHECKING:
    from mining.catalog.reader import Catalog

Row = Mapping[str, Any]

MOVED_HINT = "If the images have moved, name their folder with --images."
_FOLDERS_UP = 3


class Pictures:
    """Looks in `folder`, where the images were when mined, and near the catalog. Only the same content counts."""

    def __init__(self, catalog: "Catalog", folder: str | os.PathLike[str] | None = None) -> None:
        given = [] if folder is None else [absolute(folder)]
        if given and not given[0].is_dir():
            raise InputError(f"--images must name a folder, and {folder} is not one.")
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
                *(str(place / tail) for place in given + near for tail in tails),
            ]

    def open(self, image: Row, at_least: int | None = None) -> Image.Image:
        """A row of the images table as an upright picture, perhaps reduced. Raises `UnreadableImage`."""
        return decode(self.find(image)[1], at_least).image

    def root(self, image: Row) -> str:
        """Where the image's path starts from now. For a lost image, where it did: the cache may still know it."""
        try:
            return self.find(image)[0]
        except UnreadableImage:
            return self._mined_from[image["run_id"], image["is_reference"]]

    def find(self, image: Row) -> tuple[str, bytes]:
        reason = "file not found"
        for root in self._roots.get((image["run_id"], image["is_reference"]), []):
            try:
                data = read_image_bytes(root, image["path"])
            except UnreadableImage:
                continue
            if content_hash(data) == image["content_hash"]:
                return root, data
            reason = "changed since it was mined"
        raise UnreadableImage(reason)


def cut_out(picture: Image.Image, image: Row, box: Row) -> Image.Image:
    """The box, of at least one pixel, from `picture`, a perhaps reduced copy of `image`."""
    scale = np.divide(picture.size, (image["width"], image["height"]))
    corner = np.array([box["x"], box["y"]])
    start = np.clip(np.round(corner * scale), 0, np.subtract(picture.size, 1))
    stop = np.clip(np.round((corner + np.array([box["width"], box["height"]])) * scale), start + 1, picture.size)
    return picture.crop((*start, *stop))
