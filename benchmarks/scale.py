"""Time and memory of COCO-shaped and Travel-shaped jobs, at a tenth of their size and whole.

    python -m benchmarks.scale [--engine ray] [--shape coco] [--share 0.1 --share 1]

The images are drawn and the backbone is tiny, so what is measured is everything but the backbone.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
from PIL import Image

import mining
from benchmarks.tables import print_table

TINY_BACKBONE = ["--backbone", "resnet18.a1_in1k", "--layer", "layer1", "--image-size", "32"]
_SIDE, _MARK = 32, 10


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float  # of all processes
    driver_bytes: int
    worker_bytes: int  # of the largest other process


def shape_of(name: str, share: float) -> tuple[int, int]:
    """Categories, and images in each. COCO grows by images, and Travel by categories."""
    return (80, round(1500 * share)) if name == "coco" else (round(2000 * share), 30)


def draw(folder: Path, categories: int, images: int) -> None:
    """Blurred noise, with the category's own four-colour tile somewhere in it."""
    for category in range(categories):
        random = np.random.default_rng(category)
        tile = Image.fromarray(random.integers(256, size=(2, 2, 3), dtype=np.uint8))
        tile = tile.resize((_MARK, _MARK), Image.Resampling.NEAREST)
        (folder / f"{category:04}").mkdir(parents=True)
        for number in range(images):
            ground = Image.fromarray(random.integers(64, 192, size=(4, 4, 3), dtype=np.uint8)).resize((_SIDE, _SIDE))
            ground.paste(tile, tuple(random.integers(_SIDE - _MARK, size=2).tolist()))
            ground.save(folder / f"{category:04}/{number:04}.jpg", quality=90)


def measured(command: list[str], cache: Path) -> Cost:
    started = time.monotonic()
    driver = psutil.Popen(command, env=os.environ | {"FIELDMARK_CACHE": str(cache)}, stdout=subprocess.DEVNULL)
    cpu, memory = {}, {}
    while driver.poll() is None:
        with suppress(psutil.NoSuchProcess):
            for process in driver, *driver.children(recursive=True):
                cpu[process.pid] = sum(process.cpu_times()[:2])
                memory[process.pid] = max(memory.get(process.pid, 0), process.memory_info().rss)
        time.sleep(0.5)
    if driver.returncode:
        sys.exit(f"The job failed with status {driver.returncode}.")
    return Cost(time.monotonic() - started, sum(cpu.values()), memory.pop(driver.pid), max(memory.values(), default=0))


def row(shape: str, share: float, engine: str) -> dict[str, str]:
    categories, images = shape_of(shape, share)
    with tempfile.TemporaryDirectory() as scratch:
        source, out = Path(scratch, "images"), Path(scratch, "catalog")
        draw(source, categories, images)
        command = [sys.executable, "-m", "ray_jobs", "mine", str(source), "--out", str(out), "--engine", engine]
        cost = measured(command + TINY_BACKBONE, Path(scratch, "cache"))
        counts = "SELECT (SELECT count(*) FROM patterns), (SELECT count(*) FROM occurrences)"
        patterns, occurrences = (column[0].as_py() for column in mining.Catalog.open(out).query(counts).columns)
    sizes = {"Images": categories * images, "Categories": categories, "Patterns": patterns, "Occurrences": occurrences}
    return {name: f"{count:,}" for name, count in sizes.items()} | {
        "Wall s": f"{cost.seconds:.0f}",
        "CPU s": f"{cost.cpu_seconds:.0f}",
        "Driver GB": f"{cost.driver_bytes / 1e9:.2f}",
        "Largest worker GB": f"{cost.worker_bytes / 1e9:.2f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--engine", choices=["local", "ray"], default="ray")
    parser.add_argument("--shape", choices=["coco", "travel"], action="append")
    parser.add_argument("--share", type=float, action="append")
    arguments = parser.parse_args()
    shapes, shares = arguments.shape or ["coco", "travel"], arguments.share or [0.1, 1]
    print_table(row(shape, share, arguments.engine) for shape in shapes for share in shares)


if __name__ == "__main__":
    main()
