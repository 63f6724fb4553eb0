"""A run's object model: fitted on first use, from the labels of its `fit` images, and kept in the feature cache."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mining.catalog import Catalog
from mining.catalog.layout import StoredRun
from mining.catalog.pictures import MOVED_HINT, Pictures
from mining.collection import ImageFile, MissingRoot
from mining.errors import InputError
from mining.execution.batching import in_threads
from mining.execution.engine import Runner
from mining.features.embedder import Embedder
from mining.features.maps import Arrays
from mining.features.passes import files_of, image_rows, measure_images
from mining.features.tokens import mean_token
from mining.io.digests import digest
from mining.io.names import some
from mining.objects.model import ObjectModel, fit_group

ANY_OBJECT = "object"  # the one category of a source without labels
FEWEST_IMAGES = 3  # `fit` images of a category
_VERSION = 5  # raise this when fitting changes, so that cached models are not used
_MOST_CATEGORIES_A_GROUP = 40
_OUTSIDE_SHARE = 0.25  # of a group's images is kept for those that have none of its categories
_IMAGES_FOR_THE_MEAN = 64
_FEW_IMAGES = 80
_MOST_LOST = 0.1  # of the images

# An image without labels is a negative only if the source says that it shows nothing.
_FIT = f"""
    WITH readable AS (FROM all_images WHERE run_id = $run AND status = 'ok' AND split = 'fit'),
    labelled AS (SELECT count(*) > 0 AS has_labels FROM readable WHERE len(categories) > 0 AND NOT is_reference),
    fit AS (
        SELECT run_id, path, content_hash, is_reference, md5(path) || image_id AS lot,
            CASE WHEN is_reference THEN [] WHEN has_labels THEN categories ELSE ['{ANY_OBJECT}'] END AS categories
        FROM readable, labelled WHERE is_reference OR annotated OR len(readable.categories) > 0 OR NOT has_labels
    )
"""
_CATEGORIES = f"""{_FIT}
    SELECT name FROM (SELECT unnest(categories) AS name FROM fit) GROUP BY name HAVING count(*) >= $fewest
    ORDER BY md5(name)
"""
_EXCLUSIVE = f"{_FIT} SELECT avg((len(categories) > 1)::INT) < 0.05 FROM fit"
_AT_RANDOM = f"{_FIT} FROM fit ORDER BY lot LIMIT $most"
# From a group's categories in turn, so that a rare one is learnt.
_OF_GROUPS = f"""{_FIT},
    turns AS (
        SELECT lot, number, row_number() OVER (PARTITION BY name ORDER BY lot) AS turn
        FROM (SELECT lot, unnest(categories) AS name FROM fit) JOIN members USING (name)
    )
    SELECT fit.*, number FROM (SELECT lot, number, min(turn) AS turn FROM turns GROUP BY ALL) JOIN fit USING (lot)
    QUALIFY row_number() OVER (PARTITION BY number ORDER BY turn, lot) <= $most ORDER BY number, turn, lot
"""


class _Group(NamedTuple):
    """Categories that are fitted together. Its size is bounded, whatever the collection's."""

    categories: list[str]
    images: pa.Table
    key: str  # in the cache


class _Task(NamedTuple):
    key: str
    files: list[ImageFile]
    labels: np.ndarray  # as `fit_group` takes them


def learnable_categories(catalog: Catalog, run: StoredRun) -> list[str]:
    """Those with enough `fit` images, whether they were mined or not."""
    return catalog.query(_CATEGORIES, {"run": run.run_id, "fewest": FEWEST_IMAGES})[0].to_pylist()


def object_model(
    catalog: Catalog, run: StoredRun, wanted: Collection[str], embedder: Embedder, pictures: Pictures, runner: Runner
) -> ObjectModel:
    """A model of the `wanted` categories, of which some must be learnable, and of the others in their groups."""
    embedder = replace(embedder, precision=runner.engine.device.precision)
    most = max(run.settings.sample.reference_tokens // embedder.backbone.tokens, 2 * _MOST_CATEGORIES_A_GROUP)
    at_random = catalog.query(_AT_RANDOM, {"run": run.run_id, "most": most})
    for_mean = at_random.slice(0, _IMAGES_FOR_THE_MEAN)
    exclusive = catalog.query(_EXCLUSIVE, {"run": run.run_id})[0][0].as_py()
    identity = digest(_VERSION, exclusive, embedder.features_key, for_mean["content_hash"].to_pylist())
    groups = _groups(catalog, run, set(wanted), at_random, most, identity)
    fitted = {group.key: arrays for group in groups if (arrays := embedder.cache.get(group.key))}
    if missing := [group for group in groups if group.key not in fitted]:
        files = _embedded(
            pa.concat_tables([for_mean, *(group.images for group in missing)]), embedder, pictures, runner
        )
        if len(files) < _FEW_IMAGES:
            runner.progress.note(f"Objects are learned from only {len(files)} images, so their boxes may be poor.")
        work = partial(_fit, embedder, [files[lot] for lot in for_mean["lot"].to_pylist() if lot in files], exclusive)
        results = runner.map(
            "fit objects", work, [_task(group, files, exclusive) for group in missing], "actors", "groups"
        )
        fitted |= {group.key: arrays for group, arrays in zip(missing, results, strict=True)}
    categories = [name for group in groups for name in group.categories]
    return ObjectModel.of(categories, [fitted[group.key] for group in groups], exclusive)


def files_now(images: pa.Table, pictures: Pictures) -> list[ImageFile]:
    """Where rows of the images table lie now."""
    rows = images.select(["run_id", "is_reference", "path", "content_hash"]).to_pylist()
    return list(in_threads(lambda row: ImageFile(pictures.root(row), row["path"], row["content_hash"]), rows))


def _groups(
    catalog: Catalog, run: StoredRun, wanted: set[str], at_random: pa.Table, most: int, identity: str
) -> list[_Group]:
    names = learnable_categories(catalog, run)
    count = -(-len(names) // _MOST_CATEGORIES_A_GROUP)
    members = [own for start in range(count) if wanted.intersection(own := names[start::count])]
    table = pa.Table.from_pylist([{"name": name, "number": at} for at, own in enumerate(members) for name in own])
    of_groups = catalog.query(_OF_GROUPS, {"run": run.run_id, "most": most}, {"members": table})
    groups, random_labels = [], at_random["categories"].to_pylist()
    for number, categories in enumerate(members):
        inside = of_groups.filter(pc.field("number") == number).drop_columns("number")
        outside = at_random.filter(list(map(set(categories).isdisjoint, random_labels)))
        outside = outside.slice(0, max(most - len(inside), round(_OUTSIDE_SHARE * most)))
        images = pa.concat_tables([inside.slice(0, most - len(outside)), outside])
        content = images.select(["content_hash", "categories"]).to_pydict()
        groups.append(_Group(categories, images, f"objects-{digest(identity, categories, content)}"))
    return groups


def _embedded(images: pa.Table, embedder: Embedder, pictures: Pictures, runner: Runner) -> dict[str, ImageFile]:
    """Fill the cache, on all workers. Gives the files that are still as they were mined, by their `lot`."""
    images = images.take(np.unique(images["lot"].to_numpy(), return_index=True)[1])
    files = files_now(images, pictures)
    try:
        [usable] = measure_images("embed", _is_unchanged, embedder, image_rows(files), runner)
    except MissingRoot as error:
        raise InputError(f"Objects are learned from the mined images, on first use. {error} {MOVED_HINT}") from error
    if lost := images["path"].filter(~usable).to_pylist():
        message = f"{len(lost):,} of the {len(images):,} images that objects are learned from cannot be read"
        if len(lost) > _MOST_LOST * len(images):
            raise InputError(f"{message}: {some(lost, 3)}. {MOVED_HINT}")
        runner.progress.note(f"{message}: {some(lost, 3)}.")
    return {lot: file for lot, file, kept in zip(images["lot"].to_pylist(), files, usable, strict=True) if kept}


def _is_unchanged(embedder: Embedder, rows: pa.Table) -> list[np.ndarray]:
    files = files_of(rows)
    facts, _ = embedder.embed(files)
    return [np.array([fact.content_hash == file.content_hash for file, fact in zip(files, facts, strict=True)])]


def _task(group: _Group, files: dict[str, ImageFile], exclusive: bool) -> _Task:
    """An object of another group is background, unless categories are exclusive: then they may share most parts."""
    rows = [row for row in group.images.select(["lot", "categories"]).to_pylist() if row["lot"] in files]
    labels = np.array([[name in row["categories"] for name in group.categories] for row in rows])
    others = np.array([exclusive and len(row["categories"]) > 0 for row in rows]) & ~labels.any(axis=1)
    return _Task(group.key, [files[row["lot"]] for row in rows], np.column_stack([labels, others]))


def _fit(embedder: Embedder, for_mean: Sequence[ImageFile], exclusive: bool, task: _Task) -> Arrays:
    mean = mean_token(embedder.features(for_mean).grids)
    arrays = fit_group(embedder.features(task.files).grids, task.labels, mean, exclusive)
    arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    embedder.cache.put(task.key, arrays)
    return arrays
