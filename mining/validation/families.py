"""Families: images that are not independent of each other, because copies or a group join them.

A family lies on one side of the split, and counts once there. Otherwise a pattern could be "confirmed" on the very
pictures that it was fitted to.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mining.collection.links import components
from mining.targets import Population


def find_families(population: Population, copies: np.ndarray) -> np.ndarray:
    """A label for each row, equal for all that a chain of groups and of `copies`, [pairs, 2] rows, joins."""
    rows, groups = len(population), codes(population.images["group"])
    grouped = np.flatnonzero(groups >= 0)
    # A group is one more node. Two sources may use one name for different groups.
    group_nodes = rows + 2 * groups[grouped] + population.is_reference[grouped]
    links = np.concatenate([copies, np.column_stack([grouped, group_nodes])])
    return components(links, 3 * rows)[:rows]


def held_out_side(population: Population, families: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    """Which rows are held out. Where Fieldmark makes the split, each family goes wholly to one side.

    That is the side of its first image by priority, so families are held out as often as single images are. But one
    stays in `fit` if the source puts any of its images there, or if any is in the mask `fitted`.
    """
    listed, stated = population.listed_held_out, population.split_is_stated
    by_priority = population.first(np.arange(len(population)))
    _, firsts, family = np.unique(families[by_priority], return_index=True, return_inverse=True)
    side = np.empty(len(population), bool)
    side[by_priority] = listed[by_priority[firsts]][family]
    bound_to_fit = np.isin(families, families[fitted | (stated & ~listed)])
    return np.where(stated, listed, side & ~bound_to_fit)


def independent_rows(population: Population, families: np.ndarray, among: np.ndarray) -> np.ndarray:
    """A mask of one of the rows `among` for each family and set of categories, on either side of the split."""
    first = first_of_each(population.first(np.flatnonzero(among)), families, population.label_codes)
    return np.isin(np.arange(len(population)), first)


def first_of_each(rows: np.ndarray, *keys: np.ndarray) -> np.ndarray:
    """Of the `rows` that agree in all `keys`, which have a value for every row, the first. The order is kept."""
    return rows[np.sort(np.unique(np.column_stack([key[rows] for key in keys]), axis=0, return_index=True)[1])]


def codes(values: pa.ChunkedArray) -> np.ndarray:
    """A number for each distinct value, and -1 for null."""
    return pc.index_in(values, pc.unique(values.drop_null())).fill_null(-1).to_numpy()
