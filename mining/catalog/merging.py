"""`merge`. Runs, scans and reviews never change and are named by their content, so merging is copying."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from operator import attrgetter

from upath import UPath

from mining.catalog.layout import StoredFiles
from mining.catalog.publish import check_destination, intact_files, publish, publish_scan, staging_folder
from mining.catalog.reader import Catalog
from mining.catalog.reviews import read_review_file, store_review_file
from mining.catalog.schema import RUNS_FOLDER, SCANS_FOLDER
from mining.errors import InputError
from mining.io.storage import absolute, write_whole


def merge(catalogs: Sequence[Catalog | str | os.PathLike[str]], out: str | os.PathLike[str]) -> Catalog:
    """Add the runs, scans and reviews of `catalogs` to the catalog `out`, and repair those that are damaged there.

    `out` may be new, or one of `catalogs`. Their order does not matter.
    """
    if isinstance(catalogs, str | os.PathLike | Catalog) or not catalogs:
        raise InputError("merge takes a list of one or more catalogs.")
    destination = absolute(out)
    check_destination(destination)
    locations = [each.location if isinstance(each, Catalog) else absolute(each) for each in catalogs]
    others = [Catalog.open(each) for each, place in zip(catalogs, locations, strict=True) if place != destination]
    offered = sorted((run for catalog in others for run in catalog.all_runs), key=attrgetter("finished"))

    runs = [run for run in offered if _is_wanted(run, destination / RUNS_FOLDER)]
    scans = [
        (run.run_id, scan)
        for run in offered
        for scan in run.scans
        if _is_wanted(scan, destination / RUNS_FOLDER / run.run_id / SCANS_FOLDER)
    ]
    for stored in *runs, *(scan for _, scan in scans):
        stored.check()
    reviews = [read_review_file(file) for catalog in others for file in catalog.review_files]
    added = [run.run_id for run in runs if intact_files(destination / RUNS_FOLDER / run.run_id) is None]

    for run in runs:
        with _staged(run, destination) as staged:
            publish(staged, destination, run.run_id, run.finished)
    for run_id, scan in scans:
        with _staged(scan, destination) as staged:
            publish_scan(staged, destination, run_id, scan.folder.name, scan.finished)
    for data in reviews:
        store_review_file(destination, data)
    return Catalog(out, added)


def _is_wanted(offered: StoredFiles, parent: UPath) -> bool:
    """Whether the folder `parent` lacks it, or has it damaged, or from an earlier time."""
    present = intact_files(parent / offered.folder.name)
    return present is None or offered.finished > present.finished or (present.is_empty and not offered.is_empty)


@contextmanager
def _staged(stored: StoredFiles, destination: UPath) -> Iterator[UPath]:
    with staging_folder(destination) as staging:
        for file in stored.files:
            write_whole(staging / "copy" / file, stored.read_bytes(file))
        yield staging / "copy"
