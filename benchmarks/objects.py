"""Whole objects from image labels: mAP at IoU 0.5, five proposals an image, and what they cost.

    python -m benchmarks.objects DATA/voc07-more DATA/cub12 [--unseen DATA/voc07-yolo] [--out FOLDER]

With --unseen, the first source's catalog also meets every image of that one, and pycocotools scores the boxes.
"""

import contextlib
import io
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import mining
from benchmarks.method_runs import method_arguments, mining_options
from benchmarks.tables import print_table
from mining.collection import SourceOptions, read_collection
from mining.evaluation.context import Context
from mining.evaluation.objects import objects
from mining.evaluation.proposals import proposals
from mining.execution.engine import Runner


def coco_precision(truth: list[dict], found: list[dict]) -> float:
    """By pycocotools, for rows with an image_id, a category, a box and, if they were found, a score."""
    images, names = (
        {key: n for n, key in enumerate({row[of] for row in truth + found})} for of in ("image_id", "category")
    )

    def annotation(number: int, row: dict) -> dict:
        box = [row[side] for side in ("x", "y", "width", "height")]
        ids = {"id": number + 1, "image_id": images[row["image_id"]], "category_id": names[row["category"]]}
        return ids | {"bbox": box, "area": box[2] * box[3], "iscrowd": row.get("ignore", 0), "score": row.get("score")}

    with contextlib.redirect_stdout(io.StringIO()):
        known = COCO()
        known.dataset = {
            "images": [{"id": number} for number in images.values()],
            "categories": [{"id": number} for number in names.values()],
            "annotations": [annotation(*each) for each in enumerate(truth)],
        }
        known.createIndex()
        judge = COCOeval(known, known.loadRes([annotation(*each) for each in enumerate(found)]), "bbox")
        judge.params.iouThrs = np.array([0.5])
        judge.evaluate()
        judge.accumulate()
    precision = judge.eval["precision"][0, :, :, 0, -1]
    return float(precision[precision >= 0].mean())


def measured(catalog: mining.Catalog, name: str) -> dict[str, object]:
    context, start = Context(catalog, catalog.runs[0], Runner()), time.process_time()
    model, seconds = context.object_model, time.process_time() - start
    found, proposed = objects(context), proposals(context)
    assert model and found and proposed, "The source needs categories and boxes."
    vars(context)["object_model"] = replace(model, parter=None)
    return {
        "Set": name,
        "Fit + held-out images": f"{len(context.fit)} + {found['held_out_images']}",
        "mAP": f"{found['mean_average_precision']:.3f}",
        "Without parting": f"{(objects(context) or {})['mean_average_precision']:.3f}",
        "With labels": f"{found['mean_average_precision_with_labels']:.3f}",
        "Fitting, unless cached": f"{seconds:.0f} s",
    } | {key: "{recall:.3f} / {mabo:.3f}".format(**each) for key, each in proposed.items() if isinstance(each, dict)}


def on_unseen(catalog: mining.Catalog, source: Path) -> dict[str, object]:
    found, collection = mining.match(catalog, source, objects=True), read_collection(source, SourceOptions())
    precision = coco_precision(collection.boxes().to_pylist(), found.to_pylist())
    return {"Set": f"{source.name}, unseen", "Fit + held-out images": len(collection.images), "mAP": f"{precision:.3f}"}


if __name__ == "__main__":
    parser = method_arguments(__doc__)
    parser.add_argument("--unseen", type=Path)
    parser.add_argument("--out", type=Path, help="keep the catalogs in this folder, and use those that are there")
    arguments, rows = parser.parse_args(), []
    options = mining_options(arguments, "patternnet")
    options["config"]["audit"] = {"overlays": False, "styles": False}
    with tempfile.TemporaryDirectory() as scratch:
        for source in arguments.sources:
            out = (arguments.out or Path(scratch)) / source.name
            catalog = mining.Catalog(out) if out.exists() else mining.mine(source, out, **options)
            rows.append(measured(catalog, source.name))
            if arguments.unseen and source == arguments.sources[0]:
                rows.append(on_unseen(catalog, arguments.unseen))
    print_table(rows)
