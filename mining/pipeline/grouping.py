"""For a collection without labels, the stage before sampling: its groups become its categories."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from mining.collection import ImageFile
from mining.collection.attributes import with_attributes
from mining.detection.finding import POOLED, Request, find_hits
from mining.errors import InputError
from mining.execution.engine import Runner, single_threaded_maths
from mining.features.embedder import Embedder
from mining.features.passes import files_of, image_rows, map_images
from mining.pipeline.copies import Copies
from mining.pipeline.sampling import embed_rows
from mining.targets import Population
from mining.targets.groups import MOST_IMAGES, find_groups
from mining.validation.families import find_families, first_of_each


def with_groups(population: Population, embedder: Embedder, seed: int, runner: Runner) -> Population:
    """Each image gets its group as its category. An outlier gets none, and the attribute `outlier`."""
    fit = population.first(np.flatnonzero(~population.listed_held_out), MOST_IMAGES)
    copies = Copies().extended(population, embed_rows(population, fit, embedder, runner), embedder, runner)
    # Copies of one picture would pass for a group.
    fit = first_of_each(fit[np.isin(fit, list(copies.searched))], find_families(population, copies.pairs))
    readable, pooled = pooled_features(population.files(np.arange(len(population))), embedder, runner)
    groups = np.full(len(population), -1)
    with single_threaded_maths():
        groups[readable] = find_groups(pooled, np.searchsorted(readable, fit), seed)
    if (count := groups.max() + 1) < 2:
        raise InputError(
            f"{population.collection.source} has no categories, and its {len(fit):,} independent fit images fall into "
            "no distinct groups. Put each category in a folder of its own, or use --method upm, which finds the parts "
            "of one kind of object."
        )
    names = [f"group {number + 1:0{len(str(count))}}" for number in range(count)]
    is_outlier = (groups < 0) & np.isin(np.arange(len(population)), readable)
    images = with_attributes(population.collection.images, ({"outlier": True} if each else {} for each in is_outlier))
    labels = {"categories": [[names[group]] if group >= 0 else [] for group in groups], "annotated": groups >= 0}
    for name, values in labels.items():
        images = images.set_column(images.column_names.index(name), name, pa.array(values, images[name].type))
    runner.progress.note(f"Found {count} groups in {len(fit):,} fit images. They are the categories.")
    return replace(population, collection=replace(population.collection, images=images), categories=names)


def pooled_features(files: Sequence[ImageFile], embedder: Embedder, runner: Runner) -> tuple[np.ndarray, np.ndarray]:
    """The indices of the readable files, and their pooled features: [images, channels], of unit length."""
    pooled = pa.concat_tables(map_images("describe", _pooled, embedder, image_rows(files), runner))[POOLED.name]
    readable = np.flatnonzero(pooled.is_valid().to_numpy())
    vectors = np.frombuffer(b"".join(pooled.drop_null().to_pylist()), np.float16)
    return readable, vectors.reshape(len(readable), len(vectors) // max(len(readable), 1))


def _pooled(embedder: Embedder, rows: pa.Table) -> pa.Table:
    requests = [Request(row, file) for row, file in enumerate(files_of(rows))]
    return find_hits({}, embedder, requests)[0].select([POOLED.name])
