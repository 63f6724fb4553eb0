"""`match`: the full scan, in which every image of any source meets every chosen pattern."""

from collections.abc import Mapping, Sequence
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from mining.catalog import Catalog
from mining.catalog.findings import Findings
from mining.catalog.schema import FACTS, IMAGES, OCCURRENCES
from mining.collection import Collection, ImageFile, SourceOptions, read_collection
from mining.detection.detectors import Detectors, load_detectors
from mining.errors import InputError
from mining.execution.engine import Engine, Runner
from mining.execution.progress import Progress
from mining.io.names import some
from mining.io.storage import Location
from mining.pipeline.preflight import check_source
from mining.pipeline.scanning import ScanRow, find_hits
from mining.settings import parse_options


def match(
    catalog: Catalog | Location,
    source: Location,
    *,
    category: str | None = None,
    method: str | None = None,
    top: int | None = None,
    pattern: Sequence[str] = (),
    confirmed: bool = False,
    weights: Location | None = None,
    source_options: Mapping[str, str | None] | None = None,
    engine: Engine | None = None,
    progress: Progress | None = None,
) -> pa.Table:
    """The occurrences in an image or a collection. As in mining, unconfirmed patterns take part unless `confirmed`."""
    catalog = Catalog.open(catalog)
    patterns = catalog.patterns(category, method, top, not confirmed, pattern)
    collection = read_collection(source, parse_options(SourceOptions, source_options or {}, "source"))
    return find_in(catalog, patterns, collection, weights, Runner(engine, progress)).table()


def find_in(
    catalog: Catalog, patterns: pa.Table, collection: Collection, weights: Location | None, runner: Runner
) -> Findings:
    for note in collection.notes:
        runner.progress.note(note)
    runner = check_source(collection, runner)
    paths = collection.images["path"].to_pylist()
    shards = runner.shards([ScanRow(row, ImageFile(collection.root, path), (), True) for row, path in enumerate(paths)])
    images, occurrences = IMAGES.empty_table(), [OCCURRENCES.empty_table()]
    for group in load_detectors(catalog, patterns, weights):
        results = runner.map("match", partial(_match_shard, group), shards, "shards")
        facts, hits = map(pa.concat_tables, zip(*results, strict=True))
        ids = [patterns["pattern_id"].take(hits["pattern"]), collection.images["image_id"].take(hits["row"])]
        occurrences.append(pa.table(ids + hits.select(OCCURRENCES.names[2:]).columns, schema=OCCURRENCES))
        images = pa.table(collection.images.columns + facts.columns, collection.images.column_names + FACTS.names)
        group.embedder.cache.trim()

    if not len(patterns):
        runner.progress.note("The catalog has no such patterns, so there was nothing to look for.")
    if skipped := images.filter(pc.field("status") != "ok").to_pylist():
        reasons = some(f"{image['path']} ({image['status']})" for image in skipped)
        if len(skipped) == len(images):
            raise InputError(f"No image could be read: {reasons}.")
        runner.progress.note(f"Skipped {len(skipped):,} unreadable: {reasons}")
    readable = images.filter(pc.field("status") == "ok")
    readable = readable.append_column("root", pa.repeat(collection.root, len(readable)))
    best = pa.concat_tables(occurrences)
    instances = best.append_column("instance", pa.repeat(pa.scalar(0, pa.int32()), len(best)))
    return Findings(patterns, readable, instances, collection.category_ids)


def _match_shard(group: Detectors, rows: Sequence[ScanRow]) -> tuple[pa.Table, pa.Table]:
    """Facts about the images, and hits whose "pattern" is a row of the chosen patterns."""
    facts, hits = find_hits(group.models, group.embedder, rows)
    tables = [table.set_column(0, "pattern", [group.rows[run][table["pattern"]]]) for run, table in hits.items()]
    return pa.Table.from_pylist([fact._asdict() for fact in facts], FACTS), pa.concat_tables(tables)
