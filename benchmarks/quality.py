"""The default miner's five best patterns a category, beside per-category k-means and CRAFT.

python -m benchmarks.quality DATA/cub12 DATA/flowers17 DATA/scenes15 [--rows default k-means resnet craft] [--every N]

The row "craft" needs the package Craft-xai on the Python path.
"""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path

import mining
from benchmarks.baselines import CRAFT_BACKBONE, CategoryKMeans, Craft, baseline_quality
from benchmarks.tables import print_table
from mining.collection import read_collection
from mining.evaluation.context import Context
from mining.evaluation.quality import pattern_quality
from mining.execution.engine import Runner
from mining.settings import DEFAULT_BACKBONE, Options
from mining.targets import rows_by_category

ROWS = {
    "default": ("VIGMM-PARM", DEFAULT_BACKBONE, None),
    "k-means": ("k-means", DEFAULT_BACKBONE, CategoryKMeans),
    "resnet": ("VIGMM-PARM", CRAFT_BACKBONE, None),
    "craft": ("CRAFT", CRAFT_BACKBONE, Craft),
}
FIGURES = {"f1": "F1", "on_object": "On-object", "part_purity": "Part purity", "median_patterns": "Patterns"}


def compare(source: Path, wanted: list[str], every: int, scratch: Path) -> Iterator[dict[str, str]]:
    contexts: dict[str, Context] = {}
    categories = sorted(rows_by_category(read_collection(source).images))[::every] if every > 1 else []
    for name, backbone, baseline in (ROWS[row] for row in wanted):
        if backbone not in contexts:
            catalog = mining.mine(source, scratch / source.name / backbone, backbone=backbone, category=categories)
            contexts[backbone] = Context(catalog, catalog.runs[0], Runner())
        context = contexts[backbone]
        figures = baseline_quality(baseline(Options()), context) if baseline else pattern_quality(context) or {}
        cells = {title: f"{figures[figure]:.3g}" for figure, title in FIGURES.items() if figure in figures}
        yield {"Set": source.name, "Method": name, "Backbone": backbone} | cells


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sources", type=Path, nargs="+")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=["default", "k-means"])
    parser.add_argument("--every", type=int, default=1, help="mine only every Nth category, against all")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        tables = (compare(source, arguments.rows, arguments.every, Path(scratch)) for source in arguments.sources)
        print_table([row for table in tables for row in table])
