"""Whether Fieldmark is right and fast on this machine's GPU. It needs no network, data or downloaded weights.

    python -m benchmarks.gpu [--device cuda] [--engine local]

Every method, `match` and fine-tuning run on both engines, and are compared with the CPU's results. Embedding is timed
against the model's own rate and against a tuned DataLoader loop. The backbone is the default one with random weights,
and the images are drawn. It stops after eight minutes. The exit status is 1 if a check fails or a target is missed.
"""

import _thread
import argparse
import io
import json
import os
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import safetensors.torch
import timm
import torch
from joblib import cpu_count
from PIL import Image
from torch.utils.data import DataLoader, Dataset

import mining
from benchmarks.tables import print_rows
from benchmarks.timing import seconds
from mining.catalog.schema import EPOCHS_FILE
from mining.collection import ImageFile
from mining.demo import Species, draw_collection
from mining.execution.devices import Device, current_device, find_devices, hardware_name
from mining.execution.engine import Engine, LocalEngine, Runner
from mining.features.backbone import Backbone
from mining.features.cache import FeatureCache
from mining.features.device import backbone_dtype
from mining.features.embedder import Embedder
from mining.features.views import ViewPlan
from mining.geometry.boxes import iou
from mining.miners import LABEL_FREE, REGISTRY
from mining.pipeline.sampling import embed_files
from mining.settings import DEFAULT_BACKBONE, BackboneSettings
from ray_jobs.connect import ray_engine

TIME_LIMIT = 7.5 * 60  # seconds, which leaves some for Ray to stop
SIDE = 224  # of the images that are timed
SPECIES = {"checkered": Species(marks=("checks",)), "starred": Species(marks=("star",))}
RECIPE = {"blocks": 1, "epochs": 2, "batch_size": 16, "queue": 32, "views": 2}
# How far half precision may take a result from the CPU's.
F1_TOLERANCE, LOSS_TOLERANCE, LEAST_SHARED_BOXES, LEAST_COSINE = 0.15, 0.1, 0.85, 0.99
SHARE_OF_MODEL, TIMES_THE_LOADER = 0.8, 2  # the targets


class Size(NamedTuple):
    images_a_category: int
    image_size: int
    timed_images: int
    batch: int  # for the two loops that Fieldmark is timed against


ON_GPU, ON_CPU = Size(48, 168, 8192, 128), Size(24, 70, 32, 8)


class Row(NamedTuple):
    check: str
    found: str
    expected: str = ""
    passed: bool | None = None  # None for a figure that has no target


def best_f1(catalog: mining.Catalog, method: str) -> float:
    """Of each category's best pattern, on average."""
    best = "SELECT max(f1) AS f1 FROM patterns WHERE method = ? GROUP BY category"
    return catalog.query(f"SELECT coalesce(avg(f1), 0) FROM ({best})", [method])[0][0].as_py()


def losses(catalog: mining.Catalog) -> list[float]:
    return catalog.runs[0].table(EPOCHS_FILE)["loss"].to_pylist()


def shared_boxes(found: pa.Table, expected: pa.Table) -> float:
    """Of the occurrences in either result of `match`, the share that both have at an IoU of 0.5 or more."""
    ours, theirs = _boxes(found), _boxes(expected)
    return sum(iou(ours[key], theirs[key]) >= 0.5 for key in ours.keys() & theirs.keys()) / max(len(ours | theirs), 1)


def _boxes(matches: pa.Table) -> dict[tuple[str, str], np.ndarray]:
    return {
        (row["path"], row["pattern_id"]): np.add([row["x"], row["y"]] * 2, [0, 0, row["width"], row["height"]])
        for row in matches.to_pylist()
    }


@dataclass
class Jobs:
    """Runs each job with an empty feature cache of its own."""

    folder: Path
    size: Size

    def __post_init__(self) -> None:
        self.images, self.weights, self._numbers = self.folder / "images", self.folder / "weights.safetensors", count()
        draw_collection(self.images, SPECIES, self.size.images_a_category)
        torch.manual_seed(0)
        model = timm.create_model(DEFAULT_BACKBONE, init_values=0.1)  # at timm's 1e-5 the blocks would do nothing
        safetensors.torch.save_file(model.state_dict(), self.weights)

    def new_folder(self) -> Path:
        folder = self.folder / f"job-{next(self._numbers)}"
        os.environ["FIELDMARK_CACHE"] = str(folder / "cache")
        return folder

    def mine(self, **options: Any) -> mining.Catalog:
        backbone = {"weights": self.weights, "image_size": self.size.image_size}
        return mining.mine(self.images, self.new_folder() / "catalog", **backbone, **options)

    def match(self, catalog: mining.Catalog, **options: Any) -> pa.Table:
        self.new_folder()
        return mining.match(catalog, self.images, **options)


class Comparison:
    """Each check runs a job on the device, and the same job on the CPU the first time."""

    def __init__(self, jobs: Jobs) -> None:
        self.jobs, self._expected = jobs, dict[str, Any]()

    def methods(self, **where: Any) -> Iterator[Row]:
        found, expected = self.jobs.mine(method="all", **where), self._mined()
        for method in REGISTRY:
            counts = [len(each.patterns(method=method, unconfirmed=True)) for each in (found, expected)]
            if method in LABEL_FREE:
                yield Row(method, *(f"{number} patterns" for number in counts), counts[0] == counts[1] > 0)
            else:
                scores = [best_f1(each, method) for each in (found, expected)]
                texts = (f"{number} patterns, best F1 {f1:.2f}" for number, f1 in zip(counts, scores, strict=True))
                yield Row(method, *texts, scores[0] >= scores[1] - F1_TOLERANCE and 2 * counts[0] >= counts[1] > 0)
        yield Row("seconds to embed, fit and scan", *map(_stage_seconds, (found, expected)))

    def match(self, **where: Any) -> Iterator[Row]:
        match = partial(self.jobs.match, self._mined())
        share = shared_boxes(match(**where), self._on_cpu("match", match))
        yield Row("match", f"{share:.1%} of boxes alike", f"{LEAST_SHARED_BOXES:.0%}", share >= LEAST_SHARED_BOXES)

    def fine_tuning(self, **where: Any) -> Iterator[Row]:
        tune = partial(self.jobs.mine, config={"finetune": RECIPE})
        found, expected = losses(tune(**where)), losses(self._on_cpu("tuned", tune))
        texts = ("losses " + ", ".join(f"{loss:.3f}" for loss in each) for each in (found, expected))
        yield Row("fine-tuning", *texts, np.allclose(found, expected, rtol=LOSS_TOLERANCE))

    def _mined(self) -> mining.Catalog:
        return self._on_cpu("mined", partial(self.jobs.mine, method="all"))

    def _on_cpu(self, name: str, job: Callable[..., Any]) -> Any:
        if name not in self._expected:
            self._expected[name] = job(device="cpu")
        return self._expected[name]


def _stage_seconds(catalog: mining.Catalog) -> str:
    """All methods share the passes over the images, and each has its own fit."""
    runs = [json.loads(run.row["seconds"]) for run in catalog.runs]
    return f"{runs[0]['embed']:.1f}, {sum(run['fit'] for run in runs):.1f}, {runs[0]['scan']:.1f}"


class _Jpegs(Dataset):
    def __init__(self, files: list[ImageFile]) -> None:
        self.files = files

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> torch.Tensor:
        with Image.open(Path(*self.files[index][:2])) as image:
            image.draft("RGB", (SIDE, SIDE))
            return torch.from_numpy(np.array(image.resize((SIDE, SIDE), Image.Resampling.BILINEAR)))


def speed(jobs: Jobs, choice: str) -> Iterator[Row]:
    """Fieldmark also hashes and fingerprints each image, and writes it to the cache. Start-up is left out for all."""
    files, runner = _photos(jobs), Runner(device=choice)
    with runner.computing():
        device = current_device()
        backbone = Backbone.resolve(BackboneSettings(weights=str(jobs.weights)), ViewPlan(image_size=SIDE))
        for some in files[: len(files) // 8], files:
            jobs.new_folder()
            embedder = Embedder(backbone, FeatureCache.from_environment())
            ours = len(some) / seconds(partial(embed_files, some, embedder, runner))
        forward = _plain_model(jobs.weights, device)
        pixels = torch.stack([_Jpegs(files)[index] for index in range(jobs.size.batch)]).to(device.name)
        tokens = torch.from_numpy(embedder.features(files[: len(pixels)]).tokens()).float()
        cosine = torch.cosine_similarity(tokens, forward(pixels).flatten(0, 1).float().cpu()).mean().item()
        gpus = len(runner.engine.hardware())  # Fieldmark uses them all, and the loops one
        alone = gpus * len(files) / seconds(partial(_repeat, forward, pixels, len(files) // len(pixels)))
        loader = _loader_rate(forward, files, jobs.size.batch, device)
    judged = (lambda passed: passed) if device.is_gpu else (lambda passed: None)
    yield Row("features", f"cosine {cosine:.4f} with timm's", f"{LEAST_COSINE}", cosine >= LEAST_COSINE)
    yield Row("images a second: Fieldmark, the model alone, DataLoader", f"{ours:,.1f}; {alone:,.1f}; {loader:,.1f}")
    share, times = ours / alone, ours / loader
    yield Row("of the model's own rate", f"{share:.0%}", f"{SHARE_OF_MODEL:.0%}", judged(share >= SHARE_OF_MODEL))
    yield Row("times the DataLoader loop", f"{times:.2f}", f"{TIMES_THE_LOADER}", judged(times >= TIMES_THE_LOADER))


def _photos(jobs: Jobs) -> list[ImageFile]:
    """JPEG files of 500 x 375 pixels. Pictures repeat, but a number after each one's end keeps the files apart."""
    (folder := jobs.folder / "photos").mkdir()
    random, pictures = np.random.default_rng(0), []
    for file in sorted(jobs.images.rglob("*.jpg")):
        grainy = np.array(Image.open(file).resize((500, 375))) + random.normal(0, 8, (375, 500, 1))
        Image.fromarray(grainy.clip(0, 255).astype(np.uint8)).save(encoded := io.BytesIO(), "JPEG", quality=90)
        pictures.append(encoded.getvalue())
    for number in range(jobs.size.timed_images):
        (folder / f"{number}.jpg").write_bytes(pictures[number % len(pictures)] + str(number).encode())
    return [ImageFile(str(folder), f"{number}.jpg") for number in range(jobs.size.timed_images)]


def _plain_model(weights: Path, device: Device) -> Callable[[torch.Tensor], torch.Tensor]:
    """From uint8 [images, height, width, 3] on the device to tokens, through timm alone, in the same precision."""
    model = timm.create_model(DEFAULT_BACKBONE, True, pretrained_cfg_overlay={"file": weights}, img_size=SIDE)
    model = model.eval().to(device.name, backbone_dtype())
    mean, std = (255 * torch.tensor(model.pretrained_cfg[name], device=device.name) for name in ("mean", "std"))

    @torch.inference_mode()
    def forward(pixels: torch.Tensor) -> torch.Tensor:
        inputs = ((pixels - mean) / std).permute(0, 3, 1, 2).to(backbone_dtype())
        return model.forward_features(inputs)[:, model.num_prefix_tokens :]

    return forward


def _repeat(forward: Callable[[torch.Tensor], torch.Tensor], pixels: torch.Tensor, times: int) -> None:
    for _ in range(times):
        tokens = forward(pixels)
    tokens[0, 0, 0].item()  # waits for the device


def _loader_rate(
    forward: Callable[[torch.Tensor], torch.Tensor], files: list[ImageFile], batch: int, device: Device
) -> float:
    """Of the second epoch: a process a core that decodes at reduced size, pinned memory, and tokens copied back."""
    feeding = {"num_workers": cpu_count(), "persistent_workers": True} if device.is_gpu else {}
    loader = DataLoader(_Jpegs(files), batch, pin_memory=device.is_cuda, **feeding)

    def epoch() -> None:
        for pixels in loader:
            forward(pixels.to(device.name, non_blocking=True)).cpu()

    epoch()
    return len(files) / seconds(epoch)


@contextmanager
def _engine(name: str) -> Iterator[Engine]:
    if name == "local":
        yield LocalEngine()
    else:
        with ray_engine() as engine:
            yield engine


def all_rows(jobs: Jobs, choice: str, engines: list[str]) -> Iterator[Row]:
    comparison = Comparison(jobs)
    yield from _even_if_failing("speed", partial(speed, jobs, choice))
    for name in engines:
        with _engine(name) as engine:
            for check in comparison.methods, comparison.match, comparison.fine_tuning:
                for row in _even_if_failing(check.__name__, partial(check, engine=engine, device=choice)):
                    yield row._replace(check=f"{name}: {row.check}")


def _even_if_failing(name: str, check: Callable[[], Iterator[Row]]) -> Iterator[Row]:
    """One run should show all that is wrong."""
    try:
        yield from check()
    except Exception as error:
        traceback.print_exc()
        yield Row(name, f"{type(error).__name__}: {str(error).partition(chr(10))[0]}", passed=False)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", choices=["auto", "cpu", "cuda", "mps"], default="auto")
    parser.add_argument("--engine", choices=["local", "ray"], action="append")
    arguments = parser.parse_args()
    engines = arguments.engine or ["local", *(["ray"] if find_spec("ray") else [])]
    os.environ.pop("RAY_ADDRESS", None)  # the files are on this machine only
    (timer := threading.Timer(TIME_LIMIT, _thread.interrupt_main)).daemon = True
    timer.start()
    started, device, verdicts = time.monotonic(), find_devices(arguments.device)[0], []
    kind = device.name.partition(":")[0]  # and not "auto", under which a Ray that sees no GPU would pass
    print(f"{hardware_name(device)}, {cpu_count()} cores, torch {torch.__version__}")
    if not device.is_gpu:
        print("There is no GPU here. This is a small run on the CPU, which says nothing about GPUs.")

    def cells(row: Row) -> list[str]:
        verdicts.append(row.passed)
        return [*row[:3], "" if row.passed is None else "ok" if row.passed else "FAILED"]

    with tempfile.TemporaryDirectory() as scratch:
        try:
            rows = all_rows(Jobs(Path(scratch), ON_GPU if device.is_gpu else ON_CPU), kind, engines)
            print_rows(["Check", "Here", "On the CPU, or the target", ""], map(cells, rows))
        except KeyboardInterrupt:
            verdicts.append(False)
            print("Stopped: the other checks have not run.")
    timer.cancel()
    print(f"{time.monotonic() - started:.0f} s")
    return int(any(verdict is not None and not verdict for verdict in verdicts))


if __name__ == "__main__":
    sys.exit(main())
