"""Stage 2: bounded samples of independent `fit` images, embedded once for all methods."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mining.collection import ImageFile
from mining.collection.collection import HELD_OUT_SHARE
from mining.errors import InputError
from mining.execution.batching import chunks
from mining.execution.engine import Runner
from mining.features.embedder import FACTS, Embedder, ImageFacts
from mining.features.passes import files_of, image_rows, map_images
from mining.io.names import some
from mining.miners.base import Sample
from mining.pipeline.copies import Copies
from mining.settings import SampleSettings
from mining.targets import Population, Target
from mining.targets.strata import matched
from mining.targets.target import count_sides, eligible_for_any
from mining.validation.families import find_families, first_of_each, held_out_side

FEWEST_FIT_IMAGES = 4


class SampleRows(NamedTuple):
    """The rows of each sample."""

    overview: np.ndarray  # spans all targets and their negatives, for what their detectors share
    reference: np.ndarray  # each target takes its negatives from these
    positives: dict[str, np.ndarray]  # by target

    def union(self) -> np.ndarray:
        return np.unique(np.concatenate([self.overview, self.reference, *self.positives.values()]))


@dataclass(frozen=True)
class Samples:
    population: Population
    embedder: Embedder
    rows: SampleRows
    copies: Copies  # among the images that were embedded
    held_out: np.ndarray  # a mask of all rows, with each family known so far on one side
    shares: dict[str, float]  # of each target's positives, among the fit images on its two sides
    left_out: dict[str, str]  # the targets that cannot be mined, and why
    unmatched: dict[str, np.ndarray]  # for a target with strata, the rows of the reference that it does without

    def sample(self, rows: np.ndarray) -> Sample:
        hashes = (self.copies.searched[row].content_hash for row in rows.tolist())
        files = [file._replace(content_hash=h) for file, h in zip(self.population.files(rows), hashes, strict=True)]
        return Sample(files, self.population.categories_of(rows), self.embedder)

    def overview(self, targets: Sequence[Target]) -> Sample:
        """What a miner of these targets prepares on. Without negatives, it sees nothing of an `--against` source."""
        return self.sample(self.rows.overview if targets[0].is_contrast else self.rows.positives[targets[0].name])

    def with_embedder(self, embedder: Embedder, runner: Runner) -> "Samples":
        """The same samples through another backbone."""
        facts = embed_rows(self.population, np.array(list(self.copies.searched)), embedder, runner)
        return replace(self, embedder=embedder, copies=replace(self.copies, searched=facts))


def draw_samples(
    population: Population, targets: Sequence[Target], bounds: SampleSettings, embedder: Embedder, runner: Runner
) -> Samples:
    """Embed the candidates for the samples, find their copies, settle the split, and take one image of each family."""
    sizes = sample_sizes(bounds, embedder.backbone.tokens)
    groups = find_families(population, Copies().pairs)
    fit_rows = _choose(population, targets, ~population.listed_held_out, groups, sizes).union()
    # A family that straddles Fieldmark's own split moves to one side, so the other side must be searched as deeply.
    movable = population.listed_held_out & ~population.split_is_stated
    depths = np.ceil(sizes * HELD_OUT_SHARE / (1 - HELD_OUT_SHARE)).astype(int)
    rows = np.concatenate([fit_rows, _choose(population, targets, movable, groups, depths).union()])
    copies = Copies().extended(population, embed_rows(population, rows, embedder, runner), embedder, runner)

    families = find_families(population, copies.pairs)
    held_out = held_out_side(population, families, fitted=np.zeros(len(population), bool))
    readable = np.isin(np.arange(len(population)), list(copies.searched))
    if not readable[fit_rows].any():
        raise InputError(
            f"None of the fit images in {population.collection.source} can be read: try `fieldmark inspect`."
        )
    chosen = _choose(population, targets, readable & ~held_out, families, sizes)
    unmatched = {}
    for target in targets:
        if target.strata is not None:
            negatives = chosen.reference[target.is_negative(chosen.reference)]
            chosen.positives[target.name], kept = matched(target.strata, chosen.positives[target.name], negatives)
            unmatched[target.name] = np.setdiff1d(negatives, kept)
    left_out = {
        t.name: why for t in _like_with_like(targets, unmatched) if (why := _why_too_small(t, chosen, held_out))
    }
    positives, negatives = count_sides(targets, ~held_out)
    shares = dict(
        zip((t.name for t in targets), (positives / np.maximum(positives + negatives, 1)).tolist(), strict=True)
    )
    return Samples(population, embedder, chosen, copies, held_out, shares, left_out, unmatched)


def minable(targets: Sequence[Target], samples: Samples) -> list[Target]:
    """Those of the targets that have enough fit images, as miners are to see them. Refuses the job if none has."""
    if kept := [target for target in targets if target.name not in samples.left_out]:
        return _like_with_like(kept, samples.unmatched)
    reasons = some((f"{target.name} ({samples.left_out[target.name]})".strip() for target in targets), 3)
    raise InputError(f"No category can be mined: {reasons}. Add images, or try --against or --method upm.")


def embed_files(files: Sequence[ImageFile], embedder: Embedder, runner: Runner) -> list[ImageFacts]:
    """Fill the cache with the features of the files, and give the facts of each."""
    shards = map_images("embed", _embed_shard, embedder, image_rows(files), runner)
    return [ImageFacts(**row) for shard in shards for row in shard.to_pylist()]


def _like_with_like(targets: Sequence[Target], unmatched: Mapping[str, np.ndarray]) -> list[Target]:
    return [target.without(unmatched[target.name]) if target.name in unmatched else target for target in targets]


def _embed_shard(embedder: Embedder, shard: pa.Table) -> pa.Table:
    facts = (each for batch in chunks(files_of(shard), embedder.images_at_once) for each in embedder.embed(batch)[0])
    return pa.Table.from_pylist([each._asdict() for each in facts], FACTS)


def embed_rows(
    population: Population, rows: np.ndarray, embedder: Embedder, runner: Runner
) -> Mapping[int, ImageFacts]:
    return dict(zip(rows.tolist(), embed_files(population.files(rows), embedder, runner), strict=True))


def sample_sizes(bounds: SampleSettings, tokens_an_image: int) -> np.ndarray:
    """The most images for a target's positives, and for the reference."""
    affordable = np.array([bounds.tokens_per_category, bounds.reference_tokens]) // tokens_an_image
    return np.minimum([bounds.per_category, bounds.reference], np.maximum(affordable, 2 * FEWEST_FIT_IMAGES))


def _choose(
    population: Population, targets: Sequence[Target], available: np.ndarray, families: np.ndarray, sizes: np.ndarray
) -> SampleRows:
    """Samples from the mask `available`, by priority. A family is taken once, or once for each set of its labels."""
    per_target, reference = sizes.tolist()
    distinct = np.zeros(len(population), bool)
    distinct[first_of_each(population.first(np.flatnonzero(available)), families, population.label_codes)] = True

    def positives(target: Target) -> np.ndarray:
        if target.is_contrast:
            return first_of_each(population.first(target.positives_among(distinct)), families)[:per_target]
        spread = _balanced(population, distinct & target.is_positive(np.arange(len(population))), reference)
        return first_of_each(spread, families)

    eligible = eligible_for_any(targets, len(population))
    return SampleRows(
        _balanced(population, distinct & eligible.any(), reference),
        _balanced(population, distinct & eligible, reference),
        {target.name: positives(target) for target in targets},
    )


def _balanced(population: Population, eligible: np.ndarray, count: int) -> np.ndarray:
    """Take from the categories in turn, and from the unlabelled images as one more."""
    unlabelled = np.ones(len(eligible), bool)
    for rows in population.members.values():
        unlabelled[rows] = False
    turn = np.full(len(eligible), len(eligible))
    for rows in [*population.members.values(), np.flatnonzero(unlabelled)]:
        queue = population.first(rows[eligible[rows]], count)
        turn[queue] = np.minimum(turn[queue], np.arange(len(queue)))
    queued = np.flatnonzero(turn < len(eligible))
    return queued[np.lexsort((population.priority[queued], turn[queued]))[:count]]


def _why_too_small(target: Target, rows: SampleRows, held_out: np.ndarray) -> str | None:
    positives, listed = len(rows.positives[target.name]), np.count_nonzero(~held_out[target.positives])
    needed = FEWEST_FIT_IMAGES if target.is_contrast else 1
    if positives < needed and target.strata is not None:
        return f"{positives} fit images share their --within value with images to compare with, and {needed} are needed"
    if positives < needed:
        rest = f" of {listed} (the rest are copies, share a group or cannot be read)" if positives < listed else ""
        return f"{positives} independent fit images{rest}, and {needed} are needed"
    if target.is_contrast and (negatives := np.count_nonzero(target.is_negative(rows.reference))) < needed:
        return f"{negatives} independent fit images to compare with, and {needed} are needed"
    return None
