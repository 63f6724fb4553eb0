"""Image files meet detectors: the one path from a file to boxes in its upright original."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mining.audit.looking import Seen
from mining.catalog.schema import HEAT, INSTANCES
from mining.collection import ImageFile
from mining.execution.batching import chunks
from mining.features.embedder import FACTS, Embedder, ImageFacts
from mining.features.maps import Features, FeatureSet
from mining.geometry.instances import Instances
from mining.miners.base import take
from mining.miners.model import Model

# An instance before it has ids: its pattern is an index into a model, and its image the `row` of a request.
HITS = pa.schema([("pattern", pa.int32()), ("row", pa.int64()), *list(INSTANCES)[2:], ("heat", HEAT)])


POOLED = pa.field("pooled", pa.large_binary())  # an embedded image's pooled feature: float16, of unit length


class Request(NamedTuple):
    """An image, and the patterns to look for in it."""

    row: int
    file: ImageFile
    targets: Sequence[str] = ()  # of which it is a positive
    meets_all: bool = True  # otherwise only the patterns of those targets, and the likely shortcuts
    keeps_heat: bool = False  # for the best instances of those patterns


def find_hits(
    models: Mapping[str, Model], embedder: Embedder, requests: Sequence[Request]
) -> tuple[pa.Table, dict[str, pa.Table]]:
    """The `FACTS` and `POOLED` of each requested image, and each model's `HITS` in them.

    An image that is of no target and need not meet all patterns is not embedded.
    """
    facts: dict[int, ImageFacts] = {}
    pooled: dict[int, bytes] = {}
    hits = {name: [HITS.empty_table()] for name in models}
    for group in chunks(requests, embedder.images_at_once):
        needed = [each for each in group if each.meets_all or each.targets]
        found, features = embedder.embed([each.file for each in needed])
        facts.update(zip((each.row for each in needed), found, strict=True))
        rest = [each for each in group if each.row not in facts]
        facts.update(zip((each.row for each in rest), embedder.facts([each.file for each in rest]), strict=True))
        readable = [each for each in needed if facts[each.row].status == "ok"]
        for request, vector in zip(readable, features.pooled.astype(np.float32) if readable else [], strict=True):
            pooled[request.row] = (vector / max(np.linalg.norm(vector), 1e-30)).astype(np.float16).tobytes()
        for name, model in models.items():
            # What one model derives from the features is freed before the next.
            hits[name] += _model_hits(model, readable, features.without_derived(), facts)
    rows = [facts[each.row]._asdict() | {POOLED.name: pooled.get(each.row)} for each in requests]
    table = pa.Table.from_pylist(rows, FACTS.append(POOLED))
    return table, {name: pa.concat_tables(tables) for name, tables in hits.items()}


def as_hits(found: Instances, rows: np.ndarray, sizes: np.ndarray, heat: pa.Array | None = None) -> pa.Table:
    """`HITS`, given the row and the original's width and height, [images, 2], of each image that `found` indexes."""
    corners = found.box * np.tile(sizes[found.image].astype(np.float32), 2)
    boxes = *corners[:, :2].T, *(corners[:, 2:] - corners[:, :2]).T
    heat = pa.nulls(len(corners), HEAT) if heat is None else heat
    return pa.table([found.pattern, rows[found.image], found.score, *boxes, found.numbers(), heat], schema=HITS)


def audit_hits(found: Instances, seen: Seen) -> pa.Table:
    """`HITS` of instances in the images that were seen, whose rows are their places there."""
    sizes = np.column_stack([seen.facts[side].fill_null(0).to_numpy() for side in ("width", "height")])
    return as_hits(found, np.arange(len(sizes)), sizes)


def as_instances(hits: pa.Table, pattern_ids: pa.Array, image_ids: pa.Array) -> pa.Table:
    """Rows of the catalog's `instances` table, given the ids of each hit's pattern and image."""
    return pa.table([pattern_ids, image_ids, *hits.select(INSTANCES.names[2:]).columns], schema=INSTANCES)


def _model_hits(
    model: Model, requests: Sequence[Request], features: FeatureSet, facts: Mapping[int, ImageFacts]
) -> list[pa.Table]:
    """Images of one shape that meet the same detectors meet them together."""
    alike: dict[tuple[str, ...] | None, list[int]] = defaultdict(list)
    for index, request in enumerate(requests):
        alike[None if request.meets_all else tuple(request.targets)].append(index)
    tables = []
    for targets, indices in alike.items():
        patterns = np.arange(len(model)) if targets is None else model.patterns_met(targets)
        for images, batch in features[indices].by_shape():
            tables.append(_batch_hits(model, patterns, [requests[indices[i]] for i in images], batch, facts))
    return tables


def _batch_hits(
    model: Model, patterns: np.ndarray, requests: Sequence[Request], features: Features, facts: Mapping[int, ImageFacts]
) -> pa.Table:
    found = model.instances(features, patterns)
    numbers = found.numbers()
    heat, slots = [pa.nulls(1, HEAT)], np.zeros(len(numbers), np.intp)  # slot 0 is for the hits without a heat map
    for image, request in enumerate(requests):
        wanted = (found.image == image) & (numbers == 0) & np.isin(found.pattern, model.patterns_of(request.targets))
        if request.keeps_heat and wanted.any():
            detectors = take(model.detectors, found.pattern[wanted])
            slots[wanted] = sum(map(len, heat)) + np.arange(wanted.sum())
            heat.append(heat_maps(model.miner.respond(model.shared, detectors, features[image : image + 1])[0]))
    sizes = np.array([(facts[each.row].width, facts[each.row].height) for each in requests])
    return as_hits(found, np.array([each.row for each in requests]), sizes, pa.concat_arrays(heat).take(slots))


def heat_maps(maps: np.ndarray) -> pa.Array:
    """[maps, rows, columns] of responses, as 0 at each map's median up to 255 at its peak."""
    _, rows, columns = maps.shape
    floors, peaks = np.median(maps, axis=(1, 2), keepdims=True), maps.max(axis=(1, 2), keepdims=True)
    levels = np.nan_to_num(np.clip((maps - floors) / np.maximum(peaks - floors, 1e-12), 0, 1))
    cells = pa.array(np.round(255 * levels).astype(np.uint8).ravel())
    return pa.FixedSizeListArray.from_arrays(pa.FixedSizeListArray.from_arrays(cells, columns), rows).cast(HEAT)
