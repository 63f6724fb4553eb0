"""The main job: list, embed, fit, scan, score, publish."""

from collections.abc import Sequence

from upath import UPath

from mining.catalog.publish import publish, staging_folder
from mining.engine import Runner
from mining.features.backbone import Backbone
from mining.features.cache import FeatureCache
from mining.features.embedder import Embedder
from mining.finetuning.stage import finetune
from mining.miners import create_miner
from mining.progress import Stopwatch
from mining.settings import Settings
from mining.stages.counting import counted_images
from mining.stages.embedding import embed_samples
from mining.stages.fitting import fit
from mining.stages.listing import Listing
from mining.stages.recording import Record
from mining.stages.scanning import scan
from mining.stages.scoring import score


def run_job(
    listing: Listing, out: UPath, methods: Sequence[str], settings: Settings, runner: Runner, watch: Stopwatch
) -> list[str]:
    """Publish one run a method, and return their ids. The methods share every pass over the images."""
    miners = {method: create_miner(method, settings.methods.get(method)) for method in methods}
    by_category = not all(miner.collection_wide for miner in miners.values())
    if by_category:
        listing.check_comparable()
    with staging_folder(out) as staging:
        embedder = Embedder(Backbone.resolve(settings.backbone), FeatureCache.from_environment())
        watch.lap("load")
        tuned = finetune(listing, settings, embedder, staging / "tuned", runner)
        if tuned:
            embedder = tuned.embedder
            watch.lap("fine-tune")
        samples = embed_samples(listing, settings.sample, embedder, runner, by_category)
        watch.lap("embed")

        fitted = {}
        for method, miner in miners.items():
            fitted[method] = fit(method, miner, samples, settings.seed, runner)
            watch.lap("fit", method)

        models = {method: result.model for method, result in fitted.items()}
        scanned = scan(listing, models, settings.sample.panel, embedder, staging / "hits", runner)
        record = Record(listing, scanned, counted_images(listing, scanned), settings, embedder.backbone)
        embedder.cache.make_room()
        watch.lap("scan")

        run_ids = {method: record.run_id(method, model) for method, model in models.items()}
        for method, run_id in run_ids.items():
            folder = staging / run_id
            scored = score(run_id, method, fitted[method], listing, scanned, record.counted, folder, runner)
            watch.lap("score", method)
            notes = {} if miners[method].collection_wide else samples.left_out | scored.too_few
            record.write(folder, method, models[method], scored.patterns, notes, watch.seconds(method))
            if tuned:
                tuned.copy_to(folder)
            publish(folder, out, run_id)
    return list(run_ids.values())
