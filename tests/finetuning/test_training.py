"""The trainer on its own: the cut in the network, the batches, the schedule and resuming."""

import tomllib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st
from upath import UPath

from mining import InputError
from mining.collection import ImageFile
from mining.execution.engine import LocalEngine, Runner
from mining.execution.progress import Progress
from mining.execution.team import Team
from mining.features.backbone import Backbone
from mining.features.cache import FeatureCache
from mining.features.embedder import Embedder, current_hash
from mining.features.weights import weights_file
from mining.finetuning.batches import Batches, Example
from mining.finetuning.layers import Tail
from mining.finetuning.loop import Training, read_checkpoint
from mining.finetuning.tuning import trunk_of, tune
from mining.settings import DEFAULT_BACKBONE, BackboneSettings, FinetuneSettings, Settings

pytestmark = pytest.mark.long


class Notes(Progress):
    def __init__(self, stop_at=None):
        self.notes, self.stop_at = [], stop_at

    def note(self, text):
        self.notes.append(text)
        if self.stop_at and self.stop_at in text:
            raise KeyboardInterrupt


def embedder(**backbone):
    return Embedder(Backbone.resolve(BackboneSettings(**backbone)), FeatureCache.from_environment())


@pytest.fixture(scope="module")
def examples(tiles):
    files = [ImageFile(str(tiles), f"{label:04}/{n:04}.jpg") for label in range(3) for n in range(16)]
    return [Example(file._replace(content_hash=current_hash(file)), (n // 16,)) for n, file in enumerate(files)]


@pytest.fixture(scope="module")
def trunk(small_job):
    settings = Settings(**small_job())
    return trunk_of(embedder(**settings.backbone.model_dump()), settings.finetune)


@pytest.fixture
def train(small_job, examples, trunk, tmp_path):
    def run(progress=None, cache=None, examples=examples, **recipe):
        own = replace(trunk, cache=replace(trunk.cache, folder=UPath(tmp_path, cache))) if cache else trunk
        settings, runner = Settings(**small_job(**recipe)), Runner(LocalEngine(1), progress)
        return tune(own, examples, settings.finetune, 0, UPath(tmp_path, "weights.safetensors"), runner)

    return run


def changed_weights(trunk, tuned):
    files = (weights_file(each.backbone.settings) for each in (trunk, tuned.embedder))
    before, after = map(safetensors.torch.load_file, files)
    return {name for name in before if not torch.equal(before[name], after[name])}


@pytest.mark.parametrize(
    ("name", "learning"),
    [("resnet18.a1_in1k", ("layer4.0.", "layer4.1.")), (DEFAULT_BACKBONE, ("blocks.10.", "blocks.11.", "norm."))],
)
def test_trunk_and_tail_together_are_the_backbone(examples, name, learning):
    frozen, files = embedder(name=name, image_size=42), [example.file for example in examples[:2]]
    trunk = trunk_of(frozen, FinetuneSettings())
    tail = Tail(trunk.backbone)
    squares = replace(frozen, backbone=replace(frozen.backbone, plan=trunk.backbone.plan))
    maps = tail(torch.tensor(np.stack(trunk.features(files).grids)))[0].detach()
    expected = torch.tensor(np.stack(squares.features(files).grids)).float()
    assert (maps - expected).norm() < 0.05 * expected.norm()
    for weights, parameter in tail.network.model.named_parameters():
        assert parameter.requires_grad == weights.startswith(learning)


@given(st.lists(st.sets(st.integers(0, 3), min_size=1), min_size=1, max_size=60), st.integers(2, 9))
def test_every_class_keeps_an_image_and_validation_images_are_never_trained_on(labels, batch_size):
    examples = [Example(None, tuple(own)) for own in labels]
    batches = Batches(examples, 4, None, FinetuneSettings(batch_size=batch_size, validation_share=0.5), seed=0)
    trained = set(batches.steps(epoch=1).flatten().tolist())
    assert sorted([*trained, *batches.validation]) == list(range(len(labels)))
    assert set().union(*(labels[image] for image in trained)) == set().union(*labels)


def test_workers_share_out_the_batches_of_one_process(examples, trunk):
    batches = Batches(examples, 3, trunk, FinetuneSettings(batch_size=16, views=2), seed=0)
    alone, *team = (batches.epoch(rank, size, epoch=1) for rank, size in [(0, 1), (0, 3), (1, 3), (2, 3)])
    for _, whole, *parts in zip(batches.steps(1), alone, *team, strict=False):
        np.testing.assert_array_equal(np.concatenate([part.inputs for part in parts]), whole.inputs)
        np.testing.assert_array_equal(np.concatenate([part.labels for part in parts]), whole.labels)


def test_training_lowers_the_loss_and_changes_only_the_last_block(train, trunk):
    tuned = train(epochs=4, learning_rate=1e-3, validation_share=0.2)
    frozen, first, *_, last = tuned.history
    assert last["loss"] < 0.8 * first["loss"] and last["validation_loss"] < frozen["validation_loss"]
    changed = changed_weights(trunk, tuned)
    assert changed and all(name.startswith("layer1.1.") and "running" not in name for name in changed)


def test_the_frozen_weights_stay_if_training_spoils_them(train, trunk):
    tuned = train(notes := Notes(), epochs=3, learning_rate=1, validation_share=0.2)
    frozen, *epochs = tuned.history
    assert frozen["epoch"] == 0 and frozen["validation_loss"] < min(row["validation_loss"] for row in epochs)
    assert [row["epoch"] for row in tuned.history if row["best_so_far"]] == [0]
    assert not changed_weights(trunk, tuned) and "keeping the frozen weights" in notes.notes[-1]


@pytest.mark.parametrize(
    "ablation",
    [
        {"sampling": "ses", "loss": "mp+ce"},
        *(
            pytest.param(ablation, marks=pytest.mark.slow)
            for ablation in (
                {"sampling": "gmm"},
                {"response_maps": False},
                {"loss": "ce"},
                {"loss": "triplet"},
                {"loss": "mp+ce"},
                {"initialisation": "random"},
                {"initialisation": "class-centre"},
                {"batch_statistics": True},
            )
        ),
    ],
    ids=str,
)
def test_each_ablation_trains_other_weights(train, ablation):
    ours, usual = (train(epochs=1, validation_share=0, **settings).embedder.backbone for settings in (ablation, {}))
    assert ours.weights_digest != usual.weights_digest


def test_an_interrupted_job_goes_on_to_the_very_same_weights(train):
    with pytest.raises(KeyboardInterrupt):
        train(Notes(stop_at="epoch 3"), cache="first", epochs=3, halve_every=1)
    resumed = train(again := Notes(), cache="first", epochs=3, halve_every=1)
    assert "fine-tune: resuming after epoch 2" in again.notes
    straight = train(cache="second", epochs=3, halve_every=1)
    assert resumed.history == straight.history
    assert resumed.embedder.backbone.weights_digest == straight.embedder.backbone.weights_digest


def test_training_stops_when_validation_stops_improving_and_keeps_the_best_epoch(small_job, examples, trunk):
    meaningless = [example._replace(labels=(n % 2,)) for n, example in enumerate(examples)]

    def trained(epochs):  # without the frozen weights, which would win on such labels
        recipe = Settings(**small_job(epochs=epochs, patience=2, learning_rate=1e-3, validation_share=0.3)).finetune
        Training(Batches(meaningless, 2, trunk, recipe, seed=0), f"{epochs:032}", None)(team := Team(print))
        return read_checkpoint(team.saved)

    stopped = trained(epochs=30)
    best = min(stopped["history"], key=lambda row: row["validation_loss"])["epoch"]
    assert len(stopped["history"]) == best + 2
    torch.testing.assert_close(trained(epochs=best)["best"], stopped["best"], rtol=0, atol=0)


def test_backbones_that_cannot_be_tuned_so_are_refused():
    with pytest.raises(InputError, match="SIFT has no weights"):
        trunk_of(embedder(name="sift"), FinetuneSettings())
    with pytest.raises(InputError, match="has 8 blocks"):
        trunk_of(embedder(name="resnet18.a1_in1k", image_size=56), FinetuneSettings(blocks=9))


def test_the_papers_recipe_is_a_valid_config():
    settings = Settings(**tomllib.loads((Path(__file__).parents[2] / "configs/vigmm-parm-paper.toml").read_text()))
    assert settings.backbone.name.startswith("resnet50")
    assert settings.finetune.patience >= settings.finetune.epochs == 100
