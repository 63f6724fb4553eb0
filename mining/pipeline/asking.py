"""Stage 1: from a listed collection and a question to the population that a job works on."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mining.collection import Collection
from mining.collection.attributes import attribute_columns
from mining.collection.exif import EXIF_FIELDS
from mining.collection.tables.predictions import read_predictions
from mining.errors import InputError
from mining.execution.engine import Runner
from mining.pipeline.attributes import with_exif
from mining.settings import QuestionSettings
from mining.targets import Population, choose_population
from mining.targets.errors import ANY_CLASS, FEWEST_ERRORS, with_errors
from mining.targets.strata import find_strata
from mining.targets.where import images_where


def ask(
    collection: Collection, question: QuestionSettings, categories: Sequence[str], against: str | None, runner: Runner
) -> Population:
    """The images that the question is about, with their strata. Says which are left out."""
    listed = collection
    if question.where is not None:
        collection = selected(collection, question.where, runner)
    population = choose_population(collection, categories, against)
    if question.predictions is not None:
        population = _with_errors(population, question.predictions, listed, runner)
    return population if question.within is None else stratified(population, question.within, runner)


def selected(collection: Collection, condition: str, runner: Runner) -> Collection:
    """The images that satisfy `--where`."""
    chosen = images_where(_with_columns_for(condition, collection, runner), condition)
    runner.progress.note(f"{len(chosen.images):,} of {len(collection.images):,} images satisfy --where.")
    return chosen


def _with_errors(population: Population, file: str, listed: Collection, runner: Runner) -> Population:
    if not population.members:
        raise InputError(f"{listed.source} has no categories, so no prediction can be called wrong.")
    predictions = read_predictions(file, listed)
    for note in predictions.notes:
        runner.progress.note(note)
    judged = replace(
        population, collection=with_errors(population.collection, predictions.by_path, population.categories)
    )
    errors, rest = len(judged.members.get(ANY_CLASS, ())), len(population) - len(judged)
    counts = f"The model is wrong on {errors:,} of {len(judged):,} images."
    if errors < FEWEST_ERRORS:
        raise InputError(
            f"{counts} Even a cause of all errors needs {FEWEST_ERRORS} to show, and most need 20 or more."
        )
    if errors == len(judged):
        raise InputError(f"{counts} Errors are told from successes, so give the right predictions too.")
    runner.progress.note(counts + f" {rest:,} others lack a prediction or a category that is mined." * bool(rest))
    return judged


def _with_columns_for(text: str, collection: Collection, runner: Runner) -> Collection:
    """Files are opened this early only if the text names an EXIF field that is no column of the source."""
    named = set(re.findall(r"\w+", text.lower())) & set(EXIF_FIELDS)
    if not named or not (missing := named - set(map(str.lower, attribute_columns(collection.images)))):
        return collection
    collection = with_exif(collection, runner)
    if missing.isdisjoint(attribute_columns(collection.images)):
        runner.progress.note(f"No image of {collection.source} has the EXIF field {' or '.join(sorted(missing))}.")
    return collection


def stratified(population: Population, column: str, runner: Runner) -> Population:
    """With the strata of `--within`."""
    own, *other = (_with_columns_for(column, source, runner) for source in population.sources)
    population = replace(population, collection=own, other=next(iter(other), None))
    strata = find_strata(population.images, column)
    if not (known := strata.codes >= 0).any():
        raise InputError(f"No image has a value in the column {column!r}.")
    unknown = "" if known.all() else f" {np.count_nonzero(~known):,} images have no value, and are compared with none."
    runner.progress.note(f"Comparing within {strata.description}.{unknown}")
    # An image alone in its stratum is neither matched nor evidence.
    codes = np.where(known, strata.codes, strata.codes.max() + np.cumsum(~known))
    return replace(population, strata=codes)
