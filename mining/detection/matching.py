"""`match`: the full scan, in which every image of any source meets every chosen pattern."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mining.audit.looking import look
from mining.catalog import Catalog
from mining.catalog.findings import Findings, WholeObjects, check_object_options
from mining.catalog.schema import IMAGES
from mining.collection import Collection, ImageFile, SourceOptions, read_collection
from mining.detection.finding import HITS, POOLED, Request, as_instances, audit_hits, find_hits
from mining.detection.preflight import check_nodes
from mining.detection.stored import Detectors, load_detectors
from mining.errors import InputError
from mining.execution.engine import Engine, Runner
from mining.execution.progress import Progress
from mining.features.embedder import Embedder
from mining.features.passes import files_of, image_rows, map_images
from mining.geometry.instances import Instances
from mining.io.names import some
from mining.io.storage import Location
from mining.objects.finding import ObjectChoice, find_objects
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
    instances: bool = False,
    objects: bool = False,
    min_score: float | None = None,
    images: Location | None = None,
    weights: Location | None = None,
    source_options: Mapping[str, str | None] | None = None,
    device: str = "auto",
    engine: Engine | None = None,
    progress: Progress | None = None,
) -> pa.Table:
    """The best box of each pattern in each image of the source, or with `instances` every box.

    As in mining, unconfirmed patterns take part unless `confirmed`. With `objects`, each whole object has a box
    instead. Their model is fitted on first use, from the mined images, which `images` names if they have moved.
    """
    check_object_options(objects, min_score, bool(top or pattern or confirmed))
    catalog = Catalog.open(catalog)
    patterns = catalog.patterns(category, method, top, not confirmed, pattern, noise=False)
    options = parse_options(SourceOptions, source_options or {}, "source")
    collection = read_collection(source, options, need_labels=False)
    runner = Runner(engine, progress, device)
    if objects:
        return find_objects_in(
            catalog, collection, ObjectChoice(category, method, min_score, images, weights), runner
        ).table()
    findings = find_in(catalog, patterns, collection, weights, runner)
    return findings.instance_table() if instances else findings.table()


def find_in(
    catalog: Catalog, patterns: pa.Table, collection: Collection, weights: Location | None, runner: Runner
) -> Findings:
    for note in collection.notes:
        runner.progress.note(note)
    files = [ImageFile(collection.root, path) for path in collection.images["path"].to_pylist()]
    facts, hits = None, [HITS.empty_table().drop_columns("heat")]
    with runner.computing():
        chosen = load_detectors(catalog, patterns, weights)
    runner = check_nodes([collection], runner)
    for group in chosen.groups:
        shards = map_images("match", partial(_match_shard, group), group.embedder, image_rows(files), runner)
        found = pa.concat_tables(shards)
        facts, listed = found.drop_columns("hits"), pa.Table.from_struct_array(found["hits"].combine_chunks().flatten())
        hits.append(listed.set_column(1, "row", pc.list_parent_indices(found["hits"])))
        group.embedder.cache.trim()
    for checks, rows in chosen.audits:
        seen = look(files, checks.overlays, runner)
        each = Instances.joined([checks.instances(seen, pattern) for pattern in range(len(checks))])
        hits.append(audit_hits(each._replace(pattern=rows[each.pattern]), seen).drop_columns("heat"))
        facts = seen.facts.drop_columns("fingerprint")

    found = pa.concat_tables(hits, promote_options="permissive")
    ids = patterns["pattern_id"].take(found["pattern"]), collection.images["image_id"].take(found["row"])
    if not len(patterns):
        runner.progress.note("The catalog has no such patterns, so there was nothing to look for.")
    return Findings(patterns, _readable(collection, facts, runner), as_instances(found, *ids), collection.category_ids)


def find_objects_in(catalog: Catalog, collection: Collection, choice: ObjectChoice, runner: Runner) -> WholeObjects:
    """The source's own labels, if it has any, play no part."""
    for note in collection.notes:
        runner.progress.note(note)
    files = [ImageFile(collection.root, path) for path in collection.images["path"].to_pylist()]
    runner = check_nodes([collection], runner)
    found = find_objects(catalog, choice, files, collection.images["image_id"], None, runner)
    images = _readable(collection, found.facts, runner)
    return WholeObjects(WholeObjects.as_patterns(found.categories), images, found.instances, collection.category_ids)


def _readable(collection: Collection, facts: pa.Table | None, runner: Runner) -> pa.Table:
    """The images that could be read, with their facts and their root. The others are noted."""
    images = IMAGES.empty_table()
    if facts is not None:
        images = pa.table(
            collection.images.columns + facts.columns, collection.images.column_names + facts.column_names
        )
    if skipped := images.filter(pc.field("status") != "ok").to_pylist():
        reasons = some(f"{image['path']} ({image['status']})" for image in skipped)
        if len(skipped) == len(images):
            raise InputError(f"No image could be read: {reasons}.")
        runner.progress.note(f"Skipped {len(skipped):,} unreadable: {reasons}")
    readable = images.filter(pc.field("status") == "ok")
    return readable.append_column("root", pa.repeat(collection.root, len(readable)))


def _match_shard(group: Detectors, embedder: Embedder, shard: pa.Table) -> pa.Table:
    """Facts about each image, and a list of its "hits", whose "pattern" is a row of the chosen patterns."""
    facts, hits = find_hits(group.models, embedder, [Request(*numbered) for numbered in enumerate(files_of(shard))])
    tables = [table.set_column(0, "pattern", [group.rows[run][table["pattern"]]]) for run, table in hits.items()]
    found = pa.concat_tables(tables).drop_columns("heat").sort_by("row")
    starts = np.searchsorted(found["row"], np.arange(len(shard) + 1))
    fields = pa.StructArray.from_arrays([column.combine_chunks() for column in found.columns], found.column_names)
    facts = facts.drop_columns(["fingerprint", POOLED.name])
    return facts.append_column("hits", pa.LargeListArray.from_arrays(starts, fields))
