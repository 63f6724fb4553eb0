"""The grid miner against the GriMA authors' program and Gaston, in CPU seconds on one core.

    python -m benchmarks.grids DATA/grids [--grima EXECUTABLE] [--gaston EXECUTABLE]

The folder holds .npz files and an expected.csv with the columns file, support, induced and patterns. A peer's parsing
is excluded by subtracting a run at the highest support that it accepts. Gaston's ratio is given with and without it.
"""

import argparse
import csv
import re
import resource
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import numpy as np

from benchmarks import timing
from benchmarks.tables import print_rows
from mining.grids import Grid, Matcher, load_grids, mine_grids

REPEATS = 3
GASTON_TIMEOUT = 10


def best_seconds(job: Callable[[], object], clock: Callable[[], float] = time.process_time) -> float:
    job()  # Compiles, or loads the compiled code.
    return timing.seconds(job, REPEATS, clock)


def run_peer(command: list[object], folder: Path, timeout: int | None = None) -> tuple[float, str | None]:
    """The peer's best CPU seconds and its output, which is None if it had to be stopped."""
    seconds = []
    for _ in range(REPEATS):
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        try:
            output = subprocess.check_output(
                list(map(str, command)), cwd=folder, text=True, stderr=subprocess.DEVNULL, timeout=timeout
            )
        except subprocess.TimeoutExpired:
            output = None
        seconds.append(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before)
        if output is None:
            break
    return min(seconds), output


def edges_of(labels: np.ndarray) -> list[tuple[int, int]]:
    cells = np.arange(labels.size).reshape(labels.shape)
    pairs = [
        *zip(cells[:, :-1].flat, cells[:, 1:].flat, strict=True),
        *zip(cells[:-1].flat, cells[1:].flat, strict=True),
    ]
    return [(a, b) for a, b in pairs if labels.flat[a] >= 0 and labels.flat[b] >= 0]


def time_grima(program: Path, grids: list[Grid], support: int, induced: bool, folder: Path) -> tuple[float, int]:
    lines = []
    for number, grid in enumerate(grids):
        edges, (height, width) = edges_of(grid.labels), grid.labels.shape
        lines += [f"t {number} class", f"n {len(edges)}", f"dim {width} {height}"]
        lines += [f"v {cell} {label}" for cell, label in enumerate(grid.labels.flat)]
        lines += [f"e {a} {b} 0" for a, b in edges]
    (folder / "grids.gri").write_text("\n".join(lines) + "\n")
    command = [program, "-hi" if induced else "-h", "-o", f"{folder}/", "-f"]
    # The program takes a share, and rounds the support up.
    seconds, output = run_peer([*command, (support - 0.25) / len(grids), "grids.gri"], folder)
    parsing, _ = run_peer([*command, 1, "grids.gri"], folder)
    return seconds - parsing, int(re.findall(r"nb_total_pat,(\d+)", output or "")[0])


def time_gaston(program: Path, grids: list[Grid], support: int, folder: Path) -> tuple[float, float | None]:
    """The seconds of the whole process, and of a run that only reads. The latter is None if Gaston was stopped."""
    lines = []
    for number, grid in enumerate(grids):
        nodes = grid.labels.ravel() >= 0
        numbers = nodes.cumsum() - 1
        lines += [f"t # {number}", *(f"v {node} {label}" for node, label in enumerate(grid.labels.ravel()[nodes]))]
        lines += [f"e {numbers[a]} {numbers[b]} 0" for a, b in edges_of(grid.labels)]
    (folder / "grids.txt").write_text("\n".join(lines) + "\n")
    seconds, output = run_peer([program, support, "grids.txt"], folder, GASTON_TIMEOUT)
    return seconds, None if output is None else run_peer([program, len(grids) + 1, "grids.txt"], folder)[0]


def compare_with_peers(data: Path, grima: Path | None, gaston: Path | None, scratch: Path) -> None:
    rows, ratios = [], []
    for case in csv.DictReader((data / "expected.csv").read_text().splitlines()):
        grids = list(load_grids(data / case["file"]).values())
        support, induced, patterns = int(case["support"]), case["induced"] == "true", int(case["patterns"])
        mine = partial(mine_grids, grids, support, induced=induced, threads=1)
        assert len(mine()) == patterns, f"Fieldmark's count differs on {case}"
        ours, peers = best_seconds(mine), ["", ""]
        if grima:
            seconds, found = time_grima(grima.resolve(), grids, support, induced, scratch)
            assert found == patterns, f"The authors' program finds {found} on {case}"
            ratios.append(seconds / ours)
            peers[0] = f"{seconds / ours:.0f}x"
        if gaston:
            seconds, reading = time_gaston(gaston.resolve(), grids, support, scratch)
            peers[1] = f"over {seconds / ours:.0f}x"
            if reading is not None:
                peers[1] = f"{seconds / ours:.1f}x ({(seconds - reading) / ours:.1f}x)"
        form = "induced" if induced else "general"
        rows.append([Path(case["file"]).stem, support, form, f"{patterns:,}", f"{ours * 1000:.1f} ms", *peers])
    print_rows(["Grids", "Support", "Form", "Patterns", "Fieldmark", "Authors' program", "Gaston (mining alone)"], rows)
    if ratios:
        print(f"\nGeometric mean against the authors' program: {geometric_mean(ratios):.0f}x")


def time_budget_and_counting(data: Path) -> None:
    """Mines each file to the default budget, and counts those patterns in the grids of the other files."""
    files = {path.stem: list(load_grids(path).values()) for path in sorted(data.glob("*.npz"))}
    rows = []
    for name, grids in files.items():
        mine = partial(mine_grids, grids, induced=True, threads=1)
        mined, others = mine(), [grid for other in files.keys() - {name} for grid in files[other]] or grids
        counting = best_seconds(partial(Matcher(mined.patterns).count, others, threads=1))
        times = [f"{best_seconds(job) * 1000:.0f} ms" for job in (mine, partial(mine, mined.support))]
        rows.append([name, mined.support, f"{len(mined):,}", *times, f"{len(others) / counting:,.0f}"])
    print()
    print_rows(["Grids", "Support", "Patterns", "To the budget", "At that support", "Grids counted a second"], rows)
    everything = [grid for grids in files.values() for grid in grids] * 3
    mine = partial(mine_grids, everything, budget=50_000, induced=True)
    one, every = (best_seconds(partial(mine, threads=threads), time.perf_counter) for threads in (1, None))
    print(f"\n50,000 patterns of {len(everything):,} grids, wall clock: {one:.2f} s on one core, {every:.2f} s on all")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--grima", type=Path, help="grima2D from rdeville/phd-grima")
    parser.add_argument("--gaston", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        compare_with_peers(arguments.data, arguments.grima, arguments.gaston, Path(scratch))
    time_budget_and_counting(arguments.data)
