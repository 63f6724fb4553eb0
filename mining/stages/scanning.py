"""Stage 4: every image meets its detectors. Workers write what they find; only facts about images come back."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from upath import UPath

from mining.catalog.schema import FACTS, HEAT
from mining.engine import BATCH, Runner, chunks
from mining.features.embedder import Embedder, ImageFacts, ImageFile
from mining.features.maps import Features
from mining.miners.base import take
from mining.miners.model import Model
from mining.stages.examples import heat_maps
from mining.stages.listing import Listing
from mining.storage import write_table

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
    listing: Listing, models: dict[str, Model], panel_size: int, embedder: Embedder, folder: UPath, runner: Runner
) -> Scan:
    everything = np.arange(len(listing.images))
    in_panel = np.zeros(len(everything), bool)
    in_panel[listing.first(everything[listing.held_out & listing.may_be_reference], panel_size)] = True
    columns = everything.tolist(), listing.files(everything), listing.categories_of(everything), in_panel.tolist()
    shards = runner.shards([ScanRow(*fields) for fields in zip(*columns, listing.held_out.tolist(), strict=True)])
    facts = runner.map("scan", partial(_scan_shard, models, embedder, folder), shards, "shards")
    hit_files = {method: [_hit_file(folder, method, shard) for shard in shards] for method in models}
    return Scan(pa.concat_tables(facts).combine_chunks(), in_panel, hit_files)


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
                hits[name].append(_hits(model, readable, features, sizes))
    return [facts[row.row] for row in rows], {name: pa.concat_tables(tables) for name, tables in hits.items()}


def _scan_shard(models: dict[str, Model], embedder: Embedder, folder: UPath, rows: Sequence[ScanRow]) -> pa.Table:
    facts, hits = find_hits(models, embedder, rows)
    for method, table in hits.items():
        write_table(_hit_file(folder, method, rows).path, table)
    return pa.Table.from_pylist([fact._asdict() for fact in facts], FACTS)


def _hit_file(folder: UPath, method: str, rows: Sequence[ScanRow]) -> HitFile:
    return HitFile(folder / f"{method}-{rows[0].row}.parquet", rows[0].row, rows[-1].row + 1)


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
            maps = model.miner.respond(model.shared, take(model.detectors, found[wanted]), features[[image]])[0]
            pieces.append(heat_maps(maps).take(pa.array(np.cumsum(wanted) - 1, mask=~wanted)))
        else:
            pieces.append(pa.nulls(len(found), HEAT))
    return pa.concat_arrays(pieces)
