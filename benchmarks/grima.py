"""The GriMA paper's experiment from image files to p-values, with dense SIFT and an empty feature cache.

python -m benchmarks.grima DATA/flowers17 [--words 100 500]
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import mining
from benchmarks.tables import print_table

SIGNIFICANCE = 0.05


def run(source: Path, words: int) -> dict[str, object]:
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["FIELDMARK_CACHE"] = f"{scratch}/cache"
        wall, cpu = time.perf_counter(), time.process_time()
        config = {"methods": {"grima": {"words": words}}}
        catalog = mining.mine(source, f"{scratch}/out", method="grima", backbone="sift", image_size=256, config=config)
        found = mining.evaluate(catalog, section="bag_of_grids")[0]["bag_of_grids"]
    n_ary = found["n_ary"]
    changed = [each for each in found["binary"].values() if each["p_value"] < SIGNIFICANCE]
    better = sum(each["words_and_grids"] > each["words"] for each in changed)
    return {
        "Set": source.name,
        "Images": f"{found['images']:,}",
        "K": words,
        "Words": f"{n_ary['words']:.1%}",
        "Words and grids": f"{n_ary['words_and_grids']:.1%}",
        "p (corrected)": f"{n_ary['p_value']:.2g} ({n_ary['corrected_p_value']:.2g})",
        "Classes better / worse": f"{better} / {len(changed) - better}",
        "Seconds (CPU)": f"{time.perf_counter() - wall:.0f} ({time.process_time() - cpu:.0f})",
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", type=Path)
    parser.add_argument("--words", type=int, nargs="+", default=[100])
    arguments = parser.parse_args()
    print_table(run(arguments.source, words) for words in arguments.words)
