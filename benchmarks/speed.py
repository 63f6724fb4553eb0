"""Whole commands and the embedding, each against its yardstick, side by side.

python -m benchmarks.speed DATA/cub12 [--rows commands embedding craft demo]

The row "craft" needs the package Craft-xai on the Python path. "embedding" runs on a GPU if there is one.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from joblib import cpu_count
from upath import UPath

import mining
from benchmarks.baselines import CRAFT_BACKBONE, Craft
from benchmarks.method_runs import category_tasks
from benchmarks.plain_pass import DEVICE, SIDE, plain_images, plain_model, plain_pass
from benchmarks.tables import print_table
from benchmarks.timing import timed
from mining.collection import ImageFile
from mining.evaluation.context import Context
from mining.execution.batching import BATCH, chunks
from mining.execution.engine import Runner
from mining.features.backbone import Backbone
from mining.features.cache import FeatureCache
from mining.features.embedder import Embedder
from mining.features.views import ViewPlan
from mining.settings import BackboneSettings, Options

Row = dict[str, str]
CRAFT_CATEGORIES = 4  # each costs it minutes


def row(work: str, seconds: float, against: str, theirs: float, note: str = "") -> Row:
    ratio = f"{seconds / theirs:.2f}x the time" if seconds > theirs / 1.25 else f"{theirs / seconds:.1f}x as fast"
    return {"Work": work, "Time": f"{seconds:.1f} s", "Against": f"{against}, {theirs:.1f} s", "Ratio": ratio, "": note}


def process(module: str, *arguments: object, cache: Path) -> tuple[float, float]:
    """Seconds with start-up, and peak gigabytes."""
    command, start = [sys.executable, "-m", module, *map(str, arguments)], time.perf_counter()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    child = subprocess.Popen(command, env=os.environ | {"FIELDMARK_CACHE": str(cache)}, **quiet)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise subprocess.CalledProcessError(status, command)
    return time.perf_counter() - start, usage.ru_maxrss / 1e6


def class_folders(source: Path) -> Path:
    return source / "images" if (source / "images").is_dir() else source


def commands(source: Path, scratch: Path) -> Iterator[Row]:
    def mine(cache: str, out: str, *options: object) -> tuple[float, float]:
        return process("ray_jobs", "mine", source, "--out", scratch / out, *options, cache=scratch / cache)

    plain = process("benchmarks.plain_pass", class_folders(source), cache=scratch)[0]
    cold, memory = mine("first", "cold")
    yield row("`mine`, cold cache", cold, "the plain pass", plain, f"{memory:.1f} GB")
    for options in ("--seed", 1), ("--method", "patternnet"), ("--method", "upm"), ("--method", "grima"):
        yield row("`mine {} {}` after it".format(*options), mine("first", "warm", *options)[0], "the cold run", cold)
    report = process("ray_jobs", "report", scratch / "cold", "--out", scratch / "report", cache=scratch)[0]
    yield row("`report`", report, "the cold run", cold)
    every, memory = mine("second", "all", "--method", "all")
    yield row("`mine --method all`, cold cache", every, "the plain pass", plain, f"{memory:.1f} GB")


def embedding(source: Path, scratch: Path) -> Iterator[Row]:
    """From JPEG files, with both models loaded. Ours also hashes each image and writes the cache."""
    model, images, runner = plain_model(), plain_images(class_folders(source)), Runner()
    squares = ViewPlan(image_size=SIDE)  # as the plain pass has them, so that the tokens can be compared
    embedder = Embedder(
        Backbone.resolve(BackboneSettings(), squares), FeatureCache(UPath(scratch / "features"), 10**10)
    )
    files = [ImageFile(str(Path(path).resolve().parent), Path(path).name) for path, _ in images.samples]
    extractor = embedder.backbone.extractor()
    pixels = np.zeros((extractor.batch_pixels // SIDE**2, SIDE, SIDE, 3), np.uint8)
    extractor(pixels)
    plain_pass(model, torch.utils.data.Subset(images, range(16)))

    plain, expected = timed(plain_pass, model, images, cpu_count() if DEVICE == "cuda" else 0)
    ours, shards = timed(runner.map, "embed", embedder.features, chunks(files, BATCH), "actors")
    tokens = torch.from_numpy(np.stack([grid for shard in shards for grid in shard.grids])).flatten(1, 2).float()
    note = f"token cosine {torch.cosine_similarity(tokens, torch.cat(expected), dim=2).mean():.4f}"
    if DEVICE == "cuda":
        alone = timed(lambda: [extractor(pixels) for _ in range(0, len(files), len(pixels))])[0]
        note += f"; {alone / ours:.0%} of the model's own rate"
    yield row(f"Embedding on {DEVICE.upper()}", ours, "the plain pass without start-up", plain, note)


def craft(source: Path, scratch: Path) -> Iterator[Row]:
    """Ours is the embedding of the fit images with a cold cache, the fit, the thresholds and the locality check."""
    (scratch / "some").mkdir()
    for folder in sorted(class_folders(source).iterdir())[:CRAFT_CATEGORIES]:
        (scratch / "some" / folder.name).symlink_to(folder.resolve())
    options = "--out", scratch / "out", "--backbone", CRAFT_BACKBONE
    process("ray_jobs", "mine", scratch / "some", *options, cache=scratch / "cache")
    catalog, peer = mining.Catalog(scratch / "out"), Craft(Options(), torch.float32)
    stages = json.loads(catalog.runs[0].row["seconds"])
    tasks = category_tasks(peer, Context(catalog, catalog.runs[0], Runner()))
    theirs = sum(timed(peer.fit, task)[0] for task in tasks)
    yield row(f"Fitting {len(tasks)} categories, ResNet-50", stages["embed"] + stages["fit"], "CRAFT", theirs)


def demo(source: Path, scratch: Path) -> Iterator[Row]:
    yield {
        "Work": "`demo`",
        "Time": f"{process('ray_jobs', 'demo', '--out', scratch / 'demo', cache=scratch)[0]:.1f} s",
    }


ROWS = {measure.__name__: measure for measure in (commands, embedding, craft, demo)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", type=Path, help="class folders, or the CUB layout")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=["commands", "embedding", "demo"])
    arguments, rows = parser.parse_args(), []
    for name in arguments.rows:
        with tempfile.TemporaryDirectory() as scratch:
            rows += ROWS[name](arguments.source, Path(scratch))
    print_table(rows)
