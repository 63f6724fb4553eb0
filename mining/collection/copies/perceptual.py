"""Finding the same photo again, also after it was resized or recompressed.

A perceptual hash has two parts. Thumbnails of brightness and colour tell scenes and marks apart. The signs of the
strongest fine frequencies tell apart what thumbnails blur: small objects on a plain ground, or two shots of one scene.
"""

from collections.abc import Sequence

import numpy as np
from PIL import Image

_SIDE, _FREQUENCIES = 64, 32
_HASH = np.dtype([("luma", "u1", (16, 16)), ("chroma", "u1", (2, 8, 8)), ("rising", "u8", 16), ("falling", "u8", 16)])

_ORDERS = np.arange(_FREQUENCIES)
_COSINES = np.cos(np.outer(_ORDERS, np.arange(_SIDE) + 0.5) * np.pi / _SIDE) * np.sqrt(2 / _SIDE)
# Amplitudes in photos fall as 1 / frequency; this evens them out.
_WHITENING = np.hypot(*np.meshgrid(_ORDERS, _ORDERS))
_FAINTEST_AMPLITUDE = 0.5

_TINY_WIDTH = 48
_NEIGHBOURS = 8
_SEARCH_RADIUS = 16
_SEARCH_SLACK = 2  # The search may miss a neighbour beyond a third of the radius, which keeps it fast.
_CHUNK = 2_000


def perceptual_hash(pixels: np.ndarray) -> bytes:
    """640 bytes for uint8 [side, side, 3] pixels, which are close for copies of one photo."""
    luma, *chroma = Image.fromarray(pixels).resize((_SIDE, _SIDE), Image.Resampling.BILINEAR).convert("YCbCr").split()
    spectrum = _COSINES @ np.asarray(luma) @ _COSINES.T
    strength = np.abs(spectrum) * _WHITENING
    strong = (strength > np.median(strength)) & (np.abs(spectrum) > _FAINTEST_AMPLITUDE)
    thumbnails = [luma.resize((16, 16), Image.Resampling.BILINEAR), *(plane.reduce(_SIDE // 8) for plane in chroma)]
    signs = np.packbits([strong & (spectrum > 0), strong & (spectrum < 0)])
    return b"".join(part.tobytes() for part in thumbnails) + signs.tobytes()


def copy_sets(hashes: Sequence[bytes], widths: Sequence[int] = ()) -> np.ndarray:
    """A label for each perceptual hash, equal for copies of one photo. Tiny `widths` allow rougher copies."""
    # Imported here because workers, which only hash, should start quickly.
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    distinct = {value: row for row, value in enumerate(sorted(set(hashes)))}
    records = np.frombuffer(b"".join(distinct), _HASH)
    keys = _search_keys(records)
    tiny = np.zeros(len(records), bool)
    tiny[[distinct[value] for value, width in zip(hashes, widths, strict=False) if width <= _TINY_WIDTH]] = True
    labels = np.arange(len(records))
    leaders = unsettled = np.arange(len(records))
    # A few neighbours each can split many copies into clumps, so the first members of new clumps search again.
    while len(pairs := _matching_pairs(records, tiny, keys, unsettled, leaders)):
        graph = coo_array((np.ones(len(pairs), bool), labels[pairs].T), shape=(len(leaders), len(leaders)))
        labels = connected_components(graph, directed=False)[1][labels]
        leaders = np.unique(labels, return_index=True)[1]
        unsettled = leaders[np.unique(labels[pairs])]
    return labels[[distinct[value] for value in hashes]].astype(np.int64)


def _search_keys(records: np.ndarray) -> np.ndarray:
    """A few numbers that are close for copies: the coarse layout, and the mean colour."""
    layout = records["luma"].reshape(-1, 4, 4, 4, 4).mean(axis=(2, 4)).reshape(-1, 16)
    colour = records["chroma"].mean(axis=(2, 3))
    brightness = layout.mean(axis=1, keepdims=True)
    # Compression shifts a plain ground as a whole, so overall brightness and colour count for less.
    return np.hstack([layout - brightness, brightness / 8, colour / 8])


def _matching_pairs(
    records: np.ndarray, tiny: np.ndarray, keys: np.ndarray, seekers: np.ndarray, others: np.ndarray
) -> np.ndarray:
    """The [pairs, 2] rows of each seeker and those of its nearest others that show the same photo."""
    from scipy.spatial import KDTree

    tree = KDTree(keys[others])
    seekers = others[tree.indices][np.isin(others[tree.indices], seekers)]  # The tree's order suits the CPU cache.
    pairs = [np.empty((0, 2), np.int64)]
    for start in range(0, len(seekers), _CHUNK):
        rows = seekers[start : start + _CHUNK]
        _, nearest = tree.query(keys[rows], _NEIGHBOURS + 1, eps=_SEARCH_SLACK, distance_upper_bound=_SEARCH_RADIUS)
        found = nearest < len(others)
        first, second = rows[np.nonzero(found)[0]], others[nearest[found]]
        near = np.column_stack([first, second])[first != second]
        pairs.append(near[_same_photo(records[near[:, 0]], records[near[:, 1]], tiny[near].any(axis=1))])
    return np.concatenate(pairs)


def _same_photo(first: np.ndarray, second: np.ndarray, tiny: np.ndarray) -> np.ndarray:
    luma = first["luma"].astype(np.int16)
    luma_error = np.abs(luma - second["luma"])
    chroma_error = np.abs(first["chroma"].astype(np.int16) - second["chroma"])
    worst_luma, worst_chroma = luma_error.max(axis=(1, 2)), chroma_error.max(axis=(1, 2, 3))
    mean_luma, mean_chroma = luma_error.mean(axis=(1, 2)), chroma_error.mean(axis=(1, 2, 3))
    agreeing = _count_bits(first["rising"] & second["rising"] | first["falling"] & second["falling"])
    opposed = _count_bits(first["rising"] & second["falling"] | first["falling"] & second["rising"])
    strong = np.minimum(*(_count_bits(side["rising"] | side["falling"]) for side in (first, second)))

    steps = np.abs(np.diff(luma, axis=1))[:, :, 1:] + np.abs(np.diff(luma, axis=2))[:, 1:]
    median_step, high_step = np.quantile(steps.reshape(-1, 15 * 15), [0.5, 0.75], axis=1)

    # An ordinary copy keeps nearly all its detail, and its thumbnails hardly change.
    contrast = np.minimum(np.ptp(first["luma"], axis=(1, 2)), np.ptp(second["luma"], axis=(1, 2)))
    tolerance = np.minimum(2 + contrast / 10, 5 + 5 * mean_luma)
    # Any two specks in one place on a plain ground share most of their spectrum.
    same_spectrum = agreeing >= np.where((high_step == 0) & ~tiny, 0.95, 0.88) * strong
    faithful = same_spectrum & (mean_luma <= 3) & (worst_luma <= tolerance) & (worst_chroma <= 6)
    # In an icon, JPEG's blocks are as large as the subject, and blur its sharp edges and colours.
    icon = tiny & (agreeing >= 0.8 * strong) & (worst_chroma <= np.minimum(3 * worst_luma, 30))
    icon &= worst_luma <= np.minimum(contrast / 10, 12 * mean_luma)

    # A very small or rough copy changes more, but evenly, and by less than the photo's own texture. A mark does not.
    texture = np.where(tiny, high_step, median_step)
    even = (worst_luma <= 7 * mean_luma + 2) & (worst_chroma <= np.where(tiny, 10, 7) * mean_chroma + 2)
    same_detail = np.where(tiny, 1.5, 2) * opposed <= agreeing
    rough = even & same_detail & (mean_luma <= np.minimum(np.divide(texture, 4), 6)) & (mean_chroma <= 6)
    return faithful | icon | rough


def _count_bits(words: np.ndarray) -> np.ndarray:
    return np.bitwise_count(words).sum(axis=1)
