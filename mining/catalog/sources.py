"""Keeping outputs out of the collections that were mined or matched, so that no command changes its own input."""

import os
import posixpath
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from mining.catalog.reader import Catalog
from mining.catalog.trust import is_remote
from mining.collection import Collection
from mining.collection.files import is_image_name
from mining.errors import InputError
from mining.io.outputs import local_path
from mining.io.storage import Location
from mining.io.table_sql import query_tables

FOLDER = "folder"  # the kind of a report, crops or overlays. Readers pass over such a folder, by its marker

# For each kind of file, the formats whose readers would take it for part of a source folder that it lies in.
_READ_BY = {"picture": {"folders"}, "matrix": {"folders", "table"}, "csv": {"table"}}
_FOLDER_OF_PATH = "regexp_replace(path, '[^/]*$', '')"
_IMAGE_FOLDERS = f"SELECT DISTINCT {_FOLDER_OF_PATH} FROM current_images WHERE run_id = ? AND is_reference = ?"


class _Source(NamedTuple):
    location: str  # a folder, or the file that lists the images
    root: str
    format: str
    image_folders: pa.ChunkedArray  # from the root


def check_outside_sources(
    out: Location, kind: str, catalog: Catalog, collection: Collection | None = None, images: Location | None = None
) -> None:
    """Refuse an output that would replace, or be read as part of, a source of `catalog` or the matched `collection`.

    `kind` is `FOLDER`, "picture" or an export's format. `images` is where the catalog's images are now.
    """
    path = local_path(out)
    kind = "picture" if kind != FOLDER and is_image_name(path.name) else kind
    needs_folders = kind == "picture" or (kind == FOLDER and path.exists())
    for source in _sources(catalog, collection, images, needs_folders):
        if not is_remote(source.root) and _would_change(source, path, kind):
            raise InputError(f"Writing {path} would change the source {source.location}. Choose a place outside it.")


def _would_change(source: _Source, out: Path, kind: str) -> bool:
    location, named = _real(source.location), source.image_folders.to_pylist()
    folders = {_real(posixpath.join(source.root, folder)) for folder in named if not is_remote(folder)}
    if kind == FOLDER:
        return any(place.is_relative_to(out) for place in {location, *folders})
    if out == location or (out.is_relative_to(location) and source.format in _READ_BY.get(kind, ())):
        return True
    # A table or a single image stands for the files that it names, not for the folder that it lies in.
    return out.parent in folders - {location.parent}


def _sources(
    catalog: Catalog, collection: Collection | None, images: Location | None, with_folders: bool
) -> Iterator[_Source]:
    none = pa.chunked_array([], pa.string())
    newest = {(run.row["source"], run.row["format"], run.row["reference_root"]): run for run in catalog.all_runs}
    for run in newest.values():
        own, other = (
            catalog.query(_IMAGE_FOLDERS, [run.run_id, is_reference])[0] if with_folders else none
            for is_reference in (False, True)
        )
        row = run.row
        yield _Source(row["source"], row["root"], row["format"], own)
        if images is not None:
            moved = os.path.expanduser(images)  # noqa: PTH111 (it may be a URI)
            yield _Source(moved + row["source"].removeprefix(row["root"]), moved, row["format"], own)
        if row["reference_root"] is not None:  # its format is not recorded
            yield _Source(row["reference"], row["reference_root"], "folders", other)
    if collection is not None:
        folders = query_tables(f"SELECT DISTINCT {_FOLDER_OF_PATH} FROM images", images=collection.images)[0]
        yield _Source(collection.source, collection.root, collection.format, folders if with_folders else none)


def _real(path: str) -> Path:
    return Path(os.path.realpath(path))
