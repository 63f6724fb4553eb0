"""Where the five best patterns of each category lie in cluttered scenes, by the source's own boxes.

    python -m benchmarks.scenes DATA/voc07-more DATA/voc07-yolo [--seeds N] [--out FOLDER]

The sources, which must have one layout, are copied into one folder.
An object holds a pattern if the centre of one of its instances lies in the object's box. Images are held out.
"""

import argparse
import shutil
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np

import mining
from benchmarks.tables import print_rows
from mining.evaluation.context import Context
from mining.evaluation.quality import TOP, confirmed_patterns, local_and_distinct, pattern_quality
from mining.execution.engine import Runner
from mining.geometry.boxes import holds

_CENTRES = """
    SELECT image_id, list([x + width / 2, y + height / 2]) AS centres
    FROM instances WHERE list_contains(?, pattern_id) GROUP BY image_id
"""


def objects_with_a_pattern(context: Context) -> float:
    """As a share of each category's objects, on average over the categories."""
    held_out = set(context.catalog.query("SELECT image_id FROM images WHERE split = 'held_out'")[0].to_pylist())
    found, objects, shares = list(confirmed_patterns(context)), defaultdict(list), []
    for row in context.boxes.to_pylist():
        if row["image_id"] in held_out:
            box = np.array([row["x"], row["y"], row["x"] + row["width"], row["y"] + row["height"]])
            objects[row["category"]].append((row["image_id"], box))
    for category, boxes in objects.items():
        best = local_and_distinct([each for each in found if each.category == category])[:TOP]
        rows = context.catalog.query(_CENTRES, [[each.pattern_id for each in best] or [""]]).to_pylist()
        centres = {row["image_id"]: np.array(row["centres"]) for row in rows}
        shares.append(np.mean([image in centres and holds(box, centres[image]).any() for image, box in boxes]))
    return float(np.mean(shares))


def measured(source: Path, out: Path, seed: int) -> list[object]:
    catalog = mining.mine(source, out, seed=seed, config={"audit": {"overlays": False, "styles": False}})
    context = Context(catalog, catalog.runs[0], Runner())
    quality = pattern_quality(context) or {}
    return [seed, *(f"{each:.3f}" for each in (quality["f1"], quality["on_object"], objects_with_a_pattern(context)))]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sources", type=Path, nargs="+")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--out", type=Path, help="keep the catalogs in this folder")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.out or Path(scratch)
        for source in arguments.sources:
            shutil.copytree(source, folder / "source", dirs_exist_ok=True)
        rows = (measured(folder / "source", folder / str(seed), seed) for seed in range(arguments.seeds))
        print_rows(["Seed", "F1", "Boxes on the object", "Objects that hold a box"], rows)
