"""The pictures behind a catalog's rows, also after they have moved."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import PurePosixPath
from typing import Any, TypeVar

from joblib import cpu_count
from PIL import Image

from mining.catalog.reader import Catalog
from mining.collection import UnreadableImage, content_hash, decode, read_image_bytes
from mining.errors import InputError
from mining.storage import absolute

Row = Mapping[str, Any]
Item = TypeVar("Item")
Result = TypeVar("Result")

MOVED_HINT = "If the images have moved, name their folder with --images."
_FOLDERS_UP = 3
_IMAGES_AT_ONCE = 1024


class Pictures:
    """Looks in `folder`, where the images were when mined, and near the catalog. Only the same content counts."""

    def __init__(self, catalog: Catalog, folder: str | os.PathLike[str] | None = None) -> None:
        given = [] if folder is None else [absolute(folder)]
        if given and not given[0].is_dir():
            raise InputError(f"--images must name a folder, and {folder} is not one.")
        near = list(catalog.location.parents)[:_FOLDERS_UP]
        self._roots: dict[tuple[str, bool], list[str]] = {}
        for run in catalog.all_runs:
            for is_reference, root in (False, run.row["root"]), (True, run.row["reference_root"]):
                if root is not None:
                    parts = PurePosixPath(root).parts[1:]
                    tails = ["/".join(parts[-count:]) for count in range(1, _FOLDERS_UP + 1)]
                    beside = [str(place / tail) for place in given + near for tail in tails]
                    self._roots[run.run_id, is_reference] = [*map(str, given), root, *beside]

    def open(self, image: Row, at_least: int | None = None) -> Image.Image:
        """A row of the images table as an upright picture, perhaps reduced. Raises `UnreadableImage`."""
        return decode(self.read(image), at_least).image

    def read(self, image: Row) -> bytes:
        reason = "file not found"
        for root in self._roots.get((image["run_id"], image["is_reference"]), []):
            try:
                data = read_image_bytes(root, image["path"])
            except UnreadableImage:
                continue
            if content_hash(data) == image["content_hash"]:
                return data
            reason = "changed since it was mined"
        raise UnreadableImage(reason)


def in_threads(work: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """Results in order. Pillow decodes and encodes without the interpreter's lock."""
    with ThreadPoolExecutor(cpu_count()) as pool:
        for start in range(0, len(items), _IMAGES_AT_ONCE):
            yield from pool.map(work, items[start : start + _IMAGES_AT_ONCE])
