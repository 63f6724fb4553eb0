"""The CUDA branch of every method, of `match` and of fine-tuning, against the CPU's results."""

import threading

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

import mining
from benchmarks.gpu import best_f1, losses, shared_boxes
from mining.collection import ImageFile
from mining.execution.devices import find_devices, using_device
from mining.execution.engine import LocalEngine, Runner
from mining.execution.progress import Progress
from mining.features.backbone import Backbone
from mining.features.cache import FeatureCache
from mining.features.device import best_device, inference_dtype
from mining.features.embedder import Embedder
from mining.miners import LABEL_FREE, REGISTRY
from mining.settings import BackboneSettings
from ray_jobs.cli import app
from tests.gpu.fake_gpu import PRODUCTS

BOTH = {"cuda:0", "cuda:1"}
CATEGORIES = ["0000", "0001"]
TINY = BackboneSettings(name="resnet18.a1_in1k", layer="layer1", image_size=32)


class Notes(Progress):
    def __init__(self):
        self.notes = []

    def note(self, text):
        self.notes.append(text)


@pytest.fixture(scope="module")
def on_cpu(tiles, tiny, tmp_path_factory):
    return mining.mine(tiles, tmp_path_factory.mktemp("cpu"), method="all", category=CATEGORIES, device="cpu", **tiny)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda gpu: gpu + torch.ones(2, 2), "same device"),
        (lambda gpu: gpu @ torch.ones(2, 2, device="cuda:1"), "same device"),
        (lambda gpu: np.asarray(gpu[0]), "to numpy"),
        (lambda gpu: torch.ones(2)[gpu[0].long()], "indices"),
        (lambda gpu: gpu.half() @ gpu, "one type"),
        (lambda gpu: gpu.long() @ gpu.long(), "integers"),
        (lambda gpu: torch.linalg.inv(gpu.half()), "not implemented"),
        (lambda gpu: torch.nn.Linear(2, 2)(gpu), "same device"),
    ],
)
def test_the_fake_refuses_what_cuda_refuses(gpus, mistake, message):
    with torch.cuda.device("cuda:0"), pytest.raises((RuntimeError, TypeError), match=message):
        mistake(torch.eye(2, device="cuda"))


@pytest.mark.parametrize("method", REGISTRY)
def test_a_method_finds_what_it_finds_on_the_cpu(on_cpu, gpus, tiles, tiny, tmp_path, method):
    options = {"method": method, "category": CATEGORIES, "engine": LocalEngine(2), "progress": (told := Notes())}
    catalog = mining.mine(tiles, tmp_path / "catalog", **options, **tiny)
    assert "device: 2 x Fake GPU (CUDA), in float16" in told.notes
    assert gpus.ran("conv2d") == BOTH
    assert len(catalog.patterns(unconfirmed=True)) > 0
    if method not in LABEL_FREE:
        assert best_f1(catalog, method) == pytest.approx(best_f1(on_cpu, method), abs=0.15)


def test_match_finds_the_same_boxes(on_cpu, gpus, tiles):
    expected = mining.match(on_cpu, tiles / "0000", device="cpu")
    assert not gpus.calls
    assert shared_boxes(mining.match(on_cpu, tiles / "0000", device="CUDA"), expected) > 0.85
    assert gpus.ran(*PRODUCTS - {"conv2d"})


@pytest.mark.long
def test_the_other_commands_use_the_device_that_they_are_given(on_cpu, gpus, tiles, tmp_path):
    for words in (
        ["similar", tiles / "0000/0000.jpg", "--unconfirmed"],
        ["export", "--format=matrix", "--unconfirmed", "--out", tmp_path / "scores.csv"],
        ["evaluate", "--method=vigmm-parm", "--section=quality", "--section=frequency_rate"],
    ):
        for device in "cpu", "cuda":
            gpus.calls.clear()
            line = map(str, [words[0], on_cpu.location, *words[1:], "--device", device])
            assert CliRunner().invoke(app, list(line), catch_exceptions=False).exit_code == 0
            assert bool(gpus.ran(*PRODUCTS)) == (device == "cuda"), words


@pytest.mark.long
def test_fine_tuning_learns_as_on_the_cpu(gpus, tiles, tiny, tmp_path):
    config = {"finetune": {"blocks": 1, "epochs": 2, "batch_size": 16, "queue": 16, "views": 2}}
    options = {"config": config, "category": CATEGORIES, **tiny}
    here, there = (mining.mine(tiles, tmp_path / device, device=device, **options) for device in ("cpu", "cuda"))
    assert gpus.ran("_amp_update_scale_") == {"cuda:0"}
    assert losses(there) == pytest.approx(losses(here), rel=0.1)


def test_the_first_solver_is_not_reached_by_several_threads_at_once(gpus):
    together = threading.Barrier(4)

    def solve(_):
        together.wait()
        return torch.linalg.cholesky(4 * torch.eye(2, device=best_device()))[0, 0].item()

    assert Runner(LocalEngine(4)).map("solve", solve, range(4), "actors") == [2] * 4


def test_each_gpu_has_a_few_threads_and_tasks_keep_to_the_cpu(gpus):
    together, runner = threading.Barrier(8), Runner(LocalEngine(64))

    def where(_):
        together.wait()
        return threading.get_ident(), str(best_device())

    threads, names = zip(*runner.map("where", where, range(32), "actors"), strict=True)
    assert (len(set(threads)), names.count("cuda:0"), names.count("cuda:1")) == (8, 16, 16)
    assert {name for _, name in runner.map("where", where, range(8), "tasks")} == {"cpu"}


def test_a_fit_that_the_gpu_has_no_memory_for_moves_to_the_cpu(on_cpu, gpus, tiles, tiny, tmp_path):
    with using_device(find_devices("cuda")[1]):  # so that both have started
        gpus.too_large = {"linalg_cholesky"}
    catalog = mining.mine(tiles, tmp_path / "catalog", category=CATEGORIES, **tiny)
    assert best_f1(catalog, "vigmm-parm") == pytest.approx(best_f1(on_cpu, "vigmm-parm"), abs=0.15)


def test_on_apple_machines_the_gpu_runs_the_backbone_only(gpus, tiles, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    files, found = [ImageFile(str(tiles), f"0000/000{number}.jpg") for number in range(4)], []
    for choice in "cpu", "auto":
        with gpus.device("mps"), using_device(find_devices(choice)[0]):
            found.append(Embedder(Backbone.resolve(TINY), FeatureCache.from_environment()).features(files).tokens())
            assert best_device().type == "cpu"
            assert choice == "cpu" or inference_dtype() == torch.float32
    assert gpus.ran("conv2d") == {"mps"}
    assert torch.cosine_similarity(*(torch.tensor(tokens).float() for tokens in found)).min() > 0.99


@pytest.mark.skipif(torch.cuda.is_available() or torch.backends.mps.is_available(), reason="needs no GPU")
@pytest.mark.parametrize("device", ["cuda", "mps", "tpu"])
def test_a_device_that_cannot_be_used_is_refused(tiles, tmp_path, device):
    with pytest.raises(mining.InputError, match=f"cannot compute on {device}.*--device cpu|Unknown device 'tpu'"):
        mining.mine(tiles, tmp_path / "catalog", device=device)
    assert not (tmp_path / "catalog").exists()
