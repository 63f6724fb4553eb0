"""The main job: list, embed, fit, scan, score, publish."""

from collections.abc import Sequence

from upath import UPath

from mining.catalog.publish import publish, staging_folder
from mining.errors import Failure
from mining.execution.engine import Runner
from mining.execution.stopwatch import Stopwatch
from mining.features.backbone import Backbone
from mining.features.cache import FeatureCache
from mining.features.embedder import Embedder
from mining.io.digests import digest
from mining.io.storage import remove_folder
from mining.miners import create_miner
from mining.pipeline.counting import counted_images
from mining.pipeline.embedding import embed_samples
from mining.pipeline.fitting import fit
from mining.pipeline.listing import Listing
from mining.pipeline.preflight import preflight
from mining.pipeline.recording import Record
from mining.pipeline.resuming import Checkpoints
from mining.pipeline.scanning import scan
from mining.pipeline.scoring import score
from mining.settings import Settings


def run_job(
    listing: Listing, out: UPath, methods: Sequence[str], settings: Settings, runner: Runner, watch: Stopwatch
) -> tuple[list[str], dict[tuple[str, str | None], Failure]]:
    """Publish one run a method. Gives their ids, and what failed. The methods share every pass over the images."""
    miners = {method: create_miner(method, settings.methods.get(method)) for method in methods}
    by_category = not all(miner.collection_wide for miner in miners.values())
    if by_category:
        listing.check_comparable()
    with staging_folder(out) as staging:
        job = listing.collection.source, listing.against, listing.categories, methods, settings.model_dump_json()
        kept = staging.with_name(f"resume-{digest(job)}")
        if kept.exists():
            runner.progress.note("Resuming: what this job finished earlier is used, where its images are unchanged.")
        embedder = Embedder(Backbone.resolve(settings.backbone), FeatureCache.from_environment())
        embedder, runner = preflight(listing.sources, embedder, staging, kept / "features", runner)
        watch.lap("load")
        tuned = None
        if settings.finetune:
            from mining.pipeline.finetuning import finetune  # seconds of imports that other jobs do without

            tuned = finetune(listing, settings, settings.finetune, embedder, staging / "tuned", runner)
            embedder = tuned.embedder
            watch.lap("fine-tune")
        samples = embed_samples(listing, settings.sample, embedder, runner, by_category)
        watch.lap("embed")

        fitted, checkpoints = {}, Checkpoints.open(kept, embedder.features_key)
        for method, miner in miners.items():
            fitted[method] = fit(method, miner, samples, settings.seed, checkpoints, runner)
            watch.lap("fit", method)
        failures = {(method, name): why for method in fitted for name, why in fitted[method].failures.items()}

        models = {method: result.model for method, result in fitted.items() if not result.all_failed}
        if not models:
            return [], failures
        scanned = scan(listing, models, settings.sample.panel, embedder, staging / "hits", checkpoints, runner)
        record = Record(listing, scanned, counted_images(listing, scanned), settings, embedder.backbone)
        embedder.cache.trim()
        watch.lap("scan")

        run_ids = {method: record.run_id(method, fitted[method]) for method in models}
        for method, run_id in run_ids.items():
            folder = staging / run_id
            scored = score(run_id, method, fitted[method], listing, scanned, record.counted, folder, runner)
            watch.lap("score", method)
            notes = {} if miners[method].collection_wide else samples.left_out | scored.too_few
            notes |= {str(name): f"failed: {why.reason}" for name, why in fitted[method].failures.items()}
            record.write(folder, method, fitted[method], scored.patterns, notes, watch.seconds(method))
            if tuned:
                tuned.copy_to(folder)
            publish(folder, out, run_id)
        if not failures:
            remove_folder(kept)
    return list(run_ids.values()), failures
