"""For a run that found its own groups: the images that it knows keep theirs, and the others join them."""

from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from mining.catalog.views import IS_OUTLIER
from mining.errors import InputError
from mining.execution.engine import Runner, single_threaded_maths
from mining.features.embedder import Embedder
from mining.io.table_sql import query_tables
from mining.pipeline.grouping import labelled_by_group, pooled_features
from mining.targets import rows_by_category
from mining.targets.groups import MOST_IMAGES, join_groups
from mining.updating.difference import Difference


def with_stored_groups(difference: Difference, embedder: Embedder, runner: Runner) -> Difference:
    """A new or changed image joins its nearest unchanged `fit` images, or is an outlier, as in `mine`."""
    population, stored, is_fresh = difference.population, difference.stored, difference.is_fresh
    members = rows_by_category(stored.filter(~is_fresh))
    was_outlier = query_tables(f"SELECT coalesce({IS_OUTLIER}, false) FROM stored", stored=stored)[0].to_numpy()
    is_outlier, groups = was_outlier & ~is_fresh, np.full(len(population), -1 if members else 0)
    for number, rows in enumerate(members.values()):
        groups[np.flatnonzero(~is_fresh)[rows]] = number
    if len(fresh := np.flatnonzero(is_fresh)):
        is_fit = pc.and_(pc.equal(stored["split"], "fit"), pc.equal(stored["status"], "ok")).fill_null(False).to_numpy()
        fit = population.first(np.flatnonzero(is_fit & ~is_fresh & ~is_outlier & (groups >= 0)), MOST_IMAGES)
        if not len(fit):
            raise InputError(f"{population.collection.source} has lost all images that it was grouped by. Mine again.")
        readable, pooled = pooled_features(population.files(asked := np.append(fit, fresh)), embedder, runner)
        rows = asked[readable]
        with single_threaded_maths():
            joined = join_groups(pooled, np.flatnonzero(~is_fresh[rows]), groups[rows[~is_fresh[rows]]])
        new, joined = rows[is_fresh[rows]], joined[is_fresh[rows]]
        groups[new], is_outlier[new] = joined, joined < 0
    return replace(difference, population=labelled_by_group(population, list(members), groups, is_outlier))
