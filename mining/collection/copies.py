"""Finding the same photo again, also after it was resized or recompressed."""

import hashlib
from collections.abc import Sequence

import numpy as np
from PIL import Image

_LUMA_SIDE, _CHROMA_SIDE = 16, 8
_LUMA_BYTES = _LUMA_SIDE**2
_HASH_BYTES = _LUMA_BYTES + 2 * _CHROMA_SIDE**2
_NEIGHBOURS = 4
_CHUNK = 20_000


def content_hash(data: bytes) -> str:
    """A hex digest that is equal only for the same bytes."""
    return hashlib.sha256(data).hexdigest()[:32]


def perceptual_hash(pixels: np.ndarray) -> bytes:
    """A thumbnail of uint8 [side, side, 3] pixels: brightness at 16 x 16 and colour at 8 x 8."""
    small = Image.fromarray(pixels).resize((_LUMA_SIDE, _LUMA_SIDE), Image.Resampling.BILINEAR)
    luma, *chroma = small.convert("YCbCr").split()
    return luma.tobytes() + b"".join(plane.reduce(_LUMA_SIDE // _CHROMA_SIDE).tobytes() for plane in chroma)


def copy_sets(hashes: Sequence[bytes]) -> np.ndarray:
    """A label for each perceptual hash, equal for copies of one photo."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    distinct = {value: row for row, value in enumerate(sorted(set(hashes)))}
    thumbnails = np.frombuffer(b"".join(distinct), np.uint8).reshape(-1, _HASH_BYTES)
    labels = np.arange(len(distinct))
    # A few neighbours can split a large set of copies into clumps, so the clumps' first members meet again.
    while len(leaders := np.unique(labels, return_index=True)[1]) > 1:
        first, second = _matching_pairs(thumbnails[leaders])
        if not len(first):
            break
        graph = coo_array((np.ones(len(first), bool), (first, second)), shape=(len(leaders), len(leaders)))
        labels = connected_components(graph, directed=False)[1][labels]
    return labels[[distinct[value] for value in hashes]].astype(np.int64)


def _matching_pairs(thumbnails: np.ndarray) -> np.ndarray:
    from scipy.spatial import KDTree

    keys = thumbnails[:, :_LUMA_BYTES].reshape(-1, 4, 4, 4, 4).mean(axis=(2, 4)).reshape(-1, 16)
    tree = KDTree(keys)
    pairs = []
    for start in range(0, len(keys), _CHUNK):
        _, nearest = tree.query(keys[start : start + _CHUNK], k=_NEIGHBOURS + 1, eps=1, distance_upper_bound=16)
        rows, columns = np.nonzero(nearest < len(keys))
        candidates = np.stack([rows + start, nearest[rows, columns]])
        candidates = candidates[:, candidates[0] != candidates[1]]
        pairs.append(candidates[:, _same_photo(thumbnails[candidates[0]], thumbnails[candidates[1]])])
    return np.concatenate(pairs, axis=1)


def _same_photo(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.abs(first.astype(np.int16) - second).max(axis=1) <= 6
