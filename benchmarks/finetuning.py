"""What fine-tuning gains over the frozen backbone, or with --ablations which of VIGMM-PARM's parts earn their place.

python -m benchmarks.finetuning DATA/xrays DATA/boards/images --backbone resnet18.a1_in1k [--engine ray]
python -m benchmarks.finetuning DATA/cifar10 --ablations --backbone resnet18.a1_in1k --image-size 128 --fit-images 60
"""

import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch
from upath import UPath

import mining
from benchmarks.method_runs import NO_AUDIT, method_arguments
from benchmarks.tables import print_table
from mining.catalog.schema import WEIGHTS_FILE
from mining.collection import ImageFile
from mining.evaluation.classification import classification
from mining.evaluation.context import Context
from mining.evaluation.frequency_rate import THRESHOLDS
from mining.evaluation.joint_softmax import softmax_figures
from mining.evaluation.quality import TOP
from mining.execution.batching import chunks
from mining.execution.engine import Runner
from mining.features.backbone import Backbone
from mining.features.device import best_device
from mining.features.embedder import Embedder
from mining.features.maps import FeatureSet
from mining.features.tokens import as_tensor
from mining.finetuning.batches import Example
from mining.finetuning.layers import Tail
from mining.finetuning.learner import mixed_precision
from mining.finetuning.softmax import JointSoftmax
from mining.finetuning.tuning import trunk_of, tune
from mining.progress import ConsoleProgress
from mining.settings import FinetuneSettings
from ray_jobs.connect import open_engine

Figures = dict[str, float]
Table = dict[str, list[Figures]]  # for each row, the figures of each seed

ABLATIONS: dict[str, dict[str, Any]] = {
    "VIGMM-PARM": {},
    "SES-PARM": {"sampling": "ses", "loss": "mp+ce"},
    "GMM-PARM": {"sampling": "gmm"},
    "VIGMM alone": {"response_maps": False},
    "CE alone": {"loss": "ce"},
    "Triplet alone": {"loss": "triplet"},
    "MP + CE": {"loss": "mp+ce"},
    "Random start": {"initialisation": "random"},
    "Class-centre start": {"initialisation": "class-centre"},
}

_BEST_PATTERNS = """
    SELECT median(locality) AS locality, median(area) AS area FROM (
        SELECT any_value(locality) AS locality, median(o.width * o.height / (i.width::DOUBLE * i.height)) AS area
        FROM patterns JOIN occurrences o USING (pattern_id) JOIN images i USING (image_id)
        WHERE confirmed AND rank <= $top AND counted AND list_contains(categories, category) GROUP BY pattern_id
    )
"""


def with_fewer_fit_images(source: Path, count: int, folder: Path) -> Path:
    """Links to all of `test`, and to the first images of each class of `train`."""
    for category in source.glob("*/*/"):
        (copy := folder / category.relative_to(source)).mkdir(parents=True)
        for image in sorted(category.iterdir())[: count if category.parent.name == "train" else None]:
            (copy / image.name).symlink_to(image.resolve())
    return folder


@contextmanager
def mined(source: Path, config: dict[str, Any], runner: Runner) -> Iterator[Context]:
    with tempfile.TemporaryDirectory() as out:
        catalog = mining.mine(source, out, config=config, engine=runner.engine, progress=runner.progress)
        yield Context(catalog, catalog.runs[0], runner)


def gain_figures(context: Context) -> Figures:
    sections = ["quality", "classification", "joint_softmax"]
    [found] = mining.evaluate(context.catalog, section=sections, engine=context.runner.engine)
    [best] = context.catalog.query(_BEST_PATTERNS, {"top": TOP}).to_pylist()
    return {
        "Pattern F1": found["quality"]["f1"],
        "Box area": best["area"],
        "Locality": best["locality"],
        "Accuracy of pattern scores": found["classification"]["patterns"]["accuracy"],
        "Linear probe": found["classification"]["linear_probe"]["accuracy"],
    } | ({"Joint softmax": found["joint_softmax"]["accuracy"]} if "joint_softmax" in found else {})


def gains(source: Path, job: dict[str, Any], recipe: dict[str, Any], seeds: range, runner: Runner) -> Table:
    table: Table = defaultdict(list)
    for (name, finetune), seed in product([("Frozen", None), ("Fine-tuned", recipe)], seeds):
        with mined(source, job | {"finetune": finetune, "seed": seed}, runner) as context:
            table[name].append(gain_figures(context))
    return table


class AfterTrunk:
    """A tuned backbone's features, from the trunk's cached output: an ablation then costs only its last blocks."""

    def __init__(self, trunk: Embedder, tuned: Backbone, files: list[ImageFile]) -> None:
        tail = Tail(replace(trunk.backbone, settings=tuned.settings, weights_digest=tuned.weights_digest)).to(
            best_device()
        )
        self.rows, parts = {file: row for row, file in enumerate(files)}, []
        for batch in chunks(files, 64):
            with torch.no_grad(), mixed_precision():
                outputs = tail(as_tensor(np.stack(trunk.features(batch).grids)))
            parts.append([output.half().cpu().numpy() for output in outputs])
        self.all = FeatureSet.of(*map(np.concatenate, zip(*parts, strict=True)))

    def features(self, files: list[ImageFile]) -> FeatureSet:
        return self.all[[self.rows[file] for file in files]]


def ablation_figures(context: Context, recipe: FinetuneSettings, seed: int) -> Figures:
    """Of the joint softmax, trained on the fit images of a frozen run."""
    labels = (tuple(map(context.categories.index, own)) for own in context.fit.categories)
    trunk, examples = trunk_of(context.embedder, recipe), list(map(Example, context.fit.files, labels))
    with tempfile.TemporaryDirectory() as scratch:
        tuned = tune(trunk, examples, recipe, seed, UPath(scratch, WEIGHTS_FILE), context.runner)
        embedder = AfterTrunk(trunk, tuned.embedder.backbone, context.fit.files + context.held_out.files)
    found = softmax_figures(context, embedder, JointSoftmax(**tuned.softmax), context.categories, recipe.response_maps)
    frozen, own = found["frequency_rate"], found["frequency_rate_in_tuned_space"]
    levels = [f"{at:.3f}" for at in THRESHOLDS]
    return {
        "Accuracy": found["accuracy"],
        "F1": found["macro_f1"],
        **{f"FR {level}": frozen["same_category"][level] for level in levels},
        "Cosine within": frozen["same_category"]["mean_cosine"],
        "Cosine across": frozen["other_categories"]["mean_cosine"],
        "Tuned, within": own["same_category"]["mean_cosine"],
        "Tuned, across": own["other_categories"]["mean_cosine"],
    }


def ablations(source: Path, job: dict[str, Any], recipe: dict[str, Any], seeds: range, runner: Runner) -> Table:
    table: Table = defaultdict(list)
    with mined(source, job, runner) as context:
        probe = classification(context)["linear_probe"]
        table["Frozen, linear probe"].append({"Accuracy": probe["accuracy"], "F1": probe["macro_f1"]})
        for seed, (name, changes) in product(seeds, ABLATIONS.items()):
            table[name].append(ablation_figures(context, FinetuneSettings(**recipe | changes), seed))
    return table


def cells(seeds: list[Figures]) -> dict[str, str]:
    """In percent: the mean over the seeds, and half of their range."""
    columns = {name: 100 * np.array([figures[name] for figures in seeds], float) for name in seeds[0]}
    shown = {name: [each.mean(), np.ptp(each) / 2][: len(seeds)] for name, each in columns.items()}
    return {name: " ± ".join(f"{x:.{1 if each[0] >= 1 else 3}f}" for x in each) for name, each in shown.items()}


def main() -> None:
    parser = method_arguments(__doc__)
    parser.add_argument("--ablations", action="store_true", help="needs a label for every image")
    parser.add_argument("--fit-images", type=int, help="of each class; needs train/ and test/ of class folders")
    parser.add_argument("--engine", choices=["local", "ray"])
    arguments, rows = parser.parse_args(), []
    if arguments.ablations and arguments.engine == "ray":
        parser.error("the ablations run in process")
    recipe = dict(option.split("=", 1) for option in arguments.option)
    backbone = {"name": arguments.backbone, "image_size": arguments.image_size}
    job = {"backbone": {name: value for name, value in backbone.items() if value}} | NO_AUDIT
    compare = ablations if arguments.ablations else gains
    with open_engine(arguments.engine) as engine, tempfile.TemporaryDirectory() as scratch:
        for source in arguments.sources:
            if arguments.fit_images:
                source = with_fewer_fit_images(source, arguments.fit_images, Path(scratch, source.name))
            table = compare(source, job, recipe, range(arguments.seeds), Runner(engine, ConsoleProgress()))
            rows += [{"Set": source.name, "Run": name} | cells(seeds) for name, seeds in table.items()]
    print_table(rows)


if __name__ == "__main__":
    main()
