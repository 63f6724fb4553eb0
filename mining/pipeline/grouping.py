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
    """Each image gets its group as its category. An outlier gets none, and the attribute `outlier`.

    If there are no distinct groups, there are no categories.
    """
    fit = population.first(np.flatnonzero(~population.listed_held_out), MOST_IMAGES)
    copies = Copies().extended(population, embed_rows(population, fit, embedder, runner), embedder, runner)
    # Copies of one picture would pass for a group.
    fit = first_of_each(fit[np.isin(fit, list(copies.searched))], find_families(population, copies.pairs))
    if not len(fit):
        raise InputError(f"No fit image of {population.collection.source} can be read: try `fieldmark inspect`.")
    readable, pooled = pooled_features(population.files(np.arange(len(population))), embedder, runner)
    groups = np.full(len(population), -1)
    with single_threaded_maths():
        groups[readable] = find_groups(pooled, np.searchsorted(readable, fit), seed)
    count = groups.max() + 1
    names = [f"group {number + 1:0{len(str(count))}}" for number in range(count)] if count > 1 else []
    outcome = f"{count} groups" if names else "no distinct groups"
    runner.progress.note(f"Found {outcome} in {len(fit):,} fit images." + " They are the categories." * bool(names))
    return labelled_by_group(population, names, groups, (groups < 0) & np.isin(np.arange(len(groups)), readable))


def labelled_by_group(
    population: Population, names: list[str], groups: np.ndarray, is_outlier: np.ndarray
) -> Population:
    """`groups` has an index into `names` for each row, or -1. Without names, no image gets a category."""
    images = with_attributes(population.collection.images, ({"outlier": True} if each else {} for each in is_outlier))
    categories = [[names[group]] if names and group >= 0 else [] for group in groups]
    for name, values in ("categories", categories), ("annotated", list(map(bool, categories))):
        images = images.set_column(images.column_names.index(name), name, pa.array(values, images[name].type))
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
