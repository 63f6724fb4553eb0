"""Tables that one update leaves in the feature cache for the next. Losing one only costs time."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from mining.features.cache import FeatureCache
from mining.io.storage import as_parquet


@dataclass(frozen=True)
class Memory:
    cache: FeatureCache
    name: str  # a digest

    def recall(self, keys: pa.Array, kind: pa.DataType) -> pa.Array:
        """The value that was kept for each key, or null."""
        if (stored := self.cache.get(self.name)) is None:
            return pa.nulls(len(keys), kind)
        table = pq.ParquetFile(pa.BufferReader(stored["table"])).read(use_threads=False)
        return table["value"].take(pc.index_in(keys, table["key"], skip_nulls=True)).combine_chunks()

    def keep(self, keys: pa.Array, values: pa.Array) -> None:
        """In place of all that was kept before."""
        data = as_parquet(pa.table({"key": keys, "value": values}))
        self.cache.put(self.name, {"table": np.frombuffer(data, np.uint8)})
