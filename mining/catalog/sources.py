"""Keeping outputs out of the collections that were mined or matched, so that no command changes its own input."""

import contextlib
import os
import posixpath
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from mining.catalog.pictures import Pictures
from mining.catalog.reader import Catalog
from mining.catalog.trust import is_remote
from mining.collection import Collection, UnreadableImage
from mining.collection.files import is_image_name
from mining.errors import InputError, Outage
from mining.io.outputs import local_path
from mining.io.storage import Location
from mining.io.table_sql import query_tables

FOLDER = "folder"  # the kind of a report, crops or overlays. Readers pass over such a folder, by its marker

# For each kind of file, the formats whose readers would take it for part of a source folder that it lies in.
_READ_BY = {"picture": {"folders"}, "matrix": {"folders", "table"}, "csv": {"table"}}
_FOLDER_OF_PATH = "regexp_replace(path, '[^/]*$', '')"
_IMAGES = "FROM current_images WHERE run_id = ? AND is_reference = ?"


class _Source(NamedTuple):
    location: str  # a folder, or the file that lists the images
    root: str
    format: str
    image_folders: list[str]  # from the root


def check_outside_sources(
    out: Location, kind: str, catalog: Catalog, collection: Collection | None = None, images: Location | None = None
) -> None:
    """Refuse an output that would replace, or be read as part of, a source of `catalog` or the matched `collection`.

    `kind` is `FOLDER`, "picture" or an export's format. `images` is where the catalog's images are now.
    """
    path = local_path(out)
    kind = "picture" if kind != FOLDER and is_image_name(path.name) else kind
    with_folders = kind == "picture" or (kind == FOLDER and path.exists())  # listing them takes time
    sources = [*_mined_sources(catalog, Pictures(catalog, images), with_folders)]
    if collection is not None:
        folders = query_tables(f"SELECT DISTINCT {_FOLDER_OF_PATH} FROM images", images=collection.images)
        sources.append(_Source(collection.source, collection.root, collection.format, folders[0].to_pylist()))
    for source in sources:
        if not is_remote(source.root) and _would_change(source, path, kind):
            raise InputError(f"Writing {path} would change the source {source.location}. Choose a place outside it.")


def _would_change(source: _Source, out: Path, kind: str) -> bool:
    location, named = _real(source.location), source.image_folders
    folders = {_real(posixpath.join(source.root, folder)) for folder in named if not is_remote(folder)}
    if kind == FOLDER:
        return any(place.is_relative_to(out) for place in {location, *folders})
    if out == location or (out.is_relative_to(location) and source.format in _READ_BY.get(kind, ())):
        return True
    # A table or a single image stands for the files that it names, not for the folder that it lies in.
    return out.parent in folders - {location.parent}


def _mined_sources(catalog: Catalog, pictures: Pictures, with_folders: bool) -> Iterator[_Source]:
    """Each where it was mined, and where its images are found now."""
    mined = {}
    for run in catalog.all_runs:
        mined[run.row["source"], run.row["root"], run.row["format"]] = [run.run_id, False]
        if run.row["reference_root"] is not None:  # its format is not recorded
            mined[run.row["reference"], run.row["reference_root"], "folders"] = [run.run_id, True]
    for (location, root, format), asked in mined.items():
        listing = f"SELECT DISTINCT {_FOLDER_OF_PATH} {_IMAGES}"
        folders = catalog.query(listing, asked)[0].to_pylist() if with_folders else []
        roots = {root}
        for image in catalog.query(f"{_IMAGES} AND status = 'ok' LIMIT 3", asked).to_pylist():
            with contextlib.suppress(UnreadableImage, Outage):
                roots.add(pictures.find(image)[0])
        yield from (_Source(now + location.removeprefix(root), now, format, folders) for now in roots)


def _real(path: str) -> Path:
    return Path(os.path.realpath(path))
