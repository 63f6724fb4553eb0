"""`similar`: the detectors make a shortlist, and the backbone's features inside the boxes rank it.

Scores of different detectors cannot be compared, but the features in their boxes can, whatever the method.
"""

from collections.abc import Sequence
from functools import partial
from itertools import compress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mining.catalog import Catalog
from mining.catalog.models import load_embedder
from mining.catalog.pictures import MOVED_HINT, Pictures, Row
from mining.catalog.views import IS_OWN
from mining.collection import ImageFile
from mining.detection.stored import Chosen, load_detectors
from mining.errors import InputError
from mining.execution.batching import BATCH, chunks
from mining.execution.engine import Runner
from mining.execution.progress import Progress
from mining.features.embedder import Embedder
from mining.geometry.coverage import coverage
from mining.io.storage import Location, absolute
from mining.miners.base import take
from mining.miners.model import PATTERNS_AT_ONCE

_SHORTLIST, _EXAMPLES = 30, 6  # patterns, and the occurrences that stand for each
_NEAREST, _SEARCHED = 3, 100  # patterns, and the occurrences of each among which the nearest are sought

_BEST = f"""
    WITH found AS MATERIALIZED (SELECT o.*, run_id, category FROM all_occurrences o JOIN chosen USING (pattern_id))
    SELECT o.*, i AS image FROM found o JOIN all_images i USING (run_id, image_id)
    QUALIFY row_number() OVER (
        PARTITION BY pattern_id ORDER BY {IS_OWN} DESC, score DESC, path
    ) <= ? ORDER BY pattern_id, score DESC, path
"""
_ANY_IMAGES = "SELECT * FROM images WHERE status = 'ok' ORDER BY content_hash LIMIT 32"
_PATTERN_COLUMNS = ["pattern_id", "method", "category", "kind", "rank", "frequency", "precision", "name", "verdict"]
_OCCURRENCES = pa.schema(
    {"similarity": pa.float32(), "path": pa.string(), "pattern_id": pa.string()}
    | dict.fromkeys(("score", "x", "y", "width", "height"), pa.float32())
    | {"image_id": pa.string()}
)


class Similar(NamedTuple):
    """Nearest first. `similarity` is a cosine, so 1 means the same."""

    patterns: pa.Table
    occurrences: pa.Table


class _Region(NamedTuple):
    file: ImageFile
    box: tuple[float, ...]  # left, top, right, bottom as shares


def similar(
    catalog: Catalog | Location,
    query: Location,
    *,
    box: Sequence[float] | None = None,
    top: int = 10,
    unconfirmed: bool = False,
    images: Location | None = None,
    weights: Location | None = None,
    device: str = "auto",
    progress: Progress | None = None,
) -> Similar:
    """`query` is a pattern's id, or an image file with an optional `box` of x, y, width and height in pixels."""
    catalog = Catalog.open(catalog)
    pictures, runner = Pictures(catalog, images), Runner(None, progress, device)
    own = None if box is not None or _names_a_file(query) else catalog.pattern(str(query))["pattern_id"]
    patterns = catalog.patterns(unconfirmed=unconfirmed)
    patterns = patterns.filter((pc.field("pattern_id") != (own or "")) & (pc.field("kind") != "style"))
    if not len(patterns):
        raise InputError("The catalog has no patterns to compare with. --unconfirmed includes the candidates.")
    with runner.computing():
        chosen = load_detectors(catalog, patterns, weights)
        embedder = chosen.groups[-1].embedder if chosen.groups else load_embedder(catalog.runs[-1], weights)
        space = _Space(embedder, catalog, pictures, runner)

        if own is None:
            regions = [_image_region(embedder, query, box)]
        else:
            regions = [space.region(row) for row in space.best(catalog.patterns(ids=[own]), _EXAMPLES)]
        readable, vectors = space.describe(regions)
        wanted = _unit(vectors.sum(axis=0))

        closeness = _closeness(chosen, list(compress(regions, readable)))
        shortlist = patterns.take(np.argsort(-closeness, kind="stable")[: max(_SHORTLIST, top)])
        examples = space.best(shortlist, _EXAMPLES)
        vectors, owners = space.describe(list(map(space.region, examples)))[1], [row["pattern_id"] for row in examples]
        means = [vectors[np.equal(owners, key)].sum(axis=0) for key in shortlist["pattern_id"].to_pylist()]
        ranked = shortlist.add_column(0, "similarity", [_unit(np.stack(means)) @ wanted])
        ranked = ranked.sort_by([("similarity", "descending")])

        candidates = examples + space.best(ranked[:_NEAREST], max(_SEARCHED, top))
        asked = {region.file.content_hash for region in regions} if own is None else set()
        nearest = _nearest(space, [row for row in candidates if row["image"]["content_hash"] not in asked], wanted)
        return Similar(ranked.select(["similarity", *_PATTERN_COLUMNS])[:top], nearest[:top])


class _Space:
    """Regions as unit vectors: the mean feature in the box, less what all of the catalog's images share."""

    def __init__(self, embedder: Embedder, catalog: Catalog, pictures: Pictures, runner: Runner) -> None:
        self._embedder, self._catalog, self._pictures, self._runner = embedder, catalog, pictures, runner
        whole = [_Region(self._file(image), (0, 0, 1, 1)) for image in catalog.query(_ANY_IMAGES).to_pylist()]
        self._centre = np.mean(list(self._means(whole).values()), axis=0)

    def best(self, patterns: pa.Table, count: int) -> list[Row]:
        return self._catalog.query(_BEST, [count], {"chosen": patterns}).to_pylist()

    def region(self, row: Row) -> _Region:
        corners = np.array([row["x"], row["y"], row["x"] + row["width"], row["y"] + row["height"]])
        return _Region(self._file(row["image"]), tuple(corners / ([row["image"]["width"], row["image"]["height"]] * 2)))

    def describe(self, regions: Sequence[_Region]) -> tuple[list[bool], np.ndarray]:
        """Which regions could be read, and their vectors: zero for the others."""
        means = self._means(regions)
        vectors = np.stack([means.get(region, self._centre) - self._centre for region in regions])
        return [region in means for region in regions], _unit(vectors)

    def _file(self, image: Row) -> ImageFile:
        return ImageFile(self._pictures.root(image), image["path"], image["content_hash"])

    def _means(self, regions: Sequence[_Region]) -> dict[_Region, np.ndarray]:
        by_file: dict[ImageFile, list[_Region]] = {}
        for region in regions:
            by_file.setdefault(region.file, []).append(region)
        work, shards = partial(_box_means, self._embedder), chunks(list(by_file.items()), BATCH)
        means = {
            region: mean
            for shard in self._runner.map("embed", work, shards, "actors", "batches")
            for region, mean in shard
        }
        if not means:
            raise InputError(f"Cannot read the images of the occurrences to compare. {MOVED_HINT}")
        return means


def _box_means(
    embedder: Embedder, images: Sequence[tuple[ImageFile, list[_Region]]]
) -> list[tuple[_Region, np.ndarray]]:
    facts, features = embedder.embed([file for file, _ in images])
    readable = [image for image, fact in zip(images, facts, strict=True) if fact.status == "ok"]
    hashes = [fact.content_hash for fact in facts if fact.status == "ok"]
    return [
        (region, _mean_in(grid.astype(np.float32), region.box))
        for (file, regions), content, grid in zip(readable, hashes, features.grids, strict=True)
        if content == file.content_hash
        for region in regions
    ]


def _mean_in(grid: np.ndarray, box: Sequence[float]) -> np.ndarray:
    weights = coverage(np.array([box]), *grid.shape[:2])
    return np.tensordot(weights, grid, 2) / max(weights.sum(), 1e-12)


def _names_a_file(query: Location) -> bool:
    return not str(query).strip().isalnum() or absolute(query).is_file()


def _image_region(embedder: Embedder, image: Location, box: Sequence[float] | None) -> _Region:
    file = ImageFile(str(absolute(image).parent), absolute(image).name)
    (facts,), _ = embedder.embed([file])
    if facts.status != "ok":
        raise InputError(f"Cannot read {image}: {facts.status}.")
    size = np.array([facts.width, facts.height] * 2, float)
    if box is not None and len(box) != 4:
        raise InputError("A box is four numbers, in pixels: x, y, width and height.")
    x, y, width, height = (0, 0, *size[:2]) if box is None else box
    corners = np.clip(np.array([x, y, x + width, y + height]) / size, 0, 1)
    if not np.all((corners[2:] - corners[:2]) * size[:2] >= 1):
        raise InputError(
            f"The box covers no pixel of {image}, which is {facts.width} x {facts.height}. "
            "Give x, y, width and height in pixels."
        )
    return _Region(file._replace(content_hash=facts.content_hash), tuple(corners))


def _closeness(chosen: Chosen, regions: Sequence[_Region]) -> np.ndarray:
    """How far each pattern's response in the regions goes from the image's floor (0) to its threshold (1)."""
    closeness = np.ones(chosen.count)  # an overlay has no response map, so its features decide
    for group in chosen.groups:
        features = group.embedder.features([region.file for region in regions])
        for run, model in group.models.items():
            for part in chunks(np.arange(len(model)), PATTERNS_AT_ONCE):
                maps = features.each(partial(model.miner.respond, model.shared, take(model.detectors, part)))
                peaks = np.stack([_peaks_in(own, region.box) for own, region in zip(maps, regions, strict=True)])
                floors = np.stack([own.min(axis=(1, 2)) for own in maps])
                reached = (peaks - floors) / np.maximum(model.thresholds[part] - floors, 1e-6)
                closeness[group.rows[run][part]] = np.nan_to_num(np.median(reached, axis=0))
    return closeness


def _peaks_in(maps: np.ndarray, box: Sequence[float]) -> np.ndarray:
    """The highest response of each of [patterns, rows, columns] within the box."""
    return np.where(coverage(np.array([box]), *maps.shape[1:]) > 0, maps, -np.inf).max(axis=(1, 2))


def _nearest(space: _Space, candidates: list[Row], wanted: np.ndarray) -> pa.Table:
    """Each image once."""
    if not candidates:
        return _OCCURRENCES.empty_table()
    readable, vectors = space.describe(list(map(space.region, candidates)))
    similarities, nearest = vectors @ wanted, dict[str, Row]()
    for index in np.argsort(-similarities, kind="stable"):
        row = candidates[index]
        if readable[index]:
            nearest.setdefault(
                row["image_id"], {**row, "path": row["image"]["path"], "similarity": similarities[index]}
            )
    return pa.Table.from_pylist(list(nearest.values()), _OCCURRENCES)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return (vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)).astype(np.float32)
