"""`update`: a later scan for each run, of what is new or changed in its source.

`listing` reads the source again and `difference` compares it with the catalog. `regrouping` labels a source that has no
labels, `relatives` finds which images are evidence, `rescanning` applies the stored detectors, and `rescoring` hands
all hits to the pipeline's scorer. `job` runs these, and `changes` says what came of it.
"""

from mining.catalog import Catalog
from mining.catalog.superseding import question
from mining.errors import InputError, Outage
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
    runner = Runner(engine, progress, device)
    sources, listed, refusals = Sources(catalog, images, runner), [], []
    for run in catalog.runs:
        try:
            listed.append((run, sources.population(run)))
        except InputError as error:
            if not question(run) or isinstance(error, Outage):
                raise
            refusals.append(f"The run {run.run_id} cannot be updated. {error}")  # which must not hold up the others
    if not listed:
        raise InputError(" ".join(refusals) or f"{catalog.location} has no runs to update.")
    for note in *refusals, *sources.notes:
        runner.progress.note(note)

    with collector_paused():
        from mining.updating.job import update_run  # imports torch

    with runner.computing():
        return [update_run(catalog, run, population, weights, runner) for run, population in listed]
