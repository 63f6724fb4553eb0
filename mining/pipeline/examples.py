"""The few occurrences that illustrate each pattern, with heat maps, so that a report needs no backbone."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mining.catalog.schema import EXAMPLES

EXAMPLES_A_ROLE = 6
_BY_SCORE = [("score", "descending"), ("image_id", "ascending")]
_AT_RANDOM = [("image_id", "ascending")]  # ids are hashes; patterns so share pictures, and a report decodes fewer


def choose_examples(occurrences: pa.Table) -> pa.Table:
    """Give the roles "best" and "typical" to a few occurrences, and keep the best of those that are "elsewhere".

    Choosing from each part of the images, and then from those choices, gives the same as choosing from all.
    """
    elsewhere = pc.field("role") == "elsewhere"
    inside, outside = occurrences.filter(~elsewhere), occurrences.filter(elsewhere)
    best = _among_first(inside, _BY_SCORE)
    rest = inside.filter(~best)
    roles = {
        "best": inside.filter(best),
        "typical": rest.filter(_among_first(rest, _AT_RANDOM)),
        "elsewhere": outside.filter(_among_first(outside, _BY_SCORE)),
    }
    tables = [
        table.drop_columns("role").append_column("role", pa.repeat(role, len(table))) for role, table in roles.items()
    ]
    return pa.concat_tables(tables).select(EXAMPLES.names).sort_by([("pattern_id", "ascending"), *_BY_SCORE])


def _among_first(occurrences: pa.Table, order: list[tuple[str, str]]) -> np.ndarray:
    """Which rows are among the first few of their pattern."""
    rows = pc.sort_indices(occurrences, [("pattern_id", "ascending"), *order]).to_numpy()
    patterns = pc.dictionary_encode(occurrences["pattern_id"].take(rows).combine_chunks()).indices.to_numpy()
    chosen = np.zeros(len(rows), bool)
    chosen[rows] = np.arange(len(rows)) - np.searchsorted(patterns, patterns) < EXAMPLES_A_ROLE
    return chosen
