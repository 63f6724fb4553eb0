"""`--predictions`: each class's errors against its successes, and those of all classes together."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from mining.collection import Collection
from mining.collection.attributes import with_attributes
from mining.errors import InputError
from mining.targets.population import Population
from mining.targets.target import Target

_WRONG = " (wrong)"
ANY_CLASS = f"any class{_WRONG}"
FEWEST_ERRORS = 4


def with_errors(collection: Collection, predicted: Mapping[str, set[str]], classes: Sequence[str]) -> Collection:
    """The images of these classes that have a prediction, which becomes an attribute.

    For each class of an image that was not predicted, it gets the category "CLASS (wrong)", and then `ANY_CLASS` too.
    """
    paths, labels = (collection.images[name].to_pylist() for name in ("path", "categories"))
    if taken := [name for names in labels for name in names if name.endswith(_WRONG) or name + _WRONG == ANY_CLASS]:
        raise InputError(f"The category {taken[0]!r} would be confused with the model's errors. Rename it.")
    asked, rows, categories, added = set(classes), [], [], []
    for row, (path, names) in enumerate(zip(paths, labels, strict=True)):
        if path in predicted and (own := asked.intersection(names)):
            missed = [name + _WRONG for name in own - predicted[path]]
            rows.append(row)
            categories.append(sorted(names) + sorted(missed) + [ANY_CLASS] * bool(missed))
            added.append({"prediction": ";".join(sorted(predicted[path]))})
    images = with_attributes(collection.images.take(np.array(rows, np.int64)), added)
    column = pa.array(categories, images["categories"].type)
    return replace(collection, images=images.set_column(images.column_names.index("categories"), "categories", column))


def error_names(population: Population) -> list[str]:
    """`ANY_CLASS`, and the errors of each class that has some."""
    return [ANY_CLASS, *(name for name in population.members if name.endswith(_WRONG) and name != ANY_CLASS)]


def class_of(errors: str) -> str | None:
    return None if errors == ANY_CLASS else errors.removesuffix(_WRONG)


def error_target(population: Population, name: str) -> Target:
    """These errors, against the successes in the same class."""
    rows, own = np.arange(len(population)), class_of(name)
    return Target(name, population.members[name], np.isin(rows, rows if own is None else population.members[own]))


def error_strata(population: Population) -> np.ndarray:
    """A number for each row, equal where the true classes, the source's split and any `--within` value are.

    Some classes are harder than others, and a model is seldom wrong on the images that it was trained on.
    """
    rows, numbers = np.arange(len(population)), dict[tuple[str, ...], int]()
    classes = (tuple(name for name in names if not name.endswith(_WRONG)) for names in population.categories_of(rows))
    codes = [numbers.setdefault(names, len(numbers)) for names in classes]
    within = np.zeros_like(rows) if population.strata is None else population.strata
    keys = np.column_stack([codes, population.listed_held_out & population.split_is_stated, within])
    return np.unique(keys, axis=0, return_inverse=True)[1]
