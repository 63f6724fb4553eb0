"""Linear classifiers, tuned by cross-validation on fit images alone."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.preprocessing import StandardScaler, normalize
from sklearn.svm import SVC

from mining.engine import Runner
from mining.evaluation.metrics import correct, mean_average_precision

FOLDS = 5

# From training vectors, their [images, classes] truth and test vectors: decision values under each of its settings,
# the most regularised first. With a last argument, under that one setting only.
Family = Callable[[np.ndarray, np.ndarray, np.ndarray, bool, int | None], Iterator[np.ndarray]]

_LOGISTIC_STRENGTHS = [0.1, 1.0, 10.0, 100.0, 1000.0, 10_000.0]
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


def logistic(
    train: np.ndarray, truth: np.ndarray, test: np.ndarray, single: bool, only: int | None
) -> Iterator[np.ndarray]:
    """Logistic regression on centred vectors of unit length, with and without equal variance for each feature."""
    settings = [(strength, whiten) for strength in _LOGISTIC_STRENGTHS for whiten in (False, True)]
    for strength, whiten in settings if only is None else [settings[only]]:
        scaler = StandardScaler(with_std=whiten).fit(train)
        inputs, outputs = normalize(scaler.transform(train)), normalize(scaler.transform(test))
        model = LogisticRegression(C=strength, max_iter=1000)
        if not single:
            yield _each_class(model, inputs, truth, outputs)
            continue
        labels = truth.argmax(axis=1)
        decisions = np.full((len(test), truth.shape[1]), -np.inf)
        decisions[:, np.unique(labels)] = model.fit(inputs, labels).predict_proba(outputs)
        yield decisions


def svm(train: np.ndarray, truth: np.ndarray, test: np.ndarray, single: bool, only: int | None) -> Iterator[np.ndarray]:
    """One linear SVM a class on vectors of unit length, solved in the dual: they are longer than they are many."""
    inputs, outputs = cosine_similarity(train), cosine_similarity(test, train)
    for strength in _SVM_STRENGTHS if only is None else [_SVM_STRENGTHS[only]]:
        yield _each_class(SVC(C=strength, kernel="precomputed"), inputs, truth, outputs)


def _each_class(model: LogisticRegression | SVC, train: np.ndarray, truth: np.ndarray, test: np.ndarray) -> np.ndarray:
    decisions = np.full((len(test), truth.shape[1]), -np.inf)
    for column in np.flatnonzero(truth.any(axis=0) & ~truth.all(axis=0)):
        decisions[:, column] = model.fit(train, truth[:, column]).decision_function(test)
    return decisions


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
