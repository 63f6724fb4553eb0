"""The stage before embedding, with `--finetune`: the run's own backbone, from its fit images."""

from dataclasses import dataclass

import pyarrow as pa
from upath import UPath

from mining.catalog import schema
from mining.errors import InputError
from mining.execution.engine import Runner
from mining.features.embedder import Embedder
from mining.finetuning.batches import Example
from mining.finetuning.stored import stored_softmax
from mining.finetuning.tuning import trunk_of, tune
from mining.io.storage import write_table, write_whole
from mining.pipeline.embedding import Samples, embed_samples
from mining.pipeline.listing import Listing
from mining.settings import FinetuneSettings, Settings


@dataclass(frozen=True)
class TunedBackbone:
    embedder: Embedder
    files: list[UPath]

    def copy_to(self, run_folder: UPath) -> None:
        for file in self.files:
            write_whole(run_folder / file.name, file.read_bytes())


def finetune(
    listing: Listing, settings: Settings, recipe: FinetuneSettings, frozen: Embedder, folder: UPath, runner: Runner
) -> TunedBackbone:
    """It learns from the samples that the miners get, so it never meets a held-out image either."""
    if len(listing.members) + (listing.other is not None) < 2:
        raise InputError(f"--finetune learns to tell categories apart, and {listing.collection.source} has too few.")
    trunk = trunk_of(frozen, recipe)
    samples = embed_samples(listing, settings.sample, trunk, runner, by_category=True)
    files = [folder / name for name in (schema.WEIGHTS_FILE, schema.EPOCHS_FILE, schema.SOFTMAX_FILE)]
    tuned = tune(trunk, _examples(samples), recipe, settings.seed, files[0], runner)
    write_table(files[1], pa.Table.from_pylist(tuned.history, schema.EPOCHS))
    write_whole(files[2], stored_softmax(tuned.softmax, list(samples.by_category)))
    return TunedBackbone(tuned.embedder, files)


def _examples(samples: Samples) -> list[Example]:
    """A class for each category that is mined, and one more for the reference images that are in none of them."""
    classes = {name: label for label, name in enumerate(samples.by_category)}
    examples = {}
    for sample in *samples.by_category.values(), samples.reference:
        for file, names in zip(sample.files, sample.categories, strict=True):
            labels = tuple(classes[name] for name in names if name in classes)
            examples[file] = Example(file, labels or (len(classes),))
    return list(examples.values())
