"""Image files meet a catalog's object models: the one path for `match --objects` and `export --objects`."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from mining.catalog import Catalog
from mining.catalog.findings import MIN_SCORE
from mining.catalog.layout import StoredRun
from mining.catalog.models import load_embedder
from mining.catalog.pictures import Pictures
from mining.catalog.schema import INSTANCES
from mining.catalog.superseding import question
from mining.collection import ImageFile
from mining.errors import InputError
from mining.execution.batching import chunks
from mining.execution.engine import Runner
from mining.features.embedder import FACTS, Embedder, ImageFacts
from mining.features.passes import files_of, image_rows, map_images
from mining.io.names import find_category, some
from mining.io.storage import Location
from mining.miners import method_name
from mining.objects.fitting import ANY_OBJECT, FEWEST_IMAGES, learnable_categories, object_model
from mining.objects.model import Boxes, ObjectModel

_BOX = pa.struct([field for field in INSTANCES if field.name != "image_id"])
_FOUND = FACTS.remove(FACTS.get_field_index("fingerprint")).append(pa.field("boxes", pa.large_list(_BOX)))


class ObjectChoice(NamedTuple):
    """Which objects are wanted, and where the mined images and the weights are now, if they have moved."""

    category: str | None = None
    method: str | None = None
    min_score: float | None = None
    images: Location | None = None
    weights: Location | None = None


class Found(NamedTuple):
    categories: list[str]  # that were looked for
    facts: pa.Table  # a row for each file
    instances: pa.Table  # schema.INSTANCES, with the category as the `pattern_id`


def chosen_runs(catalog: Catalog, method: str | None) -> list[StoredRun]:
    """Newest first. A run with a question has only some images, or categories of its own, so it is the last resort."""
    runs = [run for run in catalog.runs if method in (None, "all") or run.row["method"] == method_name(method)]
    if not runs:
        raise InputError(f"{catalog.location} has no {method or 'finished'} run to learn objects from.")
    return sorted([run for run in runs if not question(run)] or runs, key=lambda run: run.finished, reverse=True)


def find_objects(
    catalog: Catalog,
    choice: ObjectChoice,
    files: Sequence[ImageFile],
    image_ids: pa.ChunkedArray,
    labels: pa.ChunkedArray | None,
    runner: Runner,
) -> Found:
    """With `labels`, each file's categories, an image has objects of those alone."""
    rows = image_rows(files) if labels is None else image_rows(files).append_column("labels", labels)
    min_score = MIN_SCORE if choice.min_score is None else choice.min_score
    categories, instances = [], []
    with runner.computing():
        for run, wanted in _categories_by_run(catalog, choice, runner):
            embedder = load_embedder(run, choice.weights)
            model = object_model(catalog, run, wanted, embedder, Pictures(catalog, choice.images), runner)
            work = partial(_find_in_shard, model, set(wanted), min_score)
            found = pa.concat_tables([_FOUND.empty_table(), *map_images("objects", work, embedder, rows, runner)])
            embedder.cache.trim()
            lists = found["boxes"].combine_chunks()
            boxes = pa.Table.from_struct_array(lists.flatten())
            instances.append(boxes.add_column(1, "image_id", image_ids.take(pc.list_parent_indices(lists))))
            categories += wanted
    return Found(sorted(categories), found.drop_columns("boxes"), pa.concat_tables(instances))


def _categories_by_run(catalog: Catalog, choice: ObjectChoice, runner: Runner) -> list[tuple[StoredRun, list[str]]]:
    """Each category goes to the newest run that mined it, or that mined the whole collection."""
    known = catalog.categories() or [ANY_OBJECT]
    asked = None if choice.category is None else find_category(choice.category, known)
    chosen, taken, too_rare = [], set[str](), set[str]()
    for run in chosen_runs(catalog, choice.method):
        learnable = learnable_categories(catalog, run)
        wanted = set([asked] if asked else run.row["categories"] or learnable) - taken
        too_rare |= wanted.difference(learnable)
        if own := sorted(wanted.intersection(learnable)):
            chosen.append((run, own))
            taken.update(own)
    needs = f"A category needs {FEWEST_IMAGES} fit images"
    if not chosen:
        raise InputError(f"There is nothing to learn objects from. {needs}.")
    if left_out := sorted(too_rare - taken):
        runner.progress.note(f"{needs}, so these were not looked for: {some(left_out)}.")
    return chosen


def _find_in_shard(
    model: ObjectModel, wanted: set[str], min_score: float, embedder: Embedder, shard: pa.Table
) -> pa.Table:
    """`_FOUND`: each image's facts and boxes."""
    uses_labels = "labels" in shard.schema.names and model.categories != [ANY_OBJECT]
    rows = []
    for part in chunks(shard, embedder.images_at_once):
        facts, features = embedder.embed(files_of(part))
        grids = iter(features.grids)
        for fact, labels in zip(facts, part["labels"].to_pylist() if uses_labels else [None] * len(part), strict=True):
            boxes = _rows(model.find(next(grids), min_score, labels), model, fact) if fact.status == "ok" else []
            rows.append(fact._asdict() | {"boxes": [box for box in boxes if box["pattern_id"] in wanted]})
    return pa.Table.from_pylist(rows, _FOUND)


def _rows(found: Boxes, model: ObjectModel, image: ImageFacts) -> list[dict[str, object]]:
    """In the pixels of the upright original."""
    rows, seen = [], Counter[int]()
    corners = found.box * [image.width, image.height, image.width, image.height]
    for category, score, (left, top, right, bottom) in zip(found.category, found.score, corners, strict=True):
        values = model.categories[category], score, left, top, right - left, bottom - top, seen[category]
        rows.append(dict(zip(_BOX.names, values, strict=True)))
        seen[category] += 1
    return rows
