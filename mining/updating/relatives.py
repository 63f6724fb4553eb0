"""The copies among a run's images after an update, and the images that miners may have seen in some form."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import safetensors.numpy

from mining.catalog.layout import StoredRun
from mining.catalog.schema import COPIES, COPIES_FILE, IMAGES_FILE
from mining.collection import fingerprint
from mining.collection.links import components
from mining.execution.batching import chunks
from mining.execution.engine import Runner
from mining.features.embedder import Embedder, ImageFacts
from mining.features.passes import files_of, image_rows, map_images, views_of
from mining.io.digests import digest
from mining.pipeline.copies import Copies
from mining.updating.difference import Difference
from mining.updating.memory import Memory
from mining.validation.families import codes

_IMAGE_COLUMNS = ["image_id", "content_hash", "group", "is_reference"]


def current_copies(run: StoredRun, difference: Difference, embedder: Embedder, runner: Runner) -> Copies:
    """The stored pairs that still hold, and those of the fresh images with all others."""
    population, stored = difference.population, run.newest(COPIES_FILE)
    pairs = COPIES.empty_table() if stored is None else stored
    count = len(population)
    ends = np.column_stack(
        [
            pc.index_in(pairs[end], population.images["image_id"].combine_chunks()).fill_null(count).to_numpy()
            for end in ("image_id", "other_image_id")
        ]
    )
    # Stored pairs only connect a family, so one that has lost a member is searched again. The last node is the lost.
    families = components(ends, count + 1)
    is_searched = ~np.isin(families, families[np.append(difference.is_fresh, True)])[:count] & (stored is not None)
    holds = np.append(is_searched, False)[ends[:, 0]]
    kept = ends[holds].astype(np.int64), tuple(pairs["difference"].filter(holds).to_pylist())
    if not (~is_searched & difference.hashes.is_valid().to_numpy(zero_copy_only=False)).any():
        return Copies({}, *kept)
    facts = _fingerprinted(difference, embedder, runner)
    searched = {row: fact for row, fact in facts.items() if is_searched[row]}
    return Copies(searched, *kept).extended(population, facts, embedder, runner)


def seen_by_miners(run: StoredRun, images: pa.Table, families: np.ndarray) -> np.ndarray:
    """Which of the `images` are, or ever were, tied to one of the run's first `fit` images.

    Ties are copies, groups, equal content and equal paths. So a `fit` image is no evidence under a new name either.
    """
    parts = [part for part in (run, *run.scans) if IMAGES_FILE in part.files]
    tables = [images, *(part.table(IMAGES_FILE) for part in parts)]
    known = pa.concat_tables([table.select(_IMAGE_COLUMNS) for table in tables], promote_options="permissive")
    ids, names = known["image_id"].combine_chunks(), known["group"].combine_chunks()
    group = pc.binary_join_element_wise(known["is_reference"].cast(pa.string()), names, "/")
    current = np.append(families, np.full(len(known) - len(images), -1))
    links = [_to_first_alike(key) for key in (codes(ids), codes(known["content_hash"]), codes(group), current)]
    for pairs in (part.table(COPIES_FILE) for part in parts if COPIES_FILE in part.files):
        links.append(np.column_stack([pc.index_in(pairs[end], ids) for end in ("image_id", "other_image_id")]))
    ties = components(np.concatenate(links), len(known))
    fitted = len(images) + np.flatnonzero(pc.equal(tables[1]["split"], "fit"))
    return np.isin(ties[: len(images)], ties[fitted])


def _to_first_alike(keys: np.ndarray) -> np.ndarray:
    """[pairs, 2]: each row whose key is not negative, and the first row with that key."""
    _, firsts, alike = np.unique(keys, return_index=True, return_inverse=True)
    return np.column_stack([np.arange(len(keys)), firsts[alike]])[keys >= 0]


def _fingerprinted(difference: Difference, embedder: Embedder, runner: Runner) -> dict[int, ImageFacts]:
    """By row, the content hash and the fingerprint of each readable image."""
    memory = Memory(
        embedder.cache, digest("fingerprints", difference.population.collection.source, embedder.features_key)
    )
    hashes = difference.hashes
    prints = memory.recall(hashes, pa.large_binary())
    unknown = pc.and_(prints.is_null(), hashes.is_valid())
    if len(rows := np.flatnonzero(unknown)):
        shards = map_images("fingerprint", _fingerprints, embedder, image_rows(difference.files(rows)), runner)
        prints = pc.replace_with_mask(prints, unknown, pa.concat_tables(shards)[0].combine_chunks())
        memory.keep(hashes, prints)
    known = enumerate(zip(hashes.to_pylist(), prints.to_pylist(), strict=True))
    return {row: ImageFacts("ok", content_hash=content, fingerprint=each) for row, (content, each) in known if each}


def _fingerprints(embedder: Embedder, shard: pa.Table) -> pa.Table:
    """From the feature cache. An image that it has lost is not embedded again: its pixels alone describe it."""
    prints = []
    for part in chunks(shard, embedder.images_at_once):
        for image in embedder.decode(files_of(part), views_of(part)):
            stored = image["fingerprint"].as_py()
            pixels = None if stored else safetensors.numpy.load(image["arrays"].as_py()).get("pixels")
            prints.append(stored if pixels is None else fingerprint(pixels, np.zeros(0), np.zeros(1)))
    return pa.table({"fingerprint": pa.array(prints, pa.large_binary())})
