"""Stage 2: a bounded sample of the `fit` images goes through the backbone, once for all methods."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain

import numpy as np

from mining.collection import ImageFile, copy_sets
from mining.errors import InputError
from mining.execution.batching import chunks
from mining.execution.engine import Runner
from mining.features.embedder import Embedder, ImageFacts
from mining.io.names import some
from mining.miners.base import Sample
from mining.pipeline.listing import Listing
from mining.settings import SampleSettings

FEWEST_FIT_IMAGES = 4
_IMAGES_IN_MEMORY = 64


@dataclass(frozen=True)
class Samples:
    collection: Sample  # for `prepare`, and for collection-wide units
    reference: Sample
    by_category: dict[str, Sample]
    shares: dict[str, float]
    left_out: dict[str, str]  # the categories that cannot be mined, and why


def embed_samples(
    listing: Listing, bounds: SampleSettings, embedder: Embedder, runner: Runner, by_category: bool
) -> Samples:
    fit = ~listing.held_out
    own_rows = {
        name: listing.first(listing.members[name][fit[listing.members[name]]], bounds.per_category)
        for name in (listing.categories if by_category else [])
    }
    collection_rows = _balanced(listing, fit & _in_scope(listing, by_category), bounds.reference)
    reference_rows = _balanced(listing, fit & listing.may_be_reference & by_category, bounds.reference)

    rows = np.unique(np.concatenate([collection_rows, reference_rows, *own_rows.values()]))
    files = listing.files(rows)
    facts = chain.from_iterable(runner.map("embed", partial(_embed, embedder), runner.shards(files), "shards"))
    readable = {
        row: (file._replace(content_hash=fact.content_hash), fact.perceptual_hash or b"")
        for row, file, fact in zip(rows.tolist(), files, facts, strict=True)
        if fact.status == "ok"
    }

    def sample(wanted: np.ndarray) -> Sample:
        kept = np.array([row for row in wanted.tolist() if row in readable], np.int64)
        if len(kept):  # copies of one photo would pass for a pattern that recurs
            kept = kept[np.sort(np.unique(copy_sets([readable[row][1] for row in kept]), return_index=True)[1])]
        return Sample([readable[row][0] for row in kept], listing.categories_of(kept), embedder)

    collection, reference = sample(collection_rows), sample(reference_rows)
    if not len(collection):
        raise InputError(f"None of the fit images in {listing.collection.source} can be read: try `fieldmark inspect`.")
    own = {name: sample(category_rows) for name, category_rows in own_rows.items()}
    left_out = {name: why for name in own if (why := _why_too_small(name, own[name], reference))}
    if by_category and len(left_out) == len(own):
        reasons = some((f"{name} ({why})" for name, why in left_out.items()), 3)
        raise InputError(f"No category can be mined: {reasons}. Add images, or try --against or --method upm.")
    mined = {name: own[name] for name in own if name not in left_out}
    return Samples(collection, reference, mined, listing.shares(fit), left_out)


def _embed(embedder: Embedder, files: Sequence[ImageFile]) -> list[ImageFacts]:
    return [facts for batch in chunks(files, _IMAGES_IN_MEMORY) for facts in embedder.embed(batch)[0]]


def _in_scope(listing: Listing, by_category: bool) -> np.ndarray:
    """What `prepare` learns from must span the reference too; a collection-wide miner sees only the source."""
    return np.ones(len(listing.images), bool) if by_category else ~listing.images["is_reference"].to_numpy()


def _balanced(listing: Listing, eligible: np.ndarray, count: int) -> np.ndarray:
    """Take from the categories in turn, and from the unlabelled images as one more."""
    unlabelled = np.ones(len(eligible), bool)
    for rows in listing.members.values():
        unlabelled[rows] = False
    turn = np.full(len(eligible), len(eligible))
    for rows in [*listing.members.values(), np.flatnonzero(unlabelled)]:
        queue = listing.first(rows[eligible[rows]], count)
        turn[queue] = np.minimum(turn[queue], np.arange(len(queue)))
    queued = np.flatnonzero(turn < len(eligible))
    return queued[np.lexsort((listing.priority[queued], turn[queued]))[:count]]


def _why_too_small(name: str, own: Sample, reference: Sample) -> str | None:
    others = sum(name not in categories for categories in reference.categories)
    for count, what in (len(own), "different readable fit images"), (others, "fit images to compare with"):
        if count < FEWEST_FIT_IMAGES:
            return f"{count} {what}, and {FEWEST_FIT_IMAGES} are needed"
    return None
