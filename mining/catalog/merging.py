"""`merge`. A run never changes and its id comes from its content, so merging is copying the runs that are missing."""

import os
from collections.abc import Sequence
from operator import attrgetter

from mining.catalog.layout import finished_runs
from mining.catalog.publish import check_destination, publish, staging_folder
from mining.catalog.reader import Catalog
from mining.errors import InputError
from mining.io.outputs import CATALOG_MARKER
from mining.io.storage import absolute, write_whole


def merge(catalogs: Sequence[Catalog | str | os.PathLike[str]], out: str | os.PathLike[str]) -> Catalog:
    """Add every run of `catalogs` to the catalog `out`, which may be new or one of them. Order does not matter."""
    if isinstance(catalogs, str | os.PathLike | Catalog) or not catalogs:
        raise InputError("merge takes a list of one or more catalogs.")
    destination = absolute(out)
    check_destination(destination)
    offered = sorted(
        (run for catalog in catalogs for run in Catalog.open(catalog).all_runs), key=attrgetter("finished")
    )
    present = {run.run_id: run for run in finished_runs(destination)} if (destination / CATALOG_MARKER).exists() else {}
    latest = {run.run_id: run for run in offered}.values()
    wanted = [run for run in latest if run.run_id not in present or run.finished > present[run.run_id].finished]
    for run in wanted:
        run.check()
    for run in wanted:
        with staging_folder(destination) as staging:
            for file in run.files:
                write_whole(staging / run.run_id / file, (run.folder / file).read_bytes())
            publish(staging / run.run_id, destination, run.run_id, run.finished)
    return Catalog(out, [run.run_id for run in wanted if run.run_id not in present])
