"""Linear classifiers, tuned by cross-validation on fit images alone."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product

import numpy as np
from sklearn.covariance import empirical_covariance, shrunk_covariance
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import StandardScaler, normalize
from sklearn.svm import SVC

from mining.evaluation.metrics import correct, mean_average_precision
from mining.execution.engine import Runner

FOLDS = 5

# From training vectors, their [images, classes] truth and test vectors: decision values under each of its settings,
# of which the earlier wins a tie. The last two arguments say whether labels are single, and name one setting alone.
Family = Callable[[np.ndarray, np.ndarray, np.ndarray, bool, int | None], Iterator[np.ndarray]]

_LOGISTIC_STRENGTHS = [0.1, 1.0, 10.0, 100.0, 1000.0, 10_000.0]
_SHRINKAGES = [0.6, 0.3, 0.1]
_SVM_STRENGTHS = [0.1, 1.0, 10.0, 100.0]


def tuned_decisions(
    title: str, family: Family, fit: np.ndarray, truth: np.ndarray, held_out: np.ndarray, single: bool, runner: Runner
) -> np.ndarray:
    """Decision values for `held_out`, under the setting that did best across folds of `fit`."""
    folds = _stratified_folds(truth)
    tests = [folds == fold for fold in np.unique(folds)]
    results = runner.map(title, partial(_fold, family, fit, truth, single), tests, "tasks", "folds")
    decisions = np.zeros((len(results[0]), *truth.shape))
    for test, result in zip(tests, results, strict=True):
        decisions[:, test] = result
    merits = [correct(truth, each).mean() if single else mean_average_precision(truth, each) for each in decisions]
    final = partial(_final, family, fit, truth, held_out, single)
    [(_, chosen)] = runner.engine.map(final, [int(np.argmax(merits))], "tasks")
    return chosen


def linear(
    train: np.ndarray, truth: np.ndarray, test: np.ndarray, single: bool, only: int | None
) -> Iterator[np.ndarray]:
    """Logistic regression or a linear discriminant, on centred unit vectors, with or without equal variances."""
    models = [partial(_logistic, strength, single) for strength in _LOGISTIC_STRENGTHS]
    models += [partial(_discriminant, shrinkage) for shrinkage in _SHRINKAGES if single]
    settings = list(product(models, (False, True)))
    for model, equal_variances in settings if only is None else [settings[only]]:
        scaler = StandardScaler(with_std=equal_variances).fit(train)
        yield model(normalize(scaler.transform(train)), truth, normalize(scaler.transform(test)))


def svm(train: np.ndarray, truth: np.ndarray, test: np.ndarray, single: bool, only: int | None) -> Iterator[np.ndarray]:
    """One linear SVM a class on vectors of unit length, solved in the dual: they are longer than they are many."""
    inputs, outputs = cosine_similarity(train), cosine_similarity(test, train)
    for strength in _SVM_STRENGTHS if only is None else [_SVM_STRENGTHS[only]]:
        yield _each_class(SVC(C=strength, kernel="precomputed"), inputs, truth, outputs)


def _logistic(strength: float, single: bool, train: np.ndarray, truth: np.ndarray, test: np.ndarray) -> np.ndarray:
    labels = truth.argmax(axis=1)
    decisions = np.full((len(test), truth.shape[1]), -np.inf)
    if single and len(np.unique(labels)) > 1:
        model = LogisticRegression(C=strength, max_iter=1000).fit(train, labels)
        decisions[:, model.classes_] = model.predict_proba(test)
    elif len(columns := _learnable(truth)):
        # Without a hidden layer this is one logistic regression a class, and all are solved together.
        model = MLPClassifier((), solver="lbfgs", alpha=1 / strength, max_iter=1000, random_state=0)
        model.fit(train.astype(np.float64), truth[:, columns].squeeze())
        decisions[:, columns] = test @ model.coefs_[0] + model.intercepts_[0]
    return decisions


def _discriminant(shrinkage: float, train: np.ndarray, truth: np.ndarray, test: np.ndarray) -> np.ndarray:
    """Gaussian classes with one covariance. scikit-learn's builds one for each class, which is slow for hundreds."""
    counts = truth.sum(axis=0)
    means = truth.T @ train / np.maximum(counts, 1)[:, None]
    covariance = shrunk_covariance(empirical_covariance(train - truth @ means, assume_centered=True), shrinkage)
    weights = np.linalg.solve(covariance + 1e-12 * np.eye(len(covariance)), means.T)
    offsets = np.log(np.maximum(counts, 1)) - (means * weights.T).sum(axis=1) / 2
    return np.where(counts > 0, test @ weights + offsets, -np.inf)


def _each_class(model: SVC, train: np.ndarray, truth: np.ndarray, test: np.ndarray) -> np.ndarray:
    decisions = np.full((len(test), truth.shape[1]), -np.inf)
    for column in _learnable(truth):
        decisions[:, column] = model.fit(train, truth[:, column]).decision_function(test)
    return decisions


def _learnable(truth: np.ndarray) -> np.ndarray:
    return np.flatnonzero(truth.any(axis=0) & ~truth.all(axis=0))


def _stratified_folds(truth: np.ndarray) -> np.ndarray:
    """Images are dealt out in the order of their rarest class."""
    rarest = np.where(truth, truth.sum(axis=0), np.inf).argmin(axis=1)
    return np.argsort(np.argsort(rarest, kind="stable")) % FOLDS


def _fold(family: Family, vectors: np.ndarray, truth: np.ndarray, single: bool, test: np.ndarray) -> np.ndarray:
    return np.stack(list(family(vectors[~test], truth[~test], vectors[test], single, None)))


def _final(
    family: Family, fit: np.ndarray, truth: np.ndarray, held_out: np.ndarray, single: bool, setting: int
) -> np.ndarray:
    return next(family(fit, truth, held_out, single, setting))
