"""One job in process, and sent with `ray job submit` to two one-core workers and to one.

    python -m benchmarks.cluster SOURCE [--image-size 336] [--setup local --setup 2]

Each starts with an empty feature cache. Run it on two idle cores. Other options go to `fieldmark mine`.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import mining
from benchmarks.sameness import differences
from benchmarks.tables import print_table
from cluster.one_machine import one_machine

SETUPS = {"local": "In process", "2": "Ray, two workers", "1": "Ray, one worker"}
_START_UP = ("list", "load")  # imports, connecting, and the check of each node


def run(setup: str, words: list[str], folder: Path) -> tuple[float, mining.Catalog]:
    """Seconds from the command to its end. The cluster is up before that."""
    command = [sys.executable, "-m", "ray_jobs", "mine", *words, "--out", str(folder / "catalog")]
    cache = {"FIELDMARK_CACHE": str(folder / "cache")}
    with ExitStack() as stack:
        cluster = None if setup == "local" else stack.enter_context(one_machine(int(setup)))
        started = time.monotonic()
        if cluster:
            status = cluster.submit(command, cache, log=sys.stderr)
        else:
            status = subprocess.run([*command, "--engine=local"], env=os.environ | cache, stdout=sys.stderr).returncode
        seconds = time.monotonic() - started
    if status:
        sys.exit(f"The job failed with status {status}.")
    return seconds, mining.Catalog.open(folder / "catalog")


def stage_seconds(catalog: mining.Catalog) -> dict[str, float]:
    [run] = catalog.runs
    return {stage: seconds for stage, seconds in json.loads(run.row["seconds"]).items() if stage not in _START_UP}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source")
    parser.add_argument("--setup", choices=SETUPS, action="append", help="in process, or the number of workers")
    arguments, options = parser.parse_known_args()
    rows, catalogs = [], []
    with tempfile.TemporaryDirectory() as scratch:
        for number, setup in enumerate(arguments.setup or SETUPS):
            whole, catalog = run(setup, [arguments.source, *options], Path(scratch, str(number)))
            stages = stage_seconds(catalog)
            seconds = {"Whole": whole, "Stages": sum(stages.values())} | stages
            row = {"Engine": SETUPS[setup]} | {f"{name.title()} s": f"{value:.1f}" for name, value in seconds.items()}
            if catalogs:
                row["Differences from the first"] = ", ".join(differences(catalog, catalogs[0])) or "none"
            rows.append(row)
            catalogs.append(catalog)
    print_table(rows)


if __name__ == "__main__":
    main()
