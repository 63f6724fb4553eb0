"""What the default miner makes of planted logos and modes, of shuffled labels and of another seed.

python -m benchmarks.trust DATA [--rows logo modes shuffled seeds]

DATA holds the public data sets.
"""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import mining
from benchmarks.planted import boxes_of, recurring_share, with_logo, with_shuffled_labels
from benchmarks.tables import print_table
from mining.demo import Species, draw_collection
from mining.demo.marks import BODY_MARKS
from mining.geometry.boxes import iou

Row = dict[str, str]
LOGOS = {"bluebell": "watermark", "dandelion": "cross", "snowdrop": "spiral", "tulip": "heart"}
SHUFFLES = 10


def logo(data: Path, scratch: Path) -> Iterator[Row]:
    """A box is right at an IoU of 0.5. Any occurrence outside the category counts against the pattern."""
    for category, name in LOGOS.items():
        planted = with_logo(data / "flowers17", scratch / category, category, name)
        catalog = mining.mine(scratch / category, scratch / f"{category}-out", category=category)
        held_out = set(catalog.query("SELECT path FROM images WHERE counted")["path"].to_pylist())
        truth, results = {path: np.array(box) for path, box in planted.items() if path in held_out}, []
        for pattern in catalog.patterns().to_pylist():
            found = boxes_of(catalog, pattern["pattern_id"])
            right = sum(iou(box, truth[path]) >= 0.5 for path, box in found.items() if path in truth)
            results.append((2 * right / (len(found) + len(truth)), pattern["shortcut_reason"] or "no"))
        f1, shortcut = max(results)
        result = f"F1 {f1:.2f} on {len(truth)} held-out logos; shortcut: {shortcut}"
        yield {"Check": f"Logo ({name}) in 30% of {category}", "Result": result}


def modes(data: Path, scratch: Path) -> Iterator[Row]:
    for count in 2, 4, 7:
        species = {"modes": Species(modes=BODY_MARKS[:count]), "plain": Species(), "other": Species(BODY_MARKS[-1:])}
        draw_collection(scratch / str(count), species, images=140)
        catalog = mining.mine(scratch / str(count), scratch / f"{count}-out", category="modes")
        yield {"Check": f"{count} planted modes", "Result": f"{len(catalog.patterns())} confirmed patterns"}


def shuffled(data: Path, scratch: Path) -> Iterator[Row]:
    tested, fooled = 0, 0
    for seed in range(SHUFFLES):
        table = with_shuffled_labels(data / "cub12", scratch / f"{seed}.csv", categories=4, seed=seed)
        confirmed = mining.mine(table, scratch / str(seed)).query("SELECT confirmed FROM patterns")["confirmed"]
        tested, fooled = tested + len(confirmed), fooled + any(confirmed.to_pylist())
    result = f"{fooled} of {SHUFFLES} runs confirm anything, of {tested} patterns tested"
    yield {"Check": "Shuffled labels, four categories of cub12", "Result": result}


def seeds(data: Path, scratch: Path) -> Iterator[Row]:
    for name in "cub12", "scenes15":
        first, second = (mining.mine(data / name, scratch / f"{name}-{seed}", seed=seed) for seed in (0, 1))
        yield {
            "Check": f"Another seed, {name}",
            "Result": f"{recurring_share(first, second):.0%} of the top five recur",
        }


ROWS = {measure.__name__: measure for measure in (logo, modes, shuffled, seeds)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    arguments, rows = parser.parse_args(), []
    for name in arguments.rows:
        with tempfile.TemporaryDirectory() as scratch:
            rows += ROWS[name](arguments.data, Path(scratch))
    print_table(rows)
