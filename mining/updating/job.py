"""The update of one run: compare, scan, find copies, score, publish."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse
from upath import UPath

from mining.catalog import Catalog, schema
from mining.catalog.layout import NOTES, NOTES_FILE, StoredRun, file_digest
from mining.catalog.models import load_embedder
from mining.catalog.publish import publish_scan, resume_folder, staging_folder
from mining.detection.finding import HITS
from mining.detection.preflight import preflight
from mining.execution.engine import Runner
from mining.io.digests import digest
from mining.io.storage import Location, as_parquet, remove_folder, write_whole
from mining.io.table_sql import query_tables
from mining.pipeline.attributes import with_exif
from mining.pipeline.copies import Copies
from mining.pipeline.resuming import Checkpoints
from mining.targets import Population, rows_by_category
from mining.targets.target import eligible_for_any
from mining.updating.changes import Changes
from mining.updating.difference import Difference, differs
from mining.updating.drift import find_drift
from mining.updating.regrouping import with_stored_groups
from mining.updating.relatives import current_copies, seen_by_miners
from mining.updating.rescanning import READ_FACTS, RunDetectors, Scanner
from mining.updating.rescoring import Rescored, named_instances, rescore
from mining.validation.evidence import HeldOut
from mining.validation.families import find_families, held_out_side, independent_rows

# The best box in every image that is not scanned, and all boxes in those of them that the scan lists.
_KEPT_HITS = """
    SELECT detector AS pattern, row, score, x, y, width, height, instance
    FROM all_instances JOIN own USING (pattern_id) JOIN kept USING (image_id) WHERE instance = 0 OR is_listed
"""
# An unchanged file keeps the attributes that were read from it.
_ATTRIBUTES = """
    SELECT coalesce(if(is_fresh, listed, json_merge_patch(stored, coalesce(listed, '{}'))::TEXT), '{}') AS attributes,
        is_fresh OR NOT json_contains(stored, coalesce(listed, '{}')) AS is_other
    FROM attributes
"""
# A run of format 1 does not say which images are annotated, and attributes are compared as JSON.
_COMPARED = [name for name in schema.IMAGES.names if name not in ("annotated", "attributes")]
_TOO_FEW = "too few to confirm a pattern"


def update_run(
    catalog: Catalog, run: StoredRun, population: Population, weights: Location | None, runner: Runner
) -> Changes:
    """Publish a scan, unless the run has its source as it is."""
    resume = resume_folder(catalog.location, digest("update", run.run_id))
    if resume.exists():
        runner.progress.note("Resuming: what this update finished earlier is used, where its images are unchanged.")
    with staging_folder(catalog.location) as staging:
        embedder, runner = preflight(
            population.sources, load_embedder(run, weights), staging, resume / "features", runner
        )
        difference = Difference.of(catalog, run, population, embedder.cache, runner)
        if run.settings.question.groups:
            difference = with_stored_groups(difference, embedder, runner)
        detectors = RunDetectors.of(run, difference.population)
        checkpoints = Checkpoints.in_folder(resume, embedder.features_key)
        in_panel = _panel(difference, detectors, run.settings.sample.panel)
        scanner = Scanner(detectors, difference, in_panel, embedder, checkpoints, runner)
        facts, hits = scanner.mined_hits(rows := np.flatnonzero(difference.is_scanned))
        hits = pa.concat_tables([hits, scanner.audit_hits(rows)])
        scan = _Scan(catalog, run, scanner, facts, hits, current_copies(run, difference, embedder, runner))
        changes = scan.publish(staging) if scan.is_listed.any() or len(difference.removed) else scan.nothing_changed
        embedder.cache.trim()
        remove_folder(resume)
    return changes


def _panel(difference: Difference, detectors: RunDetectors, size: int) -> np.ndarray:
    """Scanned images take the places that are free. The others have met only their own patterns."""
    population = difference.population
    in_panel = difference.stored["in_panel"].fill_null(False).to_numpy() & ~difference.is_scanned
    is_wanted = population.listed_held_out & eligible_for_any(detectors.targets, len(population))
    in_panel[population.first(np.flatnonzero(is_wanted & difference.is_scanned), max(size - in_panel.sum(), 0))] = True
    return in_panel


@dataclass(frozen=True)
class _Scan:
    """Masks and `images` have an entry for each row of the population."""

    catalog: Catalog
    run: StoredRun
    scanner: Scanner
    facts: pa.Table  # of the scanned rows
    new_hits: pa.Table
    copies: Copies

    @property
    def difference(self) -> Difference:
        return self.scanner.difference

    @property
    def population(self) -> Population:
        return self.difference.population

    @cached_property
    def read_images(self) -> pa.Table:
        """The listing, with what reading each file showed, now or earlier."""
        is_scanned, images = self.difference.is_scanned, self.population.images
        facts = pa.concat_tables([self.difference.stored.select(READ_FACTS), self.facts])
        facts = facts.take(np.where(is_scanned, len(images) + np.cumsum(is_scanned) - 1, np.arange(len(images))))
        return pa.table(images.columns + facts.columns, images.column_names + READ_FACTS)

    @cached_property
    def is_readable(self) -> np.ndarray:
        return pc.equal(self.read_images["status"], "ok").to_numpy()

    @cached_property
    def families(self) -> np.ndarray:
        return find_families(self.population, self.copies.pairs)

    @cached_property
    def is_seen(self) -> np.ndarray:
        return seen_by_miners(self.run, self.read_images, self.families)

    @cached_property
    def is_held_out(self) -> np.ndarray:
        return held_out_side(self.population, self.families, self.is_seen)

    @cached_property
    def evidence(self) -> HeldOut:
        """A source may hold out what it once trained on. That is its split, but no evidence."""
        unseen = self.is_held_out & ~self.is_seen
        return HeldOut.of(self.population, self.families, unseen, self.scanner.in_panel, self.is_readable)

    @cached_property
    def attributes(self) -> pa.Table:
        stored, images = self.difference.stored, self.read_images
        is_fresh = differs(stored, images, ["image_id", "content_hash"])
        is_read = is_fresh & ~self.population.is_reference
        read = with_exif(replace(self.population.collection, images=images.filter(is_read)), self.scanner.runner)
        listed = pc.replace_with_mask(images["attributes"], is_read, read.images["attributes"].combine_chunks())
        columns = {"stored": stored["attributes"], "listed": listed, "is_fresh": is_fresh}
        return query_tables(_ATTRIBUTES, attributes=pa.table(columns))

    @cached_property
    def images(self) -> pa.Table:
        columns = dict(zip(self.read_images.column_names, self.read_images.columns, strict=True))
        columns |= {"run_id": pa.repeat(self.run.run_id, len(self.population))}
        columns |= {"split": np.where(self.is_held_out, "held_out", "fit"), "attributes": self.attributes[0]}
        columns |= {"in_panel": self.scanner.in_panel, "counted": self.evidence.counted}
        return pa.table(columns).select(schema.IMAGES.names).cast(schema.IMAGES)

    @cached_property
    def is_listed(self) -> np.ndarray:
        """Which rows the scan has: those that differ in anything from the stored ones."""
        return differs(self.difference.stored, self.images, _COMPARED) | self.attributes["is_other"].to_numpy()

    @cached_property
    def hits(self) -> pa.Table:
        """Every occurrence, and every instance in the listed rows."""
        kept = pa.table({"image_id": self.images["image_id"], "row": np.arange(len(self.images))})
        kept = kept.append_column("is_listed", [self.is_listed]).filter(~self.difference.is_scanned)
        own = self.scanner.detectors.patterns.select(["pattern_id", "detector"])
        old = self.catalog.query(_KEPT_HITS, tables={"own": own, "kept": kept})
        old = old.append_column("heat", pa.nulls(len(old), schema.HEAT)).cast(HITS)
        order = [(name, "ascending") for name in ("pattern", "row", "instance")]
        return pa.concat_tables([old, self.new_hits]).sort_by(order)

    @property
    def nothing_changed(self) -> Changes:
        return Changes(self.run.run_id, self.run.row["method"], self.population.collection.source)

    def publish(self, staging: UPath) -> Changes:
        run = self.run
        rescored = rescore(run, self.scanner, self.hits, self.evidence, staging / "scores")
        files = {name: as_parquet(table) for name, table in self._tables(rescored).items()}
        for name, data in files.items():
            write_whole(staging / "scan" / name, data)
        # The scan before is part of the name, since a source may return to an earlier state.
        last = (run, *run.scans)[-1]
        scan_id = digest(last.folder.name, {name: file_digest(data) for name, data in files.items()})
        finished = max(datetime.now(UTC), last.finished + timedelta(microseconds=1))
        changes = self._changes(rescored.patterns)
        publish_scan(staging / "scan", self.catalog.location, run.run_id, scan_id, finished)
        return changes

    def _tables(self, rescored: Rescored) -> dict[str, pa.Table]:
        removed = self.difference.removed.select(schema.IMAGES.names).cast(schema.IMAGES)
        status = schema.IMAGES.get_field_index("status"), "status", pa.repeat(schema.REMOVED, len(removed))
        instances = named_instances(self.hits.filter(self.is_listed[self.hits["row"].to_numpy()]), self.scanner)
        ends = [self.images.take(rows) for rows in self.copies.pairs.T]
        copies = [ends[0]["run_id"], *(end["image_id"] for end in ends), self.copies.differences]
        notes = {name: note for name, note in self.run.category_notes.items() if not note.endswith(_TOO_FEW)}
        notes = {name or "the collection": note for name, note in rescored.too_few.items()} | notes
        tables = {
            schema.IMAGES_FILE: pa.concat_tables([self.images.filter(self.is_listed), removed.set_column(*status)]),
            schema.instances_file(UPath(), 0).name: instances,
            schema.occurrences_file(UPath(), 0).name: instances.filter(pc.field("instance") == 0).drop_columns(
                "instance"
            ),
            schema.PATTERNS_FILE: rescored.patterns,
            schema.EXAMPLES_FILE: rescored.examples,
            schema.COPIES_FILE: pa.table([*copies, *(end["split"] for end in ends)], schema=schema.COPIES),
            NOTES_FILE: pa.table([list(notes), list(notes.values())], schema=NOTES),
        }
        if (suspects := self.run.newest(schema.SUSPECTS_FILE)) is not None:
            unchanged = self.images["image_id"].filter(~self.difference.is_scanned).combine_chunks()
            tables[schema.SUSPECTS_FILE] = suspects.filter(pc.is_in(suspects["image_id"], unchanged))
        return tables

    def _changes(self, patterns: pa.Table) -> Changes:
        difference, detectors = self.difference, self.scanner.detectors
        is_fresh = differs(difference.stored, self.images, ["content_hash", "status"])
        masks = {
            "added": difference.is_new,
            "changed": is_fresh & ~difference.is_new,
            "relabelled": difference.is_relabelled,
            "unreadable": is_fresh & ~self.is_readable,
            "seen_before": is_fresh & self.is_readable & self.is_seen,
        }
        known = rows_by_category(difference.stored).keys() | set(self.run.row["categories"])
        listed = self.catalog.query("SELECT detector, confirmed FROM patterns WHERE run_id = ?", [self.run.run_id])
        rows, before = listed["detector"].to_numpy(), listed["confirmed"].to_numpy()
        ids, after = patterns["pattern_id"].to_numpy()[rows], patterns["confirmed"].to_numpy()[rows]

        pairs = self.hits["pattern"].to_numpy(), self.hits["row"].to_numpy()
        found = sparse.csr_array((np.ones(len(self.hits), bool), pairs), (len(patterns), len(self.images)))
        is_unrelated = ~np.isin(self.families, self.families[~is_fresh]) & ~self.is_seen
        new = independent_rows(self.population, self.families, is_unrelated & self.is_readable)
        tested = rows[before | after]
        owners = [detectors.targets[owner] for owner in detectors.owners[tested]]
        return Changes(
            self.run.run_id,
            self.run.row["method"],
            self.population.collection.source,
            **{name: self.images["path"].filter(mask).to_pylist() for name, mask in masks.items()},
            removed=difference.removed["path"].to_pylist(),
            new_categories=sorted(self.population.members.keys() - known) if self.run.row["categories"] else [],
            now_confirmed=ids[after & ~before].tolist(),
            no_longer_confirmed=ids[before & ~after].tolist(),
            drifted=find_drift(
                ids[before | after].tolist(), owners, found[tested], self.evidence.counted & ~is_fresh, new
            ),
        )
