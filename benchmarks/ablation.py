"""What each rule of the default miner and of selection is worth: quality with that one rule switched off.

python -m benchmarks.ablation DATA/cub12 DATA/scenes15 DATA/voc07-more [--rules RULE ...] [--seeds N]
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import mining
from benchmarks.quality import FIGURES
from benchmarks.tables import print_table

_SELECTION = {
    "largest-share": {"largest_share": 1},
    "largest-area": {"largest_area": 1},
    "mark-boxes": {"mark_box_level": 0.01},
    "focus": {"focus_cells": 1000},
    "sameness": {"least_sameness": -1000},
    "locality": {"least_locality": -1000, "least_rigid_locality": -1000},
    "further-crops": {"most_crops": 1},
    "left-out": {"left_out_scale": 0},
    "backgrounds": {"least_backdrop": 1000},
    "wider-boxes": {"wide_box_level": 0.99},
}
_MINER = {
    "marks": {"marks": {"least_gap": 1000}},
    "queued-clusters": {"queued_clusters": 1000},
    "margin": {"least_margin": 0},
    "training": {"steps": 0},
}
_NO_AUDIT = {"audit": {"overlays": False, "styles": False}}
CONFIGS: dict[str, dict[str, Any]] = {"none": {}}
CONFIGS |= {rule: {"selection": settings} for rule, settings in _SELECTION.items()}
CONFIGS |= {rule: {"methods": {"vigmm-parm": options}} for rule, options in _MINER.items()}


def quality(source: Path, rule: str, seeds: int) -> dict[str, str]:
    """Means over the seeds."""
    runs = []
    for seed in range(seeds):
        with tempfile.TemporaryDirectory() as out:
            catalog = mining.mine(source, out, config=CONFIGS[rule] | _NO_AUDIT, seed=seed)
            runs.append(mining.evaluate(catalog, section="quality")[0]["quality"])
    return {title: f"{np.mean([run[name] for run in runs]):.3g}" for name, title in FIGURES.items() if name in runs[0]}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sources", type=Path, nargs="+")
    parser.add_argument("--rules", nargs="+", choices=CONFIGS, default=list(CONFIGS))
    parser.add_argument("--seeds", type=int, default=1)
    arguments = parser.parse_args()
    print_table(
        [
            {"Set": source.name, "Switched off": rule} | quality(source, rule, arguments.seeds)
            for source in arguments.sources
            for rule in arguments.rules
        ]
    )
