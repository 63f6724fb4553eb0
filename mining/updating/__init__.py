"""`update`: a later scan for each run, of what is new or changed in its source.

`listing` reads the source again and `difference` compares it with the catalog. `relatives` finds which images are
evidence, `rescanning` applies the stored detectors, and `rescoring` hands all hits to the pipeline's scorer. `job` runs
these, and `changes` says what came of it.
"""

from mining.catalog import Catalog
from mining.catalog.layout import StoredRun
from mining.catalog.superseding import question
from mining.errors import InputError
from mining.execution.engine import Engine, Runner
from mining.execution.importing import collector_paused
from mining.execution.progress import Progress
from mining.io.storage import Location
from mining.updating.changes import Changes
from mining.updating.listing import Sources

__all__ = ["Changes", "update"]


def update(
    catalog: Catalog | Location,
    *,
    images: Location | None = None,
    weights: Location | None = None,
    device: str = "auto",
    engine: Engine | None = None,
    progress: Progress | None = None,
) -> list[Changes]:
    """Bring the listed runs up to date with their sources, and give what changed in each. Patterns keep their ids.

    `images` is where the source is now, and `weights` where a run's own weights file is.
    """
    catalog = Catalog.current(catalog)
    runner, sources = Runner(engine, progress, device), Sources(catalog, images)
    refusals = {run.run_id: why for run in catalog.runs if (why := _why_not_updated(run))}
    if len(refusals) == len(catalog.runs):
        raise InputError(" ".join(refusals.values()) or f"{catalog.location} has no runs to update.")
    listed = [(run, sources.population(run)) for run in catalog.runs if run.run_id not in refusals]
    for note in *refusals.values(), *sources.notes:
        runner.progress.note(note)

    with collector_paused():
        from mining.updating.job import update_run  # imports torch

    with runner.computing():
        return [update_run(catalog, run, population, weights, runner) for run, population in listed]


def _why_not_updated(run: StoredRun) -> str | None:
    if not (asked := question(run)):
        return None
    how = " and ".join("no labels" if option == "groups" else f"--{option}" for option in asked)
    return f"The run {run.run_id} cannot be updated, because it was mined with {how}. Mine it again."
