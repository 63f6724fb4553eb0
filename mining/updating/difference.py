"""How a source differs from what a run has of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mining.catalog import Catalog
from mining.catalog.layout import StoredRun
from mining.collection import ImageFile
from mining.execution.background import helper_threads
from mining.execution.batching import chunks
from mining.execution.engine import Runner
from mining.features.cache import FeatureCache
from mining.features.embedder import current_hash
from mining.io.digests import digest
from mining.io.table_sql import query_tables
from mining.targets import Population
from mining.updating.memory import Memory

_FILES_A_TASK = 512


@dataclass(frozen=True)
class Difference:
    """Masks and tables have an entry for each row of the population."""

    population: Population
    hashes: pa.Array  # of the files now; null if one cannot be read
    stored: pa.Table  # the run's row for the image, all null if it has none
    removed: pa.Table  # the run's rows for the images that the source has lost

    @staticmethod
    def of(
        catalog: Catalog, run: StoredRun, population: Population, cache: FeatureCache, runner: Runner
    ) -> "Difference":
        images, ids = catalog.query("FROM all_images WHERE run_id = ?", [run.run_id]), population.images["image_id"]
        stored = images.take(pc.index_in(ids, images["image_id"].combine_chunks()))
        removed = images.filter(pc.invert(pc.is_in(images["image_id"], ids.combine_chunks()))).sort_by("path")
        return Difference(population, _content_hashes(population, cache, runner), stored, removed)

    @cached_property
    def is_new(self) -> np.ndarray:
        return pc.is_null(self.stored["image_id"]).to_numpy()

    @cached_property
    def is_fresh(self) -> np.ndarray:
        """Whether the run has not seen the file's content at this path. One that was unreadable is tried again."""
        return ~pc.equal(self.stored["content_hash"], self.hashes).fill_null(False).to_numpy()

    @cached_property
    def is_relabelled(self) -> np.ndarray:
        return differs(self.stored, self.population.images, ["categories"]) & ~self.is_new

    @property
    def is_scanned(self) -> np.ndarray:
        """With other categories, an image has other patterns to meet."""
        return self.is_fresh | self.is_relabelled

    def files(self, rows: np.ndarray) -> list[ImageFile]:
        hashes = self.hashes.take(rows).to_pylist()
        return [file._replace(content_hash=h) for file, h in zip(self.population.files(rows), hashes, strict=True)]


def differs(one: pa.Table, other: pa.Table, columns: Sequence[str]) -> np.ndarray:
    """For two tables of equal length, which rows differ in any of the columns. Null differs from any value."""
    unequal = " OR ".join(f'one."{name}" IS DISTINCT FROM other."{name}"' for name in columns)
    return query_tables(f"SELECT {unequal} FROM one POSITIONAL JOIN other", one=one, other=other)[0].to_numpy()


def _content_hashes(population: Population, cache: FeatureCache, runner: Runner) -> pa.Array:
    """A local file is read only if its stamp has changed since the last update."""
    files = population.files(np.arange(len(population)))
    memory = Memory(cache, digest("content hashes", [source.source for source in population.sources]))
    stamps = pa.array(map(_stamp, files), pa.string())
    hashes = memory.recall(stamps, pa.string())
    unknown = hashes.is_null()
    batches = chunks([files[row] for row in np.flatnonzero(unknown)], _FILES_A_TASK)
    found = runner.map("compare", _hashes, batches, "tasks", "batches")
    hashes = pc.replace_with_mask(hashes, unknown, pa.array(chain(*found), pa.string()))
    if batches:
        memory.keep(stamps, hashes)
    return hashes


def _stamp(file: ImageFile) -> str | None:
    """Text that changes with a local file. Copying can set the time of modification, but not that of the change."""
    if "://" in file.root or "://" in file.path:
        return None
    try:
        status = Path(file.root, file.path).stat()
    except (OSError, ValueError):  # such as a member of an archive
        return None
    return f"{file.root}/{file.path} {status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _hashes(files: Sequence[ImageFile]) -> list[str | None]:
    """Threads wait for an object store."""
    return list((helper_threads().map if "://" in files[0].root else map)(current_hash, files))
