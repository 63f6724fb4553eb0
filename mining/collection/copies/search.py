"""The search for copies: from fingerprints to pairs that were checked in pixels."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mining.collection.copies.alignment import align
from mining.collection.copies.candidates import best_of_each, candidate_pairs
from mining.collection.copies.comparison import difference
from mining.collection.copies.fingerprints import as_records
from mining.collection.copies.overlay import picture_of
from mining.collection.copies.pixels import overlap_of
from mining.collection.decoding import UnreadableImage
from mining.collection.image_files import ImageFile, read_image_bytes
from mining.collection.links import components
from mining.errors import Outage
from mining.execution.batching import chunks
from mining.execution.engine import Runner

_SCHEMA = pa.schema({"first": pa.int64(), "second": pa.int64(), "difference": pa.string()})
_MIN_THUMBNAIL_CORRELATION = 0.78
_CHECKS_AN_IMAGE = 2
_PAIRS_TO_ALIGN_A_TASK = 2048
_PAIRS_TO_ALIGN_AT_ONCE = 128 * _PAIRS_TO_ALIGN_A_TASK  # tasks hold copies of fingerprints, so this bounds memory
_PAIRS_TO_CHECK_A_TASK = 512
_SEEKERS_A_FAMILY = 2

Copy = tuple[int, int, str]  # two rows, and how the images differ


class _Check(NamedTuple):
    rows: tuple[int, int]
    files: tuple[ImageFile, ImageFile]
    families: tuple[int, int]
    transform: np.ndarray


def find_copies(
    fingerprints: Sequence[bytes], files: Sequence[ImageFile], runner: Runner, searched: np.ndarray | None = None
) -> pa.Table:
    """Pairs of images that show the same picture: the indices `first` < `second`, and their `difference` in words.

    The pairs connect each family of copies, but are not all of its pairs. `files` need their `content_hash`.
    `searched` masks the images that an earlier call compared with each other. No pair within it is returned.
    Raises `Outage` if a file that it must check can no longer be read.
    """
    searched = np.zeros(len(files), bool) if searched is None else np.asarray(searched, bool)
    copies: list[Copy] = []
    # One image stands for all with the same bytes. In the order of the hashes, the order of the files cannot matter.
    distinct: dict[str | None, int] = {}
    for row in sorted(range(len(files)), key=lambda row: (files[row].content_hash, not searched[row])):
        original = distinct.setdefault(files[row].content_hash, row)
        if original != row and not searched[row]:
            copies.append((original, row, "identical"))
    rows = list(distinct.values())
    records = as_records(fingerprints[row] for row in rows)
    near = _near_copies(records, [files[row] for row in rows], ~searched[rows], runner)
    copies += [(rows[first], rows[second], words) for first, second, words in near]
    ordered = sorted((min(first, second), max(first, second), words) for first, second, words in copies)
    return pa.Table.from_pylist([dict(zip(_SCHEMA.names, copy, strict=True)) for copy in ordered], _SCHEMA)


def _near_copies(records: np.ndarray, files: Sequence[ImageFile], new: np.ndarray, runner: Runner) -> list[Copy]:
    """Search in rounds. An image's nearest may all be of its own clump, so families that grew look further."""
    copies: list[Copy] = []
    families, seeking = np.arange(len(records)), new
    tried = np.empty(0, np.int64)
    while seeking.any():
        pairs = candidate_pairs(records, families, seeking)
        pairs = pairs[~np.isin(pairs @ [len(records), 1], tried)]
        tried = np.append(tried, pairs @ [len(records), 1])
        found = _checked(*_likely(records, pairs, runner), files, families, runner)
        copies += found
        families = components(np.array([copy[:2] for copy in copies], int).reshape(-1, 2), len(records))
        grown = np.flatnonzero(new & np.isin(families, families[[first for first, _, _ in found]]))
        seeking = np.zeros(len(records), bool)
        seeking[grown[best_of_each(families[grown], grown, _SEEKERS_A_FAMILY)]] = True
    return copies


def _likely(records: np.ndarray, pairs: np.ndarray, runner: Runner) -> tuple[np.ndarray, np.ndarray]:
    """The pairs whose thumbnails agree once aligned, best first, and their transforms."""
    if not len(pairs):
        return pairs, np.empty((0, 2, 3))
    aligned = []
    for batch in chunks(pairs, _PAIRS_TO_ALIGN_AT_ONCE):
        parts = (np.unique(part, return_inverse=True) for part in chunks(batch, _PAIRS_TO_ALIGN_A_TASK))
        tasks = [(records[rows], renumbered.reshape(-1, 2)) for rows, renumbered in parts]
        aligned += runner.map("Looking for copies", _align, tasks, "tasks")
    transforms, scores = map(np.concatenate, zip(*aligned, strict=True))
    agreeing = scores >= _MIN_THUMBNAIL_CORRELATION
    pairs, transforms = pairs[agreeing], transforms[agreeing]
    # Weighted by overlap, or neighbouring tiles of a repeated design would crowd out a tile's own copy.
    scores = scores[agreeing] * [overlap_of(transform) for transform in transforms]
    best = np.unique(best_of_each(pairs.ravel(), scores.repeat(2), _CHECKS_AN_IMAGE) // 2)
    best = best[np.argsort(-scores[best], kind="stable")]
    return pairs[best], transforms[best]


def _align(task: tuple[np.ndarray, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    return align(*task)


def _checked(
    pairs: np.ndarray, transforms: np.ndarray, files: Sequence[ImageFile], families: np.ndarray, runner: Runner
) -> list[Copy]:
    """The pairs that are copies. Pairs that share images go to one task, which reads each file once."""
    clusters = components(pairs, len(files))[pairs[:, 0]]
    order = np.argsort(clusters, kind="stable")
    checks = [
        _Check((first, second), (files[first], files[second]), (families[first], families[second]), transforms[pair])
        for pair, (first, second) in zip(order, pairs[order].tolist(), strict=True)
    ]
    found = runner.map("Checking copies", _check, chunks(checks, _PAIRS_TO_CHECK_A_TASK), "tasks")
    return [copy for part in found for copy in part]


def _check(checks: Sequence[_Check]) -> list[Copy]:
    """The copies among the pairs, without those that earlier ones connect already."""
    from scipy.cluster.hierarchy import DisjointSet

    read, copies = cache(_read), []
    joined = DisjointSet(family for check in checks for family in check.families)
    for check in checks:
        if joined.connected(*check.families):
            continue
        first, second = map(read, check.files)
        if words := difference(first, second, check.transform):
            joined.merge(*check.families)
            copies.append((*check.rows, words))
    return copies


def _read(file: ImageFile) -> np.ndarray:
    try:
        return picture_of(read_image_bytes(file.root, file.path))
    except UnreadableImage as reason:
        raise Outage(f"{file.path} can no longer be read from {file.root} ({reason}).") from reason
