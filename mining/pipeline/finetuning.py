"""With `--finetune`, the stage before fitting: the run's own backbone, from its fit images."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from upath import UPath

from mining.catalog import schema
from mining.execution.engine import Runner
from mining.features.embedder import Embedder
from mining.finetuning.batches import Example
from mining.finetuning.stored import stored_softmax
from mining.finetuning.tuning import tune
from mining.io.storage import write_table, write_whole
from mining.pipeline.sampling import Samples, embed_files
from mining.settings import FinetuneSettings
from mining.targets import Target


@dataclass(frozen=True)
class TunedBackbone:
    embedder: Embedder
    files: list[UPath]  # which each run of the job keeps


def finetune(
    trunk: Embedder,
    targets: Sequence[Target],
    samples: Samples,
    recipe: FinetuneSettings,
    seed: int,
    folder: UPath,
    runner: Runner,
) -> TunedBackbone:
    """It learns from the samples that the miners get, so it never meets a held-out image either."""
    examples = _examples(targets, samples)
    embed_files([example.file for example in examples], trunk, runner)
    files = [folder / name for name in (schema.WEIGHTS_FILE, schema.EPOCHS_FILE, schema.SOFTMAX_FILE)]
    tuned = tune(trunk, examples, recipe, seed, files[0], runner)
    write_table(files[1], pa.Table.from_pylist(tuned.history, schema.EPOCHS))
    write_whole(files[2], stored_softmax(tuned.softmax, [target.name for target in targets]))
    return TunedBackbone(tuned.embedder, files)


def _examples(targets: Sequence[Target], samples: Samples) -> list[Example]:
    """A class for each target, and one more for the reference images that are in none of them."""
    chosen = [*(samples.rows.positives[target.name] for target in targets), samples.rows.reference]
    rows = np.array(list(dict.fromkeys(np.concatenate(chosen).tolist())))
    labels: list[list[int]] = [[] for _ in rows]
    for label, target in enumerate(targets):
        for image in np.flatnonzero(target.is_positive(rows)).tolist():
            labels[image].append(label)
    files = samples.sample(rows).files
    return [Example(file, tuple(own or [len(targets)])) for file, own in zip(files, labels, strict=True)]
