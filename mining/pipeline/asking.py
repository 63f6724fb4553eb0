"""Stage 1: from a listed collection and a question to the population that a job works on."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mining.collection import Collection
from mining.collection.attributes import attribute_columns
from mining.collection.exif import EXIF_FIELDS
from mining.errors import InputError
from mining.execution.engine import Runner
from mining.pipeline.attributes import with_exif
from mining.settings import QuestionSettings
from mining.targets import Population, choose_population
from mining.targets.strata import find_strata
from mining.targets.where import images_where


def ask(
    collection: Collection, question: QuestionSettings, categories: Sequence[str], against: str | None, runner: Runner
) -> Population:
    """The images that the question is about, with their strata. Says which are left out."""
    if question.where is not None:
        listed = len(collection.images)
        collection = images_where(_with_columns_for(question.where, collection, runner), question.where)
        runner.progress.note(f"{len(collection.images):,} of {listed:,} images satisfy --where.")
    population = choose_population(collection, categories, against)
    return population if question.within is None else _stratified(population, question.within, runner)


def _with_columns_for(text: str, collection: Collection, runner: Runner) -> Collection:
    """Files are opened this early only if the text names an EXIF field that is no column of the source."""
    named = set(re.findall(r"\w+", text.lower())) & set(EXIF_FIELDS)
    if not named or not (missing := named - set(map(str.lower, attribute_columns(collection.images)))):
        return collection
    collection = with_exif(collection, runner)
    if missing.isdisjoint(attribute_columns(collection.images)):
        runner.progress.note(f"No image of {collection.source} has the EXIF field {' or '.join(sorted(missing))}.")
    return collection


def _stratified(population: Population, column: str, runner: Runner) -> Population:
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
