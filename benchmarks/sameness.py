"""Whether two catalogs are the same: the same rows, once each, with numbers equal to rounding."""

import numpy as np
import pyarrow as pa

from mining import Catalog

_TABLES = {
    "runs": "SELECT run_id, method, categories, settings FROM runs ORDER BY run_id",
    "images": "FROM all_images ORDER BY run_id, image_id",
    "patterns": "FROM patterns ORDER BY pattern_id",
    "occurrences": "FROM occurrences ORDER BY pattern_id, image_id",
}


def differences(first: Catalog, second: Catalog) -> list[str]:
    found = []
    for name, query in _TABLES.items():
        one, other = first.query(query), second.query(query)
        if len(one) != len(other):
            found.append(f"{name}: {len(one):,} rows and {len(other):,}")
        else:
            found += [f"{name}.{column}" for column in one.column_names if not _same(one[column], other[column])]
    return found


def _same(one: pa.ChunkedArray, other: pa.ChunkedArray) -> bool:
    if pa.types.is_floating(one.type):
        return np.allclose(one.to_numpy(), other.to_numpy(), rtol=1e-4, atol=1e-4, equal_nan=True)
    return one.equals(other)
