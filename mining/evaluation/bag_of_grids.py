"""The GriMA paper's experiment: do frequent grids add to a bag of words? Every fold learns everything afresh."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse, stats
from sklearn.svm import SVC

from mining.collection import ImageFile
from mining.evaluation.context import Context, Images
from mining.evaluation.intersection import intersection_kernel
from mining.execution.batching import chunks
from mining.execution.engine import Runner
from mining.features.embedder import Embedder
from mining.features.maps import Features
from mining.grids import Matcher, Patterns, merge_patterns
from mining.grids.holes import hollowed
from mining.io.digests import seed_for
from mining.miners.base import Arrays
from mining.miners.grima import Grima
from mining.miners.grima.folds import mine_fold, outside_fold
from mining.miners.grima.words import fit_vocabulary, quantise

FOLDS = 10
MOST_CLASSES = 30
MOST_IMAGES_A_CLASS = 100
OTHER_CLASS = "(other)"

_VOCABULARY_IMAGES = 400
_IMAGES_COUNTED_AT_ONCE = 128
_STRENGTHS = [1.0, 10.0, 100.0]
_INNER_FOLDS = 3


class _Mined(NamedTuple):
    patterns: Patterns
    support: float  # as a share of the class's training images
    complete: bool


@dataclass(frozen=True)
class Fold:
    """All images in the words of one fold's vocabulary."""

    words: np.ndarray  # [images] of grids, which may differ in shape
    training: np.ndarray  # a mask


def bag_of_grids(context: Context) -> dict[str, Any] | None:
    miner = context.model.miner
    if not isinstance(miner, Grima):
        return None
    images, seed = _joined(context.fit, context.held_out), context.run.settings.seed
    classes = _classes(images, context.categories, seed)
    if len(classes) < 2:
        return None
    images = images.subset(np.concatenate(list(classes.values())))
    labels = np.repeat(list(classes), [len(members) for members in classes.values()])
    trainings = [
        np.concatenate([outside_fold(len(members), fold, FOLDS) for members in classes.values()])
        for fold in range(FOLDS)
    ]
    size = len(context.model.shared["words"])
    samples = [(images.subset(np.flatnonzero(mask)).files, seed_for(seed, fold)) for fold, mask in enumerate(trainings)]
    learn = partial(_vocabulary, context.embedder, size)
    vocabularies = context.runner.map("vocabularies", learn, samples, "actors", "folds")
    words = context.measure("words", partial(_words, vocabularies), images)
    folds = [Fold(*fields) for fields in zip(words, trainings, strict=True)]
    about = {"classes": len(classes), "images": len(images), "folds": FOLDS, "words": size}
    return about | compare_bags(folds, labels, miner.options.budget, context.runner)


def compare_bags(folds: Sequence[Fold], labels: np.ndarray, budget: int, runner: Runner) -> dict[str, Any]:
    """Accuracy with and without grids: among all classes, and for each class against the rest."""
    names = np.unique(labels).tolist()
    units = [fold.words[fold.training & (labels == name)] for fold in folds for name in names]
    mined = runner.map("mine folds", partial(_mine, budget), units, "tasks")
    unions = [merge_patterns([unit.patterns for unit in fold])[0] for fold in chunks(mined, len(names))]
    jobs = list(zip(folds, unions, strict=True))
    accuracy = np.array(runner.map("classify", partial(_accuracies, labels), jobs, "tasks", "folds"))
    n_ary, *binary = (paired_tests(*problem) for problem in accuracy.transpose(2, 1, 0))
    return {
        "patterns": round(np.mean([len(union) for union in unions])),
        "support": float(np.mean([unit.support for unit in mined])),
        "units_cut_short": sum(not unit.complete for unit in mined),
        "n_ary": n_ary,
        "binary": dict(zip(names, binary, strict=True)),
    }


def paired_tests(words: np.ndarray, with_grids: np.ndarray) -> dict[str, float]:
    """Two-sided t-tests on accuracies by fold.

    The folds share most of their training images, so the plain test finds too much. Nadeau and Bengio's correction
    adds the ratio of test to training images to the 1 / folds that scales the variance.
    """
    gains, folds = with_grids - words, len(words)

    def p_value(scale: float) -> float:
        error = np.sqrt(scale * gains.var(ddof=1))
        return float(2 * stats.t.sf(abs(gains.mean()) / error, folds - 1) if error else not gains.any())

    return {
        "words": float(words.mean()),
        "words_and_grids": float(with_grids.mean()),
        "p_value": p_value(1 / folds),
        "corrected_p_value": p_value(1 / folds + 1 / (folds - 1)),
    }


def _classes(images: Images, categories: list[str], seed: int) -> dict[str, list[int]]:
    """The images of the largest classes, shuffled. One that is in several categories is left out."""
    distinct = {file.content_hash: image for image, file in enumerate(images.files)}
    members = defaultdict(list)
    for content in sorted(distinct, key=lambda content: seed_for(seed, content)):
        names = set(images.categories[distinct[content]]).intersection(categories) or {OTHER_CLASS}
        if len(names) == 1:
            members[names.pop()].append(distinct[content])
    largest = sorted(members, key=lambda name: (-len(members[name]), name))[:MOST_CLASSES]
    return {name: members[name][:MOST_IMAGES_A_CLASS] for name in sorted(largest) if len(members[name]) >= FOLDS}


def _joined(first: Images, second: Images) -> Images:
    lists = first.ids + second.ids, first.files + second.files, first.categories + second.categories
    return Images(*lists, np.concatenate([first.sizes, second.sizes]))


def _vocabulary(embedder: Embedder, size: int, job: tuple[list[ImageFile], int]) -> Arrays:
    files, seed = job
    chosen = np.random.default_rng(seed).permutation(len(files))[:_VOCABULARY_IMAGES]
    return fit_vocabulary(embedder.features([files[image] for image in chosen]).tokens(), size, seed)


def _words(vocabularies: list[Arrays], features: Features) -> list[np.ndarray]:
    return [
        np.fromiter((quantise(vocabulary, image).words for image in features.maps), object)
        for vocabulary in vocabularies
    ]


def _mine(budget: int, words: np.ndarray) -> _Mined:
    mined = mine_fold(list(map(hollowed, words)), budget)
    return _Mined(mined.patterns, mined.support / len(words), mined.complete)


def _accuracies(labels: np.ndarray, job: tuple[Fold, Patterns]) -> list[list[float]]:
    """For each bag: the n-ary accuracy, then each class's binary one."""
    fold, patterns = job
    words = intersection_kernel(sparse.csr_array(_word_counts(fold.words)))
    grids = intersection_kernel(_pattern_counts(patterns, list(map(hollowed, fold.words))))
    problems = [labels, *(labels == name for name in np.unique(labels))]
    accuracies = []
    for kernel in words, (words + grids) / 2:
        strength = _best_strength(kernel[fold.training][:, fold.training], labels[fold.training])
        accuracies.append(_svm_accuracies(kernel, problems, fold.training, strength))
    return accuracies


def _word_counts(words: np.ndarray) -> np.ndarray:
    size = max(int(image.max()) for image in words) + 1
    return np.stack([np.bincount(image.ravel(), minlength=size) for image in words])


def _pattern_counts(patterns: Patterns, grids: list[np.ndarray]) -> sparse.csr_array:
    matcher, batches = Matcher(patterns), chunks(grids, _IMAGES_COUNTED_AT_ONCE)
    return sparse.vstack([sparse.csr_array(matcher.count(batch, threads=1)) for batch in batches])


def _best_strength(kernel: np.ndarray, labels: np.ndarray) -> float:
    """The SVM's C, by cross-validation among training images, which come class by class."""
    trainings = [outside_fold(len(labels), fold, _INNER_FOLDS) for fold in range(_INNER_FOLDS)]
    return max(_STRENGTHS, key=lambda c: sum(_svm_accuracies(kernel, [labels], mask, c)[0] for mask in trainings))


def _svm_accuracies(
    kernel: np.ndarray, problems: list[np.ndarray], training: np.ndarray, strength: float
) -> list[float]:
    """Each problem is one label an image. With more than two labels, one SVM for each pair votes."""
    known, unseen = (kernel[np.ix_(rows, training)] for rows in (training, ~training))
    svm = SVC(C=strength, kernel="precomputed", random_state=0)
    return [svm.fit(known, truth[training]).score(unseen, truth[~training]) for truth in problems]
