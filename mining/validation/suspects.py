"""Doubtful labels, from out-of-fold evidence.

Linear discriminant analysis gives each image a probability for each category, without having seen the image's family.
Labels are modelled as a mixture: most follow those probabilities, and a share, the noise, are slips like the others
from the same category. That share is fitted, so clean labels raise few suspects. A score is the chance of a slip.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import linalg, optimize, sparse, special

from mining.execution.batching import chunks

FOLDS = 10
FEWEST_FAMILIES = 5  # of a category that is checked or suggested
LEAST_SCORE = 0.1
MOST_LIFT = 0.5  # a suspect's label is at most this likely for it, relative to any image
LEAST_INFORMATION = 0.1  # the share of the labels' entropy that the features must explain
_SHRINKAGE = 1.0  # added to the covariance's diagonal, in mean variances
_RANDOM_SLIPS = 4.0 ** np.arange(4, -3, -1)  # added to those seen from each category; the likeliest number is taken
_SHARPNESSES = np.geomspace(1 / 64, 4, 25).tolist()  # factors for the logits
_CALIBRATION_IMAGES = 5000
_IMAGES_AT_ONCE = 1024

_SUSPECTS = pa.schema(
    {"image": pa.int64(), "category": pa.string(), "suggested_category": pa.string(), "score": pa.float64()}
)


def find_suspects(features: np.ndarray, labels: pa.Table, families: np.ndarray) -> pa.Table | None:
    """Rows of `image` (an index), `category`, `suggested_category` and `score` (0 to 1), the most doubtful first.

    `features` is [images, channels]. `labels` has the lists `categories` and `uncertain`, of images that the source has
    looked at: having no category counts as a category, whose name is null. An image with several is doubtful if none of
    them fits, and has a row for each. Gives None if the features cannot tell the categories apart.
    """
    names, given, allowed = _label_matrices(labels, families)
    rows = np.flatnonzero(given.sum(axis=1))
    if len(names) < 2:
        return None
    model = _Discriminants(features, given, _folds(rows, given, families))
    slips = _slip_chances(model, rows, allowed, families)
    sample = np.sort(np.random.default_rng(0).permutation(rows)[:_CALIBRATION_IMAGES])
    sharpness, noise, information = _calibrate(model, sample, allowed, slips)
    if information < LEAST_INFORMATION:
        return None

    found = []
    for images, logits in model.logits(rows):
        fits = allowed[images].toarray() > 0
        chances = special.softmax(sharpness * logits + np.log(model.prior), axis=1)
        right, wrong = (1 - noise) * _chance_of(fits, chances), noise * slips[images]
        scores, best = wrong / (wrong + right), chances.argmax(axis=1)
        doubted = (
            (scores >= LEAST_SCORE) & (right <= MOST_LIFT * (fits @ model.prior)) & ~fits[np.arange(len(images)), best]
        )
        found += [
            (images[at], names[category], names[best[at]], scores[at])
            for at in np.flatnonzero(doubted)
            for category in given[[images[at]]].indices
        ]
    table = pa.Table.from_pylist([dict(zip(_SUSPECTS.names, row, strict=True)) for row in found], _SUSPECTS)
    return table.sort_by([("score", "descending"), ("image", "ascending"), ("category", "ascending")])


@dataclass
class _Discriminants:
    """For each fold, linear discriminants of the unit-length features of the other folds."""

    features: np.ndarray
    given: sparse.csr_array  # [images, categories]; a row sums to 1, or to 0 if the image takes no part
    folds: np.ndarray  # -1 for an image that takes no part

    def __post_init__(self) -> None:
        self._totals = self._moments(np.flatnonzero(self.folds >= 0))
        self.prior = (self._totals[0] / self._totals[0].sum()).astype(np.float32)
        self._fitted = [self._fit_without(np.flatnonzero(self.folds == fold)) for fold in range(FOLDS)]

    def logits(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Some of the rows at a time, with their out-of-fold log likelihoods, [images, categories]."""
        for fold, (weights, biases) in enumerate(self._fitted):
            for images in chunks(rows[self.folds[rows] == fold], _IMAGES_AT_ONCE):
                yield images, self._unit(images) @ weights + biases

    def _fit_without(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        counts, sums, products = (total - part for total, part in zip(self._totals, self._moments(rows), strict=True))
        is_known = counts > 1e-6
        means = sums / np.where(is_known, counts, np.inf)[:, None]
        covariance = (products - means.T @ sums) / max(counts.sum(), 1)
        covariance[np.diag_indices_from(covariance)] += _SHRINKAGE * covariance.diagonal().mean() + 1e-6
        centre = sums.sum(axis=0) / max(counts.sum(), 1)
        means[~is_known] = centre  # which says nothing for or against the category
        weights = linalg.cho_solve(linalg.cho_factor(covariance), (means - centre).T)
        biases = -np.einsum("kc,ck->k", (means + centre) / 2, weights)
        return weights.astype(np.float32), biases.astype(np.float32)

    def _moments(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each category's number of images and sum of features, and the sum of all features' outer products."""
        channels = self.features.shape[1]
        sums, products = np.zeros((self.given.shape[1], channels)), np.zeros((channels, channels))
        for images in chunks(rows, 8 * _IMAGES_AT_ONCE):
            unit = self._unit(images).astype(np.float64)
            sums += self.given[images].T @ unit
            products += unit.T @ unit
        return self.given[rows].sum(axis=0), sums, products

    def _unit(self, rows: np.ndarray) -> np.ndarray:
        features = self.features[rows].astype(np.float32)
        return features / np.maximum(np.linalg.norm(features, axis=1, keepdims=True), 1e-30)


def _label_matrices(
    labels: pa.Table, families: np.ndarray
) -> tuple[list[str | None], sparse.csr_array, sparse.csr_array]:
    """The categories that have enough families; each image's share in each; and which it has or may have.

    An image that has or may have a rarer category has no shares, since that may be all that it shows.
    """
    categories, uncertain = (labels[name].combine_chunks() for name in ("categories", "uncertain"))
    names = sorted(pa.concat_arrays([categories.flatten(), uncertain.flatten()]).unique().to_pylist())

    def matrix(lists: pa.Array) -> sparse.csr_array:
        places = pc.list_parent_indices(lists), pc.index_in(lists.flatten(), pa.array(names, lists.type.value_type))
        return sparse.csr_array((np.ones(len(places[0])), tuple(map(np.asarray, places))), (len(lists), len(names)))

    stated, possible = matrix(categories), matrix(uncertain)
    has_none = sparse.csr_array(((stated + possible).sum(axis=1) == 0)[:, None].astype(float))
    given, allowed = (sparse.hstack([part, has_none], format="csr") for part in (stated, stated + possible))
    images, columns = given.nonzero()
    pairs = np.unique(families[images].astype(np.int64) * given.shape[1] + columns)
    is_common = np.bincount(pairs % given.shape[1], minlength=given.shape[1]) >= FEWEST_FAMILIES
    shares = (allowed @ ~is_common == 0) / np.maximum(given.sum(axis=1), 1)
    given = sparse.csr_array(sparse.diags_array(shares) @ given)
    given.eliminate_zeros()
    common = np.flatnonzero(is_common & (given.sum(axis=0) > 0))
    with_none = [*names, None]
    return [with_none[column] for column in common], given[:, common], allowed[:, common]


def _folds(rows: np.ndarray, given: sparse.csr_array, families: np.ndarray) -> np.ndarray:
    """A fold for each of the rows, and -1 for other images. The families of each category are dealt out in turn."""
    _, firsts, family = np.unique(families[rows], return_index=True, return_inverse=True)
    category = _first_categories(given, rows[firsts])
    folds = np.full(len(families), -1)
    folds[rows] = (np.argsort(np.lexsort((firsts, category))) % FOLDS)[family]
    return folds


def _slip_chances(
    model: _Discriminants, rows: np.ndarray, allowed: sparse.csr_array, families: np.ndarray
) -> np.ndarray:
    """For each image, the chance that a slip from its predicted category gives its label, going by other families.

    Without this, labels that are mostly confused with one similar category would pass for the classifier's errors.
    """
    predicted, fits = np.zeros(len(families), np.int64), np.zeros(len(families), bool)
    for images, logits in model.logits(rows):
        predicted[images] = logits.argmax(axis=1)
        fits[images] = allowed[images, predicted[images]] > 0
    source, label, slipped = predicted[rows], _first_categories(model.given, rows), ~fits[rows]
    seen = np.unique(np.column_stack([families[rows], source, label])[slipped], axis=0)
    counts = sparse.csr_array((np.ones(len(seen)), tuple(seen.T[1:])), (len(model.prior),) * 2)
    alike, total = counts[source, label] - slipped, counts.sum(axis=1)[source] - slipped
    prior = (allowed @ model.prior)[rows]
    estimates = ((alike + added * prior) / (total + added) for added in _RANDOM_SLIPS)
    chances = np.zeros(len(families))
    chances[rows] = max(estimates, key=lambda estimate: np.log(estimate[slipped]).sum())
    return chances


def _calibrate(
    model: _Discriminants, rows: np.ndarray, allowed: sparse.csr_array, slips: np.ndarray
) -> tuple[float, float, float]:
    """The likeliest factor for the logits and share of noise, and the share of the labels' entropy explained."""
    images, logits = map(np.concatenate, zip(*model.logits(rows), strict=True))
    fits = allowed[images].toarray() > 0

    def best_noise(sharpness: float) -> optimize.OptimizeResult:
        chances = special.softmax(sharpness * logits + np.log(model.prior), axis=1)
        right, wrong = _chance_of(fits, chances), slips[images]
        return optimize.minimize_scalar(lambda noise: -np.log(right + noise * (wrong - right)).mean(), bounds=(0, 0.5))

    # Where categories do not overlap, blunt logits explain a few slips as well as noise does. So the likelihood has
    # two peaks, and a prior favours the sharper.
    tried = {sharpness: best_noise(sharpness) for sharpness in _SHARPNESSES}
    sharpness = min(tried, key=lambda each: tried[each].fun - np.log(each) / len(rows))
    entropy = -np.log(fits @ model.prior).mean()
    explained = entropy - tried[sharpness].fun - np.log(len(rows)) / len(rows)  # less BIC's price of two fitted numbers
    return sharpness, tried[sharpness].x, explained / max(entropy, 1e-3)


def _chance_of(fits: np.ndarray, chances: np.ndarray) -> np.ndarray:
    """That each image is of one of the categories that it has or may have."""
    return (chances * fits).sum(axis=1, dtype=np.float64)


def _first_categories(given: sparse.csr_array, rows: np.ndarray) -> np.ndarray:
    return given.indices[given.indptr[rows]]
