"""Stage 6: a run's identity, and its files."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version

import numpy as np
import pyarrow as pa
from upath import UPath

from mining.catalog import schema
from mining.catalog.models import save_model, save_overlays
from mining.features.backbone import Backbone
from mining.io.digests import digest
from mining.io.storage import write_table
from mining.pipeline.auditing import Findings
from mining.pipeline.copies import Copies
from mining.pipeline.fitting import Fitted
from mining.pipeline.resuming import arrays_digest
from mining.pipeline.scanning import Scan
from mining.settings import Settings
from mining.targets import Population, Target
from mining.validation.evidence import HeldOut

_PACKAGES = ("fieldmark", "torch", "timm", "scikit-learn", "numpy", "pillow")


@dataclass(frozen=True)
class Record:
    """What a run is made of, besides its method's detectors."""

    population: Population
    scan: Scan
    copies: Copies
    held_out: HeldOut
    settings: Settings
    backbone: Backbone
    audited: Findings
    suspects: pa.Table | None  # as `find_suspects` gives them, with `image` a row of the population

    def run_id(self, method: str, fitted: Fitted, asked: Sequence[Target]) -> str:
        """From what was asked and from what was found, so that another result never passes for a stored one."""
        settings = self._settings_of(method, fitted).model_dump(exclude={"backbone"})
        question = method, settings, self.population.against, _categories(asked, fitted), self.backbone.identity
        answer = fitted.digest, [file.digest for file in self.scan.hit_files[method]], self.copies.differences
        return digest(self._images_digest, question, answer, self._audit_digest(), version("fieldmark"))

    def write(
        self,
        folder: UPath,
        method: str,
        fitted: Fitted,
        asked: Sequence[Target],
        patterns: pa.Table,
        notes: dict[str, str],
        seconds: dict[str, float],
    ) -> None:
        """All files of the run that the scorer has not written. The folder is named after the run."""
        run_id, collection, other = folder.name, self.population.collection, self.population.other
        run = {
            "run_id": run_id,
            "source": collection.source,
            "root": collection.root,
            "format": collection.format,
            "category_ids": json.dumps(collection.category_ids),
            "method": method,
            "categories": _categories(asked, fitted),
            "reference": self.population.against,
            "reference_root": other.root if other else None,
            "settings": self._settings_of(method, fitted).model_dump_json(),
            "backbone": self.settings.backbone.name,
            "weights_digest": self.backbone.weights_digest,
            "versions": json.dumps({package: version(package) for package in _PACKAGES}),
            "seconds": json.dumps(seconds),
            "category_notes": json.dumps({name or "the collection": note for name, note in notes.items()}),
            "view_plan": self.backbone.plan.model_dump_json(),
            "audit": self._audit_scope(),
        }
        write_table(folder / schema.RUN_FILE, pa.Table.from_pylist([run], schema.RUNS))
        tables = [(schema.IMAGES_FILE, self._images, schema.IMAGES), (schema.COPIES_FILE, self._copies, schema.COPIES)]
        if self.suspects is not None:
            suspects = self.suspects.set_column(0, "image_id", self._images["image_id"].take(self.suspects["image"]))
            tables.append((schema.SUSPECTS_FILE, suspects, schema.SUSPECTS))
        for file, table, columns in tables:
            write_table(folder / file, table.add_column(0, "run_id", pa.repeat(run_id, len(table))).cast(columns))
        write_table(folder / schema.PATTERNS_FILE, patterns)
        save_model(fitted.model, folder)
        save_overlays(self.audited.checks.overlays, folder)

    def _audit_scope(self) -> str | None:
        if self.audited.scope is None:
            return None
        return json.dumps(self.audited.scope | {"backgrounds": True, "labels": self.suspects is not None})

    def _audit_digest(self) -> str:
        hits = {name: self.audited.hits[name].to_numpy() for name in ("pattern", "row")}
        return digest(self.audited.targets, self.audited.columns, arrays_digest(hits))

    def _settings_of(self, method: str, fitted: Fitted) -> Settings:
        """With the method's defaults spelt out, so that the run means the same if they change."""
        options = fitted.model.miner.options.model_dump(mode="json")
        return self.settings.model_copy(update={"methods": {method: options}})

    @cached_property
    def _images(self) -> pa.Table:
        tables, held_out = (self.population.images, self.scan.facts), self.held_out
        columns = {name: table[name] for table in tables for name in table.column_names}
        split = np.where(held_out.is_held_out, "held_out", "fit")
        columns |= {"split": split, "in_panel": held_out.in_panel, "counted": held_out.counted}
        return pa.table(columns).select(schema.IMAGES.names[1:])

    @cached_property
    def _copies(self) -> pa.Table:
        first, second = (self._images.select(["image_id", "split"]).take(rows) for rows in self.copies.pairs.T)
        differences = pa.array(self.copies.differences, pa.string())
        columns = first["image_id"], second["image_id"], differences, first["split"], second["split"]
        return pa.table(list(columns), names=schema.COPIES.names[1:])

    @cached_property
    def _images_digest(self) -> str:
        running = hashlib.blake2b()
        for batch in self._images.combine_chunks().to_batches(max_chunksize=65_536):
            running.update(json.dumps(batch.to_pydict()).encode())
        return running.hexdigest()


def _categories(asked: Sequence[Target], fitted: Fitted) -> list[str]:
    """Without those that failed, so that they do not hide an earlier run's patterns."""
    return [target.name for target in asked if target.name and target.name not in fitted.failures]
