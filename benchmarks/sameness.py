"""Whether two catalogs are the same: the same rows, once each, with numbers equal to rounding."""

import numpy as np
import pyarrow as pa

from mining import Catalog

_OF_RUNS = "WHERE run_id IN (SELECT run_id FROM runs WHERE method LIKE ?)"
_TABLES = {
    "runs": f"SELECT run_id, method, categories, settings FROM runs {_OF_RUNS} ORDER BY run_id",
    "images": f"FROM all_images {_OF_RUNS} ORDER BY run_id, image_id",
    "patterns": f"FROM patterns {_OF_RUNS} ORDER BY pattern_id",
    "occurrences": f"FROM occurrences WHERE pattern_id IN (SELECT pattern_id FROM patterns {_OF_RUNS}) ORDER BY 1, 2",
}


def differences(first: Catalog, second: Catalog, method: str = "%") -> list[str]:
    found = []
    for name, query in _TABLES.items():
        one, other = first.query(query, [method]), second.query(query, [method])
        if len(one) != len(other):
            found.append(f"{name}: {len(one):,} rows and {len(other):,}")
        else:
            found += [f"{name}.{column}" for column in unequal_columns(one, other)]
    return found


def unequal_columns(one: pa.Table, other: pa.Table) -> list[str]:
    return [column for column in one.column_names if not _same(one[column], other[column])]


def _same(one: pa.ChunkedArray, other: pa.ChunkedArray) -> bool:
    if pa.types.is_floating(one.type):
        return np.allclose(one.to_numpy(), other.to_numpy(), rtol=1e-4, atol=1e-4, equal_nan=True)
    return one.equals(other)
