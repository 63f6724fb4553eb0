"""UPM's CorLoc, keypoint agreement and cost, and with --streams its classifier.

python -m benchmarks.upm DATA/cub12 [--parts 4 8] [--backbone vgg16.tv_in1k --image-size 448] [--option kept_maps=1]
"""

import argparse
import tempfile
from itertools import product
from pathlib import Path

import mining
from benchmarks.method_runs import backbone_seconds, method_arguments, mining_options, one_core_seconds
from benchmarks.tables import print_table
from mining.evaluation.context import Context
from mining.execution.batching import BATCH, chunks
from mining.execution.engine import Runner
from mining.miners.base import Sample


def share_of_backbone(context: Context) -> float:
    """CPU time to fit and to detect in every image, over that of the network alone on as many images."""
    model, embedder, files = context.model, context.embedder, context.fit.files + context.held_out.files
    sample = Sample(context.fit.files, context.fit.categories, embedder)
    fitting = one_core_seconds(model.miner.prepare, sample, 0)
    parts = map(embedder.features, chunks(files, BATCH))
    detecting = sum(one_core_seconds(part.collect, model.detect) for part in parts)
    return (fitting + detecting) / (backbone_seconds(context) * len(files))


def run(arguments: argparse.Namespace, source: Path, parts: int, seed: int) -> dict[str, str]:
    with tempfile.TemporaryDirectory() as out:
        catalog = mining.mine(source, out, seed=seed, **mining_options(arguments, "upm", parts=parts))
        [figures] = mining.evaluate(catalog, section=["corloc", "keypoints"] + ["streams"] * arguments.streams)
        cost = share_of_backbone(Context(catalog, catalog.runs[0], Runner()))
    row = {"Set": source.name, "K": str(parts), "Seed": str(seed), "Cost": f"{cost:.1%}"}
    if found := figures.get("corloc"):
        row["CorLoc"] = "{corloc:.1%} ({corloc_low:.1%} to {corloc_high:.1%})".format(**found)
        row["Whole image"] = f"{found['whole_image_corloc']:.1%}"
    if found := figures.get("keypoints"):
        for name, each in ("NMI / ARI", found), ("By nearest box", found["nearest_box"]):
            row[name] = f"{100 * each['nmi']:.1f} / {100 * each['ari']:.1f}"
    if found := figures.get("streams"):
        row |= {name: f"{each['accuracy']:.1%}" for name, each in found.items() if isinstance(each, dict)}
        row["Lead"] = "{lead_over_image:+.1%} ({lead_low:+.1%} to {lead_high:+.1%})".format(
            **found["image_object_parts"]
        )
    return row


if __name__ == "__main__":
    parser = method_arguments(__doc__)
    parser.add_argument("--parts", type=int, nargs="+", default=[4])
    parser.add_argument("--streams", action="store_true", help="needs one label an image")
    arguments = parser.parse_args()
    print_table([run(arguments, *job) for job in product(arguments.sources, arguments.parts, range(arguments.seeds))])
