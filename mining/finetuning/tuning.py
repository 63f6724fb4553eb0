"""From labelled examples to a new backbone, on any engine."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from typing import Any, cast

import safetensors.torch
import torch
from upath import UPath

from mining.errors import InputError
from mining.execution.engine import Runner
from mining.features.backbone import SIFT, Backbone
from mining.features.embedder import Embedder
from mining.features.network import Network
from mining.features.views import ViewPlan
from mining.features.weights import weights_file
from mining.finetuning.batches import Batches, Example
from mining.finetuning.layers import Tail, Trunk
from mining.finetuning.learner import NETWORK_PREFIX, SOFTMAX_PREFIX
from mining.finetuning.loop import Checkpoint, Training, read_checkpoint
from mining.io.digests import digest
from mining.io.storage import write_whole
from mining.settings import FinetuneSettings

_FEWEST_IMAGES_A_WORKER = 8  # of a batch, unless the user names the number of workers


@dataclass(frozen=True)
class Tuned:
    embedder: Embedder
    history: list[dict[str, Any]]  # a row an epoch, after an epoch 0 for the frozen weights if they competed
    softmax: dict[str, torch.Tensor]  # the arguments of a `JointSoftmax`


def trunk_of(frozen: Embedder, recipe: FinetuneSettings) -> Embedder:
    """Refuses a backbone that cannot be fine-tuned, before any image is read."""
    if frozen.backbone.weights_digest == SIFT:
        raise InputError("Dense SIFT has no weights to fine-tune. Leave out --finetune, or choose another backbone.")
    whole = frozen.backbone
    squares = ViewPlan(image_size=whole.plan.image_size, enlarging=whole.plan.enlarging)
    trunk = Trunk(whole.settings, whole.weights_digest, squares, whole.tokens, recipe.blocks, whole.plan)
    Tail(trunk)
    return replace(frozen, backbone=trunk, fingerprints=False)


def tune(
    trunk: Embedder, examples: Sequence[Example], recipe: FinetuneSettings, seed: int, file: UPath, runner: Runner
) -> Tuned:
    """The classes are 0, 1, ..., each with an example. The weights go to `file`, which every worker can reach."""
    batches = Batches(examples, 1 + max(max(example.labels) for example in examples), trunk, recipe, seed)
    checkpoint = _trained(batches, file.parent, runner)
    if batches.validation:
        checkpoint = _better(checkpoint, _trained(batches, file.parent, runner, frozen=True), runner)
    best = checkpoint["best"]

    settings = trunk.backbone.settings
    state = Network(settings, weights_file(settings)).model.state_dict() | _part(best, NETWORK_PREFIX)
    write_whole(file, safetensors.torch.save({name: value.contiguous().clone() for name, value in state.items()}))
    backbone = Backbone.resolve(
        settings.model_copy(update={"weights": str(file)}), cast(Trunk, trunk.backbone).tuned_plan
    )
    return Tuned(
        replace(trunk, backbone=backbone, fingerprints=True), checkpoint["history"], _part(best, SOFTMAX_PREFIX)
    )


def _part(state: dict[str, torch.Tensor], prefix: str) -> dict[str, torch.Tensor]:
    return {name.removeprefix(prefix): value for name, value in state.items() if name.startswith(prefix)}


def _better(tuned: Checkpoint, frozen: Checkpoint, runner: Runner) -> Checkpoint:
    """The frozen weights stay unless the tuned ones have a lower validation loss, and no lower an accuracy.

    The frozen weights have had patterns of their own trained on them. Untrained ones would lose to any epoch.
    """
    ours, rival = ([row for row in each["history"] if row["best_so_far"]][-1] for each in (tuned, frozen))
    gains = ours["validation_loss"] < rival["validation_loss"]
    gains = gains and ours["validation_accuracy"] >= rival["validation_accuracy"]
    kept = f"the weights of epoch {ours['epoch']}" if gains else "the frozen weights"
    runner.progress.note(f"fine-tune: keeping {kept}, which did best in validation")
    epochs = [row | {"best_so_far": gains and row["best_so_far"]} for row in tuned["history"]]
    return (tuned if gains else frozen) | {"history": [rival | {"epoch": 0}, *epochs]}


def _trained(batches: Batches, folder: UPath, runner: Runner, frozen: bool = False) -> Checkpoint:
    recipe, trunk = batches.recipe, batches.trunk
    content = [(example.file.content_hash, example.labels, example.view) for example in batches.examples]
    job = content, recipe.model_dump(exclude={"workers"}), batches.seed, frozen
    key = digest("fine-tune", trunk.features_key, job, version("fieldmark"))
    start = stored["checkpoint"].tobytes() if (stored := trunk.cache.get(key)) else None
    if start and not (checkpoint := read_checkpoint(start))["resume"]:
        if not frozen:
            runner.progress.note("fine-tune: the cache has the weights of this job")
        return checkpoint

    most = recipe.workers or max(recipe.batch_size // _FEWEST_IMAGES_A_WORKER, 1)
    workers = min(most, recipe.batch_size, runner.engine.workers)
    training = Training(batches, key, start, frozen)
    return read_checkpoint(runner.engine.train(training, workers, folder, runner.progress.note))
