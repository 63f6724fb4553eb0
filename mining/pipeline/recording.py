"""Stage 6: a run's identity, and its files."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version

import numpy as np
import pyarrow as pa
from upath import UPath

from mining.catalog import schema
from mining.catalog.models import save_model
from mining.features.backbone import Backbone
from mining.io.digests import digest
from mining.io.storage import write_table
from mining.miners.model import Model
from mining.pipeline.fitting import Fitted
from mining.pipeline.listing import Listing
from mining.pipeline.scanning import Scan
from mining.settings import Settings

_PACKAGES = ("fieldmark", "torch", "timm", "scikit-learn", "numpy", "pillow")
_IDENTIFYING_COLUMNS = ("image_id", "categories", "split", "group", "content_hash")


@dataclass(frozen=True)
class Record:
    """What the runs of one job have in common."""

    listing: Listing
    scan: Scan
    counted: np.ndarray
    settings: Settings
    backbone: Backbone

    def run_id(self, method: str, fitted: Fitted) -> str:
        settings = self._settings_of(method, fitted.model).model_dump(exclude={"backbone"})
        asked = self.listing.against, self._categories(fitted)
        return digest(self._images_digest, method, settings, asked, self.backbone.identity, version("fieldmark"))

    def write(
        self,
        folder: UPath,
        method: str,
        fitted: Fitted,
        patterns: pa.Table,
        notes: dict[str, str],
        seconds: dict[str, float],
    ) -> None:
        run_id, collection, other = self.run_id(method, fitted), self.listing.collection, self.listing.other
        model = fitted.model
        run = {
            "run_id": run_id,
            "source": collection.source,
            "root": collection.root,
            "format": collection.format,
            "category_ids": json.dumps(collection.category_ids),
            "method": method,
            "categories": [] if model.miner.collection_wide else self._categories(fitted),
            "reference": self.listing.against,
            "reference_root": other.root if other else None,
            "settings": self._settings_of(method, model).model_dump_json(),
            "backbone": self.settings.backbone.name,
            "weights_digest": self.backbone.weights_digest,
            "versions": json.dumps({package: version(package) for package in _PACKAGES}),
            "seconds": json.dumps(seconds),
            "category_notes": json.dumps(notes),
        }
        images = self._images.append_column("run_id", pa.repeat(run_id, len(self._images)))
        for column in schema.IMAGES:
            if column.name not in images.column_names:
                images = images.append_column(column, pa.nulls(len(images), column.type))
        write_table(folder / schema.RUN_FILE, pa.Table.from_pylist([run], schema.RUNS))
        write_table(folder / schema.IMAGES_FILE, images.select(schema.IMAGES.names).cast(schema.IMAGES))
        write_table(folder / schema.PATTERNS_FILE, patterns)
        save_model(model, folder)

    def _categories(self, fitted: Fitted) -> list[str]:
        """Without those that failed, so that the run that mends them is another one."""
        return [name for name in self.listing.categories if name not in fitted.failures]

    def _settings_of(self, method: str, model: Model) -> Settings:
        """With the method's defaults spelt out, so that the run means the same if they change."""
        return self.settings.model_copy(update={"methods": {method: model.miner.options.model_dump(mode="json")}})

    @cached_property
    def _images(self) -> pa.Table:
        tables = self.listing.images, self.scan.facts
        columns = {name: table[name] for table in tables for name in table.column_names}
        return pa.table(columns | {"in_panel": self.scan.in_panel, "counted": self.counted})

    @cached_property
    def _images_digest(self) -> str:
        running = hashlib.blake2b()
        for batch in self._images.select(_IDENTIFYING_COLUMNS).combine_chunks().to_batches(max_chunksize=65_536):
            running.update(json.dumps(batch.to_pydict()).encode())
        return running.hexdigest()
