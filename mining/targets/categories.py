"""The targets that a collection's labels give."""

import numpy as np

from mining.errors import InputError
from mining.targets.population import Population, rows_by_category
from mining.targets.target import WHOLE_COLLECTION, Target


def category_targets(population: Population) -> list[Target]:
    """Each category that was asked for, against `--against` or else against the other labelled images."""
    _check_comparable(population)
    if population.other is not None:
        eligible = population.is_reference
    elif population.against is not None:
        eligible = np.isin(np.arange(len(population)), population.members[population.against])
    else:
        eligible = population.images["annotated"].to_numpy()  # an image without labels may show any category
    uncertain, none = rows_by_category(population.images, "uncertain"), np.zeros(0, np.int64)
    return [
        Target(name, population.members[name], eligible, uncertain.get(name, none), population.strata)
        for name in population.categories
    ]


def collection_target(population: Population) -> Target:
    """All images of the source, for a method that needs no labels."""
    return Target(WHOLE_COLLECTION, np.flatnonzero(~population.is_reference), None)


def _check_comparable(population: Population) -> None:
    source, names = population.collection.source, list(population.members)
    if not names:
        raise InputError(
            f"{source} has no categories. Put each category in a folder of its own, "
            "or use --method upm, which needs no labels."
        )
    if len(names) == 1 and population.other is None and not _has_images_without(population, names[0]):
        raise InputError(
            f"{source} has only one category, {names[0]!r}, so there is nothing to tell it from. "
            "Name other images with --against SOURCE, or use --method upm, which needs no labels."
        )


def _has_images_without(population: Population, category: str) -> bool:
    """As when a table's one column of 0 and 1 says which images have a finding."""
    return int(population.images["annotated"].to_numpy().sum()) > len(population.members[category])
