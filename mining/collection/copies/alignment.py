"""Laying one image over another, from their fingerprints alone. `pixels` defines a transform."""

import cv2
import numpy as np

from mining.collection.copies.fingerprints import THUMBNAIL_SIDE
from mining.collection.copies.keypoints import Keypoints, descriptors_of, geometry_of
from mining.collection.copies.pixels import warped, warped_mask, zoom_of

# The share of the closer view that the other must show too. Any two 80% crops share more; tiles that overlap by half
# do not, or a whole map would be one family.
MIN_OVERLAP = 0.53
MAX_ZOOM = 2.5
_HYPOTHESES = 6
_MIN_COSINE = 0.7
_MIN_INLIERS = 2
_PLACE_TOLERANCE = 0.035


def align(records: np.ndarray, pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For [pairs, 2] rows of records: transforms [pairs, 2, 3], and how well the thumbnails then correlate [pairs]."""
    edges = np.stack([_edges(thumbnail) for thumbnail in records["thumbnail"]])
    transforms, scores = _best_symmetry(edges[pairs[:, 0]], edges[pairs[:, 1]])
    fitted, inliers = _fit_keypoints(records["keypoints"], pairs)
    for pair in np.flatnonzero((inliers >= _MIN_INLIERS) & is_plausible(fitted)):
        first, second = pairs[pair]
        score = _correlation(edges[first], edges[second], fitted[pair])
        if score > scores[pair]:
            transforms[pair], scores[pair] = fitted[pair], score
    return transforms, scores


def is_plausible(transforms: np.ndarray) -> np.ndarray:
    """Whether each transform zooms and stretches no more than the making of a copy does."""
    longer, shorter = np.moveaxis(np.linalg.svd(transforms[..., :2], compute_uv=False), -1, 0)
    return (longer < MAX_ZOOM) & (shorter > 1 / MAX_ZOOM) & (longer < 2 * shorter)


def _edges(thumbnail: np.ndarray) -> np.ndarray:
    """The thumbnail's middle frequencies. Strong edges are damped, so that a border or a mark cannot dominate."""
    grey = thumbnail.astype(np.float32)
    band = cv2.GaussianBlur(grey, (0, 0), 0.7) - cv2.GaussianBlur(grey, (0, 0), 2)
    return band / (np.abs(band) + np.abs(band).mean() + 1e-3)


def _best_symmetry(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Transforms and correlations, if neither image is cropped."""
    views = [turned[:, ::y, ::x] for turned in (first, first.mT) for x in (1, -1) for y in (1, -1)]
    products = np.array([np.einsum("pij,pij->p", view, second) for view in views])
    energies = np.einsum("pij,pij->p", first, first) * np.einsum("pij,pij->p", second, second)
    transforms = np.array(
        [np.diag([x, y]) @ np.eye(3)[axes] for axes in ([0, 1], [1, 0]) for x in (1, -1) for y in (1, -1)]
    )
    return transforms[products.argmax(axis=0)], products.max(axis=0) / np.sqrt(energies + 1e-9)


def _correlation(first: np.ndarray, second: np.ndarray, transform: np.ndarray) -> float:
    shared = warped_mask(np.ones(second.shape, bool), transform, THUMBNAIL_SIDE)
    first, second = first[shared], warped(second, transform, THUMBNAIL_SIDE)[shared]
    if len(first) * max(zoom_of(transform) ** 2, 1) < 0.9 * MIN_OVERLAP * shared.size:
        return 0.0
    return float(first @ second / np.sqrt((first @ first) * (second @ second) + 1e-9))


def _fit_keypoints(records: np.ndarray, pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The transform that most matching keypoints agree on, and how many do. One match suffices to propose one."""
    descriptors = descriptors_of(records).astype(np.float32)
    descriptors /= np.maximum(np.linalg.norm(descriptors, axis=2, keepdims=True), 1)
    cosines = descriptors[pairs[:, 0]] @ descriptors[pairs[:, 1]].mT
    each, partners = np.arange(len(pairs))[:, None], cosines.argmax(axis=2)
    likeness = np.take_along_axis(cosines, partners[..., None], axis=2)[..., 0]
    weights = np.maximum(likeness - _MIN_COSINE, 0)
    points = geometry_of(records)
    first = Keypoints(*(field[pairs[:, 0]] for field in points))
    second = Keypoints(*(field[pairs[:, 1:], partners] for field in points))

    # Each match says: mirror or not, then multiply by a complex factor, which turns and zooms.
    mirrored = first.mirrored != second.mirrored
    sources = np.where(mirrored, first.places.conj(), first.places)
    factors = second.frames / np.where(mirrored, first.frames.conj(), first.frames)
    proposing = each, np.argsort(-likeness, axis=1, kind="stable")[:, :_HYPOTHESES]
    factor = factors[proposing][..., None]
    expected = factor * (sources[:, None] - sources[proposing][..., None])
    errors = np.abs(second.places[:, None] - second.places[proposing][..., None] - expected)
    agreeing = (errors < _PLACE_TOLERANCE + 0.3 * np.abs(expected)) & (np.abs(factors[:, None] / factor - 1) < 0.5)
    support = weights[:, None] * (agreeing & (mirrored[:, None] == mirrored[proposing][..., None]))
    support = support[each[:, 0], support.sum(axis=2).argmax(axis=1)]

    mean_factor = (support * factors).sum(axis=1) / (support.sum(axis=1) + 1e-9)
    sign = np.where((support * mirrored).sum(axis=1) > 0, -1, 1)
    rough = _as_xy(np.column_stack([mean_factor, 1j * sign * mean_factor, np.zeros(len(pairs))]))
    starts = np.concatenate([_as_xy(first.places), np.ones((*weights.shape, 1))], axis=2)
    ends = _as_xy(second.places)
    for tolerance in 2 * _PLACE_TOLERANCE, _PLACE_TOLERANCE, _PLACE_TOLERANCE:
        # Least squares, drawn towards the rough transform where the keypoints are too few to settle it.
        weighted, pull = (starts * support[..., None]).mT, np.diag([5e-4, 5e-4, 1e-9])
        fitted = np.linalg.solve(weighted @ starts + pull, weighted @ ends + pull @ rough)
        misses = starts @ fitted - ends
        support = weights * (np.hypot(misses[..., 0], misses[..., 1]) < tolerance)
    return fitted.mT, np.count_nonzero(support, axis=1)


def _as_xy(places: np.ndarray) -> np.ndarray:
    return np.stack([places.real, places.imag], axis=-1)
