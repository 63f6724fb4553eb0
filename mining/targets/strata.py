"""`--within`: strata, the sets of images that may be compared with each other."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mining.collection.attributes import attribute_columns
from mining.collection.tables.measurements import is_quantity
from mining.io.names import find_category, some

_BANDS = 5  # of a measurement; Cochran (1968) found that five remove nine tenths of its bias
_RATIOS = 2.0 ** np.arange(-2, 8.5, 0.5)  # of negatives to positives, which matching tries


class Strata(NamedTuple):
    codes: np.ndarray  # for each image, from 0; -1 where the column has no value
    description: str


def find_strata(images: pa.Table, typed: str) -> Strata:
    """One for each value of the column, or for each fifth of a measurement's values."""
    columns = attribute_columns(images)
    name = find_category(typed, list(columns), "is not a column of these images")
    cells = (column := columns[name]).to_pylist()
    is_number = pa.types.is_integer(column.type) or pa.types.is_floating(column.type)
    if is_number and is_quantity(name, np.unique(column.drop_null().to_numpy())):
        values = np.array(cells, float)
        cuts = np.unique(np.nanquantile(values, np.arange(1, _BANDS) / _BANDS, method="lower"))
        codes = np.where(np.isnan(values), -1, np.searchsorted(cuts, values))
        return Strata(codes, f"{name}, cut after {some(f'{cut:.10g}' for cut in cuts)}")
    texts = pa.array([None if cell is None else str(cell) for cell in cells], pa.string())
    distinct = pc.unique(texts.drop_null()).sort()
    codes = pc.index_in(texts, distinct).fill_null(-1).to_numpy().astype(np.int64)
    return Strata(codes, f"{name} ({some(distinct.to_pylist(), 4)})")


def matched(strata: np.ndarray, positives: np.ndarray, negatives: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first of these rows in each stratum, so that the two sides have the strata in the same proportions.

    Of all ratios between the sides, that is taken which leaves the most precise comparison.
    """
    own, other = (np.bincount(strata[rows], minlength=strata.max() + 1) for rows in (positives, negatives))
    kept_own = np.minimum(own, other / _RATIOS[:, None]).round()
    kept_other = np.minimum(other, (kept_own * _RATIOS[:, None]).round())
    kept_own[kept_other == 0] = 0
    sizes = kept_own.sum(axis=1), kept_other.sum(axis=1)
    best = (sizes[0] * sizes[1] / np.maximum(sizes[0] + sizes[1], 1)).argmax()
    return (
        positives[ranks_within(strata[positives]) < kept_own[best, strata[positives]]],
        negatives[ranks_within(strata[negatives]) < kept_other[best, strata[negatives]]],
    )


def ranks_within(codes: np.ndarray) -> np.ndarray:
    """For each entry, how many equal ones come before it."""
    order, ranks = np.argsort(codes, kind="stable"), np.empty(len(codes), np.int64)
    ranks[order] = np.arange(len(codes)) - np.searchsorted(codes[order], codes[order])
    return ranks
