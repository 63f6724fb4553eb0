"""Stage 4: every image meets its detectors. Workers write what they find; only facts about images come back."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from upath import UPath

from mining.catalog.schema import FACTS, HEAT
from mining.collection import ImageFile
from mining.execution.batching import BATCH, chunks
from mining.execution.engine import Runner
from mining.features.embedder import Embedder, ImageFacts, current_hash
from mining.features.maps import Features
from mining.io.digests import digest
from mining.io.storage import as_parquet, write_whole
from mining.miners.base import Arrays, take
from mining.miners.model import Model
from mining.pipeline.examples import heat_maps
from mining.pipeline.listing import Listing, image_files
from mining.pipeline.resuming import Checkpoints, Piece, arrays_digest

HITS = pa.schema(
    [("pattern", pa.int32()), ("row", pa.int64())]
    + [(name, pa.float32()) for name in ("score", "x", "y", "width", "height")]
    + [("heat", HEAT)]
)


class ScanRow(NamedTuple):
    row: int
    file: ImageFile
    categories: Sequence[str]
    meets_all: bool
    keeps_heat: bool = False  # for the patterns of its own categories


class HitFile(NamedTuple):
    """The hits of one method in the rows from `start` up to `stop`."""

    path: UPath
    start: int
    stop: int


@dataclass(frozen=True)
class Scan:
    facts: pa.Table  # one row an image, as in the listing
    in_panel: np.ndarray
    hit_files: dict[str, list[HitFile]]  # by method


def scan(
    listing: Listing,
    models: dict[str, Model],
    panel_size: int,
    embedder: Embedder,
    folder: UPath,
    checkpoints: Checkpoints,
    runner: Runner,
) -> Scan:
    everything = np.arange(len(listing.images))
    in_panel = np.zeros(len(everything), bool)
    in_panel[listing.first(everything[listing.held_out & listing.may_be_reference], panel_size)] = True
    columns = {name: listing.images[name] for name in ("is_reference", "path", "categories")}
    images = pa.table(columns | {"row": everything, "meets_all": in_panel, "keeps_heat": listing.held_out})
    ranges = runner.shards(range(len(images)))
    shards = [images.take(np.asarray(rows)) for rows in ranges]  # a slice would be pickled with the whole table

    checkpoints = checkpoints.also_from("scan", {method: _model_digest(model) for method, model in models.items()})
    scanner = _Scanner(models, embedder, [source.root for source in listing.sources], folder, checkpoints)
    facts = runner.map("scan", scanner, shards, "shards")
    hit_files = {
        method: [HitFile(scanner.hit_path(method, rows[0]), rows[0], rows[-1] + 1) for rows in ranges]
        for method in models
    }
    return Scan(pa.concat_tables(facts), in_panel, hit_files)


def find_hits(
    models: dict[str, Model], embedder: Embedder, rows: Sequence[ScanRow]
) -> tuple[list[ImageFacts], dict[str, pa.Table]]:
    """Facts for each of `rows`, and each model's occurrences in them, in pixels of the upright originals."""
    facts: dict[int, ImageFacts] = {}
    hits: dict[str, list[pa.Table]] = {name: [HITS.empty_table()] for name in models}
    for group in chunks(rows, 4 * BATCH):
        needed = [row for row in group if row.meets_all or any(m.patterns_of(row.categories) for m in models.values())]
        found, features = embedder.embed([row.file for row in needed])
        facts.update(zip((row.row for row in needed), found, strict=True))
        rest = [row for row in group if row.row not in facts]
        facts.update(zip((row.row for row in rest), embedder.facts([row.file for row in rest]), strict=True))
        if features is not None:
            readable = [row for row in needed if facts[row.row].status == "ok"]
            sizes = np.array([(facts[row.row].width, facts[row.row].height) for row in readable], np.float32)
            for name, model in models.items():
                own_copy = replace(features)  # what one model derives is freed before the next
                hits[name].append(_hits(model, readable, own_copy, sizes))
    return [facts[row.row] for row in rows], {name: pa.concat_tables(tables) for name, tables in hits.items()}


@dataclass(frozen=True)
class _Scanner:
    models: dict[str, Model]
    embedder: Embedder
    roots: list[str]
    folder: UPath
    checkpoints: Checkpoints

    def __call__(self, shard: pa.Table) -> pa.Table:
        numbers, *rest = shard.select(["row", "categories", "meets_all", "keeps_heat"]).to_pydict().values()
        rows = [ScanRow(*fields) for fields in zip(numbers, image_files(self.roots, shard), *rest, strict=True)]
        files, _ = self.checkpoints.also_from(rows).piece(partial(self._scan, rows), partial(self._unchanged, rows))
        for method in self.models:
            write_whole(self.hit_path(method, rows[0].row), files[method].tobytes())
        return _facts(files)

    def hit_path(self, method: str, first_row: int) -> UPath:
        return self.folder / f"{method}-{first_row}.parquet"

    def _scan(self, rows: Sequence[ScanRow]) -> Piece:
        """Parquet files: the facts, and each method's hits."""
        facts, hits = find_hits(self.models, self.embedder, rows)
        tables = hits | {"facts": pa.Table.from_pylist([fact._asdict() for fact in facts], FACTS)}
        return {name: np.frombuffer(as_parquet(table), np.uint8) for name, table in tables.items()}, None

    def _unchanged(self, rows: Sequence[ScanRow], piece: Piece) -> bool:
        """Readable images are only hashed. The others may have been mended."""
        for row, fact in zip(rows, _facts(piece[0]).to_pylist(), strict=True):
            if fact["status"] == "ok":
                if current_hash(row.file) != fact["content_hash"]:
                    return False
            elif self.embedder.facts([row.file])[0].status != fact["status"]:
                return False
        return True


def _facts(files: Arrays) -> pa.Table:
    return pq.ParquetFile(pa.BufferReader(files["facts"])).read(use_threads=False)


def _model_digest(model: Model) -> str:
    options = model.miner.options.model_dump(mode="json")
    return digest(options, arrays_digest(model.shared), arrays_digest(model.detectors), model.categories)


def _hits(model: Model, rows: Sequence[ScanRow], features: Features, sizes: np.ndarray) -> pa.Table:
    """Images that meet the same detectors meet them together."""
    alike: dict[tuple[str, ...] | None, list[int]] = {}
    for index, row in enumerate(rows):
        alike.setdefault(None if row.meets_all else tuple(row.categories), []).append(index)
    tables = []
    for categories, indices in alike.items():
        patterns = np.arange(len(model)) if categories is None else np.array(model.patterns_of(categories), np.intp)
        found = model.detect(features[indices], patterns)
        image, column = np.nonzero(found.scores >= model.thresholds[patterns])
        corners = found.boxes[image, column] * np.tile(sizes[indices][image], 2)
        row_numbers = np.array([rows[index].row for index in indices])[image]
        boxes = *corners[:, :2].T, *(corners[:, 2:] - corners[:, :2]).T
        heat = _heat(model, rows, features, np.array(indices)[image], patterns[column])
        columns = [patterns[column], row_numbers, found.scores[image, column], *boxes, heat]
        tables.append(pa.table(columns, schema=HITS))
    return pa.concat_tables(tables)


def _heat(
    model: Model, rows: Sequence[ScanRow], features: Features, images: np.ndarray, patterns: np.ndarray
) -> pa.Array:
    """A heat map or null for each hit. `images` ascends."""
    pieces = [pa.nulls(0, HEAT)]
    for image in np.unique(images).tolist():
        found = patterns[images == image]
        wanted = np.isin(found, model.patterns_of(rows[image].categories)) & rows[image].keeps_heat
        if wanted.any():
            one_image = features[image : image + 1]
            maps = model.miner.respond(model.shared, take(model.detectors, found[wanted]), one_image)[0]
            pieces.append(heat_maps(maps).take(pa.array(np.cumsum(wanted) - 1, mask=~wanted)))
        else:
            pieces.append(pa.nulls(len(found), HEAT))
    return pa.concat_arrays(pieces)
