"""What the benchmarks of single methods share: their arguments, their tasks and the backbone's cost."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.timing import cpu_seconds
from mining.collection import read_image_bytes
from mining.evaluation.context import Context
from mining.execution.batching import chunks
from mining.execution.engine import single_threaded_maths
from mining.miners.base import Miner, Sample, Task

TIMED_IMAGES = 16  # the backbone takes the same time for every image
NO_AUDIT = {"audit": {"overlays": False, "styles": False}}  # it is no part of any method


def method_arguments(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sources", type=Path, nargs="+")
    parser.add_argument("--backbone")
    parser.add_argument("--image-size", type=int)
    parser.add_argument("--option", action="append", default=[], metavar="NAME=VALUE", help="of the method")
    parser.add_argument("--seeds", type=int, default=1)
    return parser


def mining_options(arguments: argparse.Namespace, method: str, **options: Any) -> dict[str, Any]:
    config = {"methods": {method: dict(option.split("=", 1) for option in arguments.option) | options}} | NO_AUDIT
    return {"method": method, "config": config, "backbone": arguments.backbone, "image_size": arguments.image_size}


def category_tasks(miner: Miner[Any], context: Context) -> list[Task]:
    """On a run's fit images, within its bounds."""
    fit, bounds = Sample(context.fit.files, context.fit.categories, context.embedder), context.run.settings.sample
    shared, tasks = miner.prepare(fit.first(bounds.reference), 0), []
    for name in context.categories:
        inside = np.array([name in categories for categories in fit.categories])
        own, reference = np.flatnonzero(inside)[: bounds.per_category], np.flatnonzero(~inside)[: bounds.reference]
        share = min(inside.mean(), context.run.settings.selection.largest_share)
        tasks.append(Task(name, fit.subset(own), fit.subset(reference), share, shared, 0))
    return tasks


one_core_seconds = single_threaded_maths()(cpu_seconds)


def backbone_seconds(context: Context) -> float:
    """For one image in the warm network, without reading or decoding it."""
    plan, extractor = context.embedder.backbone.plan, context.embedder.backbone.extractor()
    file = context.fit.files[0]
    pixels = [plan.render(read_image_bytes(file.root, file.path))[0]] * TIMED_IMAGES
    batches = [np.stack(batch) for batch in chunks(pixels, max(round(extractor.batch_pixels / plan.image_size**2), 1))]
    one_core_seconds(extractor, batches[0])
    return sum(one_core_seconds(extractor, batch) for batch in batches) / len(pixels)
