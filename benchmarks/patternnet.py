"""PatternNet's patterns, its classifier and object proposals, and the cost of fitting a category.

python -m benchmarks.patternnet DATA/cub12 DATA/scenes15 [--backbone vgg16.tv_in1k] [--option filters=channels]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import mining
from benchmarks.method_runs import (
    backbone_seconds,
    category_tasks,
    method_arguments,
    mining_options,
    one_core_seconds,
)
from benchmarks.tables import print_table
from mining.evaluation.context import Context
from mining.execution.engine import Runner
from mining.miners.base import Task
from mining.selection import select

TIMED_CATEGORIES = 3


def costs(context: Context) -> dict[str, str]:
    """Mean CPU seconds for a category. Its features, and the crops of the locality check, are in the cache."""
    miner, an_image, seconds = context.model.miner, backbone_seconds(context), []
    for task in category_tasks(miner, context)[:TIMED_CATEGORIES]:
        fitted = miner.fit(task)

        def choose(task: Task = task, fitted: dict[str, np.ndarray] = fitted) -> None:
            select(miner, task, miner.combine(task, [fitted]), context.run.settings.selection)

        choose()
        seconds.append([an_image * len(task.own), one_core_seconds(miner.fit, task), one_core_seconds(choose)])
    embedding, fitting, selecting = np.mean(seconds, axis=0)
    return {
        "Embed": f"{embedding:.1f} s",
        "Fit": f"{fitting:.2f} s ({fitting / embedding:.0%})",
        "Select": f"{selecting:.2f} s",
    }


def classification_cells(found: dict) -> dict[str, str]:
    measure = "accuracy" if "accuracy" in found["patterns"] else "mean_average_precision"
    cells = {"Patterns": f"{found['patterns'][measure]:.1%}"}
    for name, title in ("linear_probe", "Linear probe"), ("pool5_svm", "pool5 + SVM"):
        if baseline := found.get(name):
            lead = "{patterns_lead:+.1%}, {lead_low:+.1%} to {lead_high:+.1%}".format(**baseline)
            cells[title] = f"{baseline[measure]:.1%} (lead {lead})"
    return cells


def run(arguments: argparse.Namespace, source: Path, seed: int) -> dict[str, str]:
    with tempfile.TemporaryDirectory() as out:
        catalog = mining.mine(source, out, seed=seed, **mining_options(arguments, arguments.method))
        [figures] = mining.evaluate(catalog, section=["quality", "classification", "proposals"])
        row = {"Set": source.name, "Seed": str(seed), "Median patterns": f"{figures['quality']['median_patterns']:g}"}
        row |= {"F1": f"{figures['quality']['f1']:.3f}"} | classification_cells(figures["classification"])
        for name, found in figures.get("proposals", {}).items():
            if isinstance(found, dict):
                row[f"Recall / MABO: {name}"] = "{recall:.3f} / {mabo:.3f}".format(**found)
        return row | (costs(Context(catalog, catalog.runs[0], Runner())) if arguments.method == "patternnet" else {})


if __name__ == "__main__":
    parser = method_arguments(__doc__)
    parser.add_argument("--method", default="patternnet", help="another method, for comparison")
    arguments = parser.parse_args()
    print_table([run(arguments, source, seed) for source in arguments.sources for seed in range(arguments.seeds)])
