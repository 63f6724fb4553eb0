"""Some images meet a run's stored detectors, by the rules of the scan in `mine`."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from mining.audit.checks import Checks
from mining.audit.looking import look
from mining.catalog.layout import StoredRun
from mining.catalog.models import load_checks, load_model
from mining.catalog.schema import PATTERNS_FILE
from mining.detection.finding import HITS, Request, audit_hits, find_hits
from mining.execution.engine import Runner
from mining.features.embedder import FACTS, Embedder
from mining.features.passes import files_of, image_rows, map_images
from mining.geometry.instances import Instances
from mining.io.storage import as_parquet
from mining.miners.model import Model
from mining.pipeline.resuming import Checkpoints, Result
from mining.targets import WHOLE_COLLECTION, Population, Target, category_targets, collection_target, names_by_row
from mining.updating.difference import Difference

READ_FACTS = [name for name in FACTS.names if name != "fingerprint"]


@dataclass(frozen=True)
class RunDetectors:
    """A pattern is a row of `patterns`: first those of the model, and then those of the checks."""

    patterns: pa.Table  # as they were mined
    model: Model
    checks: Checks
    targets: list[Target]

    @staticmethod
    def of(run: StoredRun, population: Population) -> "RunDetectors":
        patterns, model = run.table(PATTERNS_FILE), load_model(run)
        flagged = patterns["likely_shortcut"].fill_null(False).to_numpy() & ~_is_partial(patterns)
        everywhere = np.flatnonzero(flagged[: len(model)]).tolist() if run.row.get("audit") else []
        checks = load_checks(run, patterns[len(model) :])
        return RunDetectors(patterns, replace(model, everywhere=everywhere), checks, _targets(run, population))

    @cached_property
    def owners(self) -> np.ndarray:
        """The index of each pattern's target."""
        names = pa.array([target.name for target in self.targets])
        return pc.index_in(self.patterns["category"].fill_null(WHOLE_COLLECTION), names).to_numpy()


@dataclass(frozen=True)
class Scanner:
    detectors: RunDetectors
    difference: Difference
    in_panel: np.ndarray
    embedder: Embedder
    checkpoints: Checkpoints
    runner: Runner

    def mined_hits(self, rows: np.ndarray, title: str = "scan") -> tuple[pa.Table, pa.Table]:
        """The `READ_FACTS` of the rows, and the model's `HITS` in them."""
        targets = names_by_row(self.detectors.targets, len(self.in_panel)).take(rows)
        images = image_rows(self.difference.files(rows))
        for name, column in ("row", pa.array(rows)), ("targets", targets), ("meets_all", pa.array(self.in_panel[rows])):
            images = images.append_column(name, column)
        work = partial(_scan_shard, self.detectors.model, self.checkpoints)
        shards = map_images(title, work, self.embedder, images, self.runner)
        facts = pa.concat_tables([FACTS.empty_table().select(READ_FACTS), *(s.select(READ_FACTS) for s in shards)])
        return facts, pa.concat_tables([HITS.empty_table(), *(_read(s["hits"][0].as_py()).cast(HITS) for s in shards)])

    def audit_hits(self, rows: np.ndarray) -> pa.Table:
        """The `HITS` of the run's overlays and styles in the rows."""
        detectors, checks = self.detectors, self.detectors.checks
        if not len(checks) or not len(rows):
            return HITS.empty_table()
        seen, found = look(self.difference.files(rows), checks.overlays, self.runner), []
        first = len(detectors.model)
        for check, is_partial in enumerate(_is_partial(detectors.patterns[first:])):
            each, target = checks.instances(seen, check), detectors.targets[detectors.owners[first + check]]
            meets = target.is_positive(rows[each.image]) | self.in_panel[rows[each.image]] | ~is_partial
            found.append(each._replace(pattern=each.pattern + first).take(meets))
        hits = audit_hits(Instances.joined(found), seen)
        return hits.set_column(1, "row", [rows[hits["row"].to_numpy()]])


def _targets(run: StoredRun, population: Population) -> list[Target]:
    """A category that the source has lost has no positives."""
    if not run.row["categories"]:
        return [collection_target(population)]
    present = {target.name: target for target in category_targets(population)}
    emptied = replace(next(iter(present.values())), positives=np.zeros(0, np.int64))
    return [present.get(name) or replace(emptied, name=name) for name in run.row["categories"]]


def _is_partial(patterns: pa.Table) -> np.ndarray:
    """Which likely shortcuts meet only their own images and the panel, because the run has too many."""
    return np.array(
        [json.loads(details or "{}").get("partial", False) for details in patterns["details"].to_pylist()], bool
    )


def _scan_shard(model: Model, checkpoints: Checkpoints, embedder: Embedder, shard: pa.Table) -> pa.Table:
    """The images' facts. The first row also has all hits, as Parquet."""
    rows, *rest = shard.select(["row", "targets", "meets_all"]).to_pydict().values()
    requests = [Request(*fields)._replace(keeps_heat=True) for fields in zip(rows, files_of(shard), *rest, strict=True)]
    files, _ = checkpoints.also_from(requests).load_or_make(partial(_scan, model, embedder, requests))
    hits = pa.array([files["hits"].tobytes()] + [None] * (len(shard) - 1), pa.large_binary())
    return _read(files["facts"].tobytes()).append_column("hits", hits)


def _scan(model: Model, embedder: Embedder, requests: Sequence[Request]) -> Result:
    facts, hits = find_hits({"hits": model}, embedder, requests)
    tables = hits | {"facts": facts.select(READ_FACTS)}
    return {name: np.frombuffer(as_parquet(table), np.uint8) for name, table in tables.items()}, None


def _read(parquet: bytes) -> pa.Table:
    return pq.ParquetFile(pa.BufferReader(parquet)).read(use_threads=False)
