"""Fine-tuning on two Ray Train workers: the weights of one process, even if one of them is killed."""

import ipaddress
import os
import signal
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest
import safetensors.torch
import torch

import mining
from mining.catalog import schema
from mining.execution.engine import LocalEngine
from mining.execution.progress import Progress
from mining.features.weights import weights_file
from ray_jobs.connect import ray_engine

pytestmark = pytest.mark.slow

EPOCHS = 4
RECIPE = {"blocks": 1, "epochs": EPOCHS, "patience": EPOCHS, "halve_every": 1, "batch_size": 16, "queue": 32}


class Notes(Progress):
    def __init__(self):
        self.notes = []

    def note(self, text):
        self.notes.append(text.removeprefix("fine-tune: "))

    def teams(self):
        return [note.rpartition(" on ")[2] for note in self.notes if "to validate" in note]

    def starting(self, *words):
        return [note.split(" of at most")[0] for note in self.notes if note.startswith(words)]


@dataclass(frozen=True)
class Mortal:
    """The job, but the second worker of the first team is killed two steps into the third epoch."""

    work: object
    last_words: Path

    def __call__(self, team):
        import ray.train

        feed = team.feed

        def fatal_feed(load, epochs):
            before = sum(1 for epoch in epochs[:2] for _ in load(epoch))
            for count, batch in enumerate(feed(load, epochs)):
                if count == before + 2:
                    ray.train.get_all_reported_checkpoints()  # waits for the controller, which polls slower than this
                    sockets = psutil.Process().net_connections()
                    self.last_words.write_text(" ".join(each.laddr.ip for each in sockets if each.status == "LISTEN"))
                    os.kill(os.getpid(), signal.SIGKILL)
                yield batch

        if team.rank == 1 and not self.last_words.exists():
            team.feed = fatal_feed
        self.work(team)


@pytest.fixture
def tune(tiles, tiny, tmp_path, monkeypatch):
    """Each run has its own cache, which would otherwise hand it the weights of the one before."""

    def run(name, **options):
        monkeypatch.setenv("FIELDMARK_CACHE", str(tmp_path / f"{name}-cache"))
        return mining.mine(tiles, tmp_path / name, config={"finetune": RECIPE}, **tiny, **options).runs[0]

    return run


def learnt(run):
    """How far each weight has moved."""
    before = safetensors.torch.load_file(weights_file(run.settings.backbone))
    after = safetensors.torch.load((run.folder / schema.WEIGHTS_FILE).read_bytes())
    return torch.cat([(after[name] - before[name]).flatten() for name in before])


def assert_alike(run, alone):
    """Half batches round differently from whole ones."""
    ours, theirs = (each.table(schema.EPOCHS_FILE)["loss"].to_pylist() for each in (run, alone))
    assert ours == pytest.approx(theirs, rel=0.05)
    assert torch.cosine_similarity(learnt(run), learnt(alone), dim=0) > 0.95


def test_a_killed_worker_resumes_from_the_last_checkpoint(tune, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))  # where workers find `Mortal`
    engine, last_words = LocalEngine(2), tmp_path / "last-words"
    with ray_engine() as on_ray:  # only training goes there
        engine.train = lambda work, *rest: on_ray.train(Mortal(work, last_words), *rest)
        resumed = tune("resumed", engine=engine, progress=(told := Notes()))
    assert told.teams() == ["2 workers", "2 workers"]
    assert told.starting("epoch", "resuming") == ["epoch 1", "epoch 2", "resuming after epoch 2", "epoch 3", "epoch 4"]
    assert_alike(resumed, tune("alone"))

    listening = [ipaddress.ip_address(ip.removeprefix("::ffff:")) for ip in last_words.read_text().split()]
    assert listening and all(address.is_loopback for address in listening)
