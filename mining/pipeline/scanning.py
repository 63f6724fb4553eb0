"""Stage 4: every image meets its detectors. Workers write what they find; only facts about images come back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from upath import UPath

from mining.detection.finding import POOLED, Request, find_hits
from mining.errors import Outage
from mining.execution.engine import Runner
from mining.features.embedder import FACTS, Embedder, ImageFacts
from mining.features.maps import Arrays
from mining.features.passes import files_of, map_images
from mining.io.digests import digest
from mining.io.storage import as_parquet, write_whole
from mining.miners.model import Model
from mining.pipeline.fitting import Fitted
from mining.pipeline.resuming import Checkpoints, Result, arrays_digest
from mining.pipeline.sampling import Samples
from mining.targets import names_by_row
from mining.targets.target import eligible_for_any


class HitFile(NamedTuple):
    """The hits of one method in the rows from `start` up to `stop`."""

    path: UPath
    start: int
    stop: int
    digest: str


@dataclass(frozen=True)
class Scan:
    facts: pa.Table  # `FACTS` and `POOLED`, with one row an image, as in the population
    in_panel: np.ndarray  # a mask of the held-out images that met every pattern
    hit_files: dict[str, list[HitFile]]  # by method

    def facts_by_row(self) -> dict[int, ImageFacts]:
        rows = (row for batch in self.facts.select(FACTS.names).to_batches(10_000) for row in batch.to_pylist())
        return {number: ImageFacts(**row) for number, row in enumerate(rows)}


def scan(
    samples: Samples,
    fitted: Mapping[str, Fitted],
    panel_size: int,
    folder: UPath,
    checkpoints: Checkpoints,
    runner: Runner,
) -> Scan:
    """An image meets its own targets' patterns and the likely shortcuts. A panel of held-out images meets all."""
    population = samples.population
    targets = list({target.name: target for each in fitted.values() for target in each.targets}.values())
    in_panel = np.zeros(len(population), bool)
    candidates = np.flatnonzero(samples.held_out & eligible_for_any(targets, len(population)))
    in_panel[population.first(candidates, panel_size)] = True
    roots = pa.DictionaryArray.from_arrays(
        population.images["is_reference"].to_numpy().astype(np.int8), [source.root for source in population.sources]
    )
    images = pa.table(
        {"root": roots, "path": population.images["path"], "content_hash": pa.nulls(len(population), pa.string())}
        | {"row": np.arange(len(population)), "targets": names_by_row(targets, len(population))}
        | {"meets_all": in_panel, "keeps_heat": samples.held_out}
    )
    checkpoints = checkpoints.also_from("scan", {method: each.digest for method, each in fitted.items()})
    scanner = _Scanner({method: each.model for method, each in fitted.items()}, folder, checkpoints)
    shards = map_images("scan", scanner, samples.embedder, images, runner)
    bounds = list(pairwise(accumulate(map(len, shards), initial=0)))
    hit_files = {
        method: [
            HitFile(scanner.hit_path(method, start), start, stop, shard[f"digest of {method}"][0].as_py())
            for (start, stop), shard in zip(bounds, shards, strict=True)
        ]
        for method in fitted
    }
    facts = pa.concat_tables(shard.select([*FACTS.names, POOLED.name]) for shard in shards)
    scanned = Scan(facts, in_panel, hit_files)
    _check_still_readable(samples, scanned)
    return scanned


def _check_still_readable(samples: Samples, scanned: Scan) -> None:
    """An image that was embedded earlier in this job is no bad file, so losing it must not pass for one."""
    rows = sorted(samples.copies.searched)
    for file, status in zip(
        samples.population.files(rows), scanned.facts["status"].take(rows).to_pylist(), strict=True
    ):
        if status != "ok":
            raise Outage(f"{file.path} can no longer be read from {file.root} ({status}). Run the same command again.")


@dataclass(frozen=True)
class _Scanner:
    models: dict[str, Model]
    folder: UPath
    checkpoints: Checkpoints

    def __call__(self, embedder: Embedder, shard: pa.Table) -> pa.Table:
        """Writes each method's hits. Gives the images' facts, with a digest of each method's hits in the shard."""
        rows, *rest = shard.select(["row", "targets", "meets_all", "keeps_heat"]).to_pydict().values()
        requests = [Request(*fields) for fields in zip(rows, files_of(shard), *rest, strict=True)]
        files, digests = self.checkpoints.also_from(requests).load_or_make(
            partial(self._scan, embedder, requests), partial(_unchanged, embedder, requests)
        )
        facts = _facts(files)
        for method in self.models:
            write_whole(self.hit_path(method, rows[0]), files[method].tobytes())
            facts = facts.append_column(f"digest of {method}", pa.repeat(digests[method], len(facts)))
        return facts

    def hit_path(self, method: str, first_row: int) -> UPath:
        return self.folder / f"{method}-{first_row}.parquet"

    def _scan(self, embedder: Embedder, requests: Sequence[Request]) -> Result:
        """Parquet files of the facts and of each method's hits, and a digest of each method's hits."""
        facts, hits = find_hits(self.models, embedder, requests)
        files = {name: np.frombuffer(as_parquet(table), np.uint8) for name, table in (hits | {"facts": facts}).items()}
        return files, {method: _hits_digest(table) for method, table in hits.items()}


def _unchanged(embedder: Embedder, requests: Sequence[Request], result: Result) -> bool:
    """Readable images are only hashed. The others may have been mended."""
    hashes = embedder.hashes([request.file for request in requests])
    for request, content, fact in zip(requests, hashes, _facts(result[0]).to_pylist(), strict=True):
        if fact["status"] == "ok":
            if content != fact["content_hash"]:
                return False
        elif embedder.facts([request.file])[0].status != fact["status"]:
            return False
    return True


def _facts(files: Arrays) -> pa.Table:
    return pq.ParquetFile(pa.BufferReader(files["facts"])).read(use_threads=False)


def _hits_digest(hits: pa.Table) -> str:
    """Of which patterns were found in which images, and where to the nearest pixel."""
    found = hits.sort_by([("row", "ascending"), ("pattern", "ascending"), ("instance", "ascending")])
    names = "row", "pattern", "x", "y", "width", "height"
    return digest(arrays_digest({name: found[name].to_numpy().round() for name in names}))
