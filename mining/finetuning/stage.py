"""The stage before embedding, with `--finetune`: the run's own backbone, from its fit images."""

import json
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import safetensors.numpy
import torch
from upath import UPath

from mining.catalog import schema
from mining.catalog.layout import StoredRun
from mining.engine import Runner
from mining.errors import InputError
from mining.features.embedder import Embedder
from mining.finetuning.batches import Example
from mining.finetuning.softmax import JointSoftmax
from mining.finetuning.tuning import Tuned, trunk_of, tune
from mining.settings import Settings
from mining.stages.embedding import Samples, embed_samples
from mining.stages.listing import Listing
from mining.storage import write_table, write_whole

_CATEGORIES = "categories"


@dataclass(frozen=True)
class TunedBackbone:
    embedder: Embedder
    files: list[UPath]

    def copy_to(self, run_folder: UPath) -> None:
        for file in self.files:
            write_whole(run_folder / file.name, file.read_bytes())


def finetune(
    listing: Listing, settings: Settings, frozen: Embedder, folder: UPath, runner: Runner
) -> TunedBackbone | None:
    """It learns from the samples that the miners get, so it never meets a held-out image either."""
    if (recipe := settings.finetune) is None:
        return None
    if len(listing.members) + (listing.other is not None) < 2:
        raise InputError(f"--finetune learns to tell categories apart, and {listing.collection.source} has too few.")
    trunk = trunk_of(frozen, recipe)
    samples = embed_samples(listing, settings.sample, trunk, runner, by_category=True)
    files = [folder / name for name in (schema.WEIGHTS_FILE, schema.EPOCHS_FILE, schema.SOFTMAX_FILE)]
    tuned = tune(trunk, _examples(samples), recipe, settings.seed, files[0], runner)
    write_table(files[1], pa.Table.from_pylist(tuned.history, schema.EPOCHS))
    write_whole(files[2], _stored_softmax(tuned, list(samples.by_category)))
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


def load_softmax(run: StoredRun) -> tuple[JointSoftmax, list[str]]:
    """And the categories that are its first classes. Any class after them is the reference."""
    arrays = run.arrays(schema.SOFTMAX_FILE)
    categories = json.loads(arrays.pop(_CATEGORIES).tobytes())
    return JointSoftmax(**{name: torch.tensor(array) for name, array in arrays.items()}), categories


def _stored_softmax(tuned: Tuned, categories: list[str]) -> bytes:
    arrays = {name: value.numpy() for name, value in tuned.softmax.items()}
    return safetensors.numpy.save(arrays | {_CATEGORIES: np.frombuffer(json.dumps(categories).encode(), np.uint8)})
