"""Groups for a collection without labels: spectral clustering of whole-image features."""

import numpy as np
from scipy import linalg
from sklearn.cluster import KMeans
from sklearn.preprocessing import normalize

from mining.execution.batching import chunks

MOST_IMAGES = 2000  # that the groups are found on
_NEIGHBOURS = 10
_FEWEST_IMAGES = 8  # of a group, among those
_COUNTS = np.unique(np.geomspace(2, 128, 60).round().astype(int))  # of groups, which are tried
_CLOUDS, _LEAST_LEAD = 8, 4  # Gaussian clouds that show chance; and in their standard deviations
_OUTLYING = 0.5  # an outlier is less like its nearest images than this share of what is usual
_IMAGES_AT_ONCE = 4096


def find_groups(pooled: np.ndarray, fit: np.ndarray, seed: int) -> np.ndarray:
    """For [images, channels], each image's group: 0 is the largest, and -1 stands for an outlier.

    The groups are found on the rows `fit`, and every other image joins its nearest ones there. If they are no more
    distinct than the parts of one Gaussian cloud of the same shape are (as in SigClust), there is only the group 0.
    """
    groups = None
    if len(fit) >= 2 * _FEWEST_IMAGES:
        points = _unit(pooled[fit])
        groups = _distinct_groups(points - points.mean(axis=0), np.random.default_rng(seed))
    found = join_groups(pooled, fit, np.zeros(len(fit), np.int64) if groups is None else groups)
    sizes = np.bincount(found[found >= 0], minlength=1)
    return np.where(found < 0, -1, np.argsort(np.argsort(-sizes, kind="stable"))[found])


def join_groups(pooled: np.ndarray, fit: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Each image's group, or -1 for an outlier. The rows `fit` have the `groups`, and the others join their nearest."""
    found, typicality = np.zeros(len(pooled), np.int64), np.zeros(len(pooled))
    if (neighbours := min(_NEIGHBOURS, len(fit) - 1)) < 1:
        return found
    # What all images share hides their groups. But where there is only one, it is what an outlier lacks.
    centre = _unit(pooled[fit]).mean(axis=0) * (np.ptp(groups) > 0)
    points = _unit(_unit(pooled[fit]) - centre)
    for rows in chunks(np.arange(len(pooled)), _IMAGES_AT_ONCE):
        cosines = _unit(_unit(pooled[rows]) - centre) @ points.T
        cosines[rows[:, None] == fit] = -1
        nearest = np.argpartition(-cosines, neighbours, axis=1)[:, :neighbours]
        likeness = np.take_along_axis(cosines, nearest, axis=1)
        found[rows] = (np.eye(groups.max() + 1)[groups[nearest]] * (1 + likeness[..., None])).sum(axis=1).argmax(axis=1)
        typicality[rows] = likeness.mean(axis=1)
    found[fit] = groups
    found[typicality < _OUTLYING * np.median(typicality[fit])] = -1
    return found


def _distinct_groups(centred: np.ndarray, random: np.random.Generator) -> np.ndarray | None:
    """Of the numbers of groups that are tried, that with the best silhouette; or None if chance does as well."""
    points = _unit(centred)
    counts = [count for count in _COUNTS if count * _FEWEST_IMAGES <= len(points)]
    spectrum = _spectrum(points, counts[-1])
    groups = max((_clusters(spectrum, count, random) for count in counts), key=lambda each: _silhouette(points, each))
    count, chance = groups.max() + 1, []
    deviations = linalg.svdvals(centred)
    for _ in range(_CLOUDS):
        cloud = _unit(random.normal(size=(len(points), len(deviations))) * deviations)
        chance.append(_silhouette(cloud, _clusters(_spectrum(cloud, count), count, random)))
    return groups if _silhouette(points, groups) > np.mean(chance) + _LEAST_LEAD * np.std(chance) else None


def _spectrum(points: np.ndarray, count: int) -> np.ndarray:
    """[points, count]: the leading eigenvectors of the graph of nearest neighbours."""
    cosines = points @ points.T
    np.fill_diagonal(cosines, -np.inf)
    links = np.zeros_like(cosines)
    np.put_along_axis(links, np.argpartition(-cosines, _NEIGHBOURS, axis=1)[:, :_NEIGHBOURS], 1, axis=1)
    links = links + links.T + 1e-2 * (1 + points @ points.T) / len(points)  # parts that are cut off get an order
    scales = links.sum(axis=1) ** -0.5
    return linalg.eigh(scales[:, None] * links * scales, subset_by_index=[len(links) - count, len(links) - 1])[1][
        :, ::-1
    ]


def _clusters(spectrum: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    return KMeans(count, n_init=2, random_state=random.integers(2**31)).fit_predict(_unit(spectrum[:, :count]))


def _silhouette(points: np.ndarray, groups: np.ndarray) -> float:
    """From -1 to 1: how much nearer the points are, by cosine, to their own group than to the next."""
    members, own = np.eye(groups.max() + 1, dtype=points.dtype)[groups], (np.arange(len(groups)), groups)
    sizes = members.sum(axis=0)
    totals = sizes - points @ (points.T @ members)
    inside, between = totals[own] / np.maximum(sizes[groups] - 1, 1), totals / np.maximum(sizes, 1)
    between[own] = np.inf
    nearest = between.min(axis=1)
    return float(((nearest - inside) / np.maximum(inside, nearest).clip(min=1e-6) * (sizes[groups] > 1)).mean())


def _unit(vectors: np.ndarray) -> np.ndarray:
    return normalize(vectors.astype(np.float32))
