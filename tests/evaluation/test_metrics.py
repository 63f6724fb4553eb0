"""The arithmetic of `evaluate`, against scikit-learn and brute force."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.covariance import ShrunkCovariance
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, average_precision_score, f1_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import normalize
from sklearn.svm import SVC
from torchvision.ops import box_iou

from mining.evaluation import classifiers, metrics, proposals, segments
from mining.evaluation.classification import pool5
from mining.evaluation.judging import classifier_figures
from mining.evaluation.localisation import best_overlaps, strongest_parts
from mining.evaluation.streams import crop_boxes, with_parts_as_one
from mining.execution.engine import Runner

generators = st.integers(0, 2**32 - 1).map(np.random.default_rng)


def random_boxes(random, *shape):
    return np.sort(random.random((*shape, 2, 2)), axis=-2).reshape(*shape, 4)


def overlaps(first, second):
    return box_iou(torch.tensor(first), torch.tensor(second)).numpy()


def blobs(seed, count=60, classes=3):
    random, labels = np.random.default_rng(seed), np.arange(count) % classes
    return random.normal(size=(count, 8)) + 4 * np.eye(8)[labels], np.eye(classes, dtype=bool)[labels]


@given(generators)
def test_accuracy_and_macro_f1(random):
    labels, decisions = random.permutation(20) % 4, random.random((20, 4))
    guesses = decisions.argmax(axis=1)
    expected = {"accuracy": accuracy_score(labels, guesses), "macro_f1": f1_score(labels, guesses, average="macro")}
    assert classifier_figures(np.eye(4, dtype=bool)[labels], decisions, single=True) == pytest.approx(expected)


@given(generators)
def test_mean_average_precision_with_ties_resamples_and_an_absent_class(random):
    truth, decisions = random.random((25, 3)) < 0.3, random.integers(5, size=(25, 3)).astype(float)
    truth[0], truth[:, 2] = True, False
    counts = random.integers(3, size=25) + (np.arange(25) == 0)
    expected = [
        average_precision_score(truth[:, :2].repeat(times, axis=0), decisions[:, :2].repeat(times, axis=0))
        for times in (1, counts)
    ]
    assert metrics.mean_average_precision(truth, decisions) == pytest.approx(expected[0])
    assert metrics.mean_average_precision(truth, decisions, counts[None]) == pytest.approx(expected[1:])


def test_the_paired_interval_holds_the_true_difference_95_times_in_100():
    # Both right, only the first, only the second, neither.
    outcomes = np.random.default_rng(0).choice(4, (1000, 200), p=[0.8, 0.08, 0.05, 0.07])
    intervals = [metrics.accuracy_difference_interval(each < 2, each % 2 == 0) for each in outcomes]
    assert np.mean([low <= 0.03 <= high for low, high in intervals]) == pytest.approx(0.95, abs=0.02)


def test_the_interval_of_mean_average_precision_is_paired():
    vectors, truth = blobs(0)
    good, bad = vectors[:, :3], vectors[:, 3:6]
    assert metrics.precision_difference_interval(truth, bad, bad) == (0, 0)
    low, high = metrics.precision_difference_interval(truth, good, bad)
    assert 0 < low < average_precision_score(truth, good) - average_precision_score(truth, bad) < high


@pytest.mark.parametrize("classes", [1, 5])
def test_several_labels_get_a_logistic_regression_each(classes):
    random = np.random.default_rng(classes)
    train, test = normalize(random.normal(size=(60, 8))), normalize(random.normal(size=(9, 8)))
    truth = train[:, :classes] + random.normal(0, 0.3, (60, classes)) > 0.2
    expected = [LogisticRegression(C=10, tol=1e-8).fit(train, column).decision_function(test) for column in truth.T]
    np.testing.assert_allclose(classifiers._logistic(10, False, train, truth, test).T, expected, atol=0.02)


def test_the_svm_is_a_linear_one_on_unit_vectors():
    (train, truth), (test, _) = blobs(0), blobs(1)
    theirs = OneVsRestClassifier(SVC(C=1, kernel="linear")).fit(normalize(train), truth)
    ours = next(classifiers.svm(train, truth, test, True, 1))
    np.testing.assert_allclose(ours, theirs.decision_function(normalize(test)), atol=1e-2)


def test_the_discriminant_is_scikit_learns():
    (train, truth), (test, _) = blobs(0, count=50), blobs(1)
    theirs = LinearDiscriminantAnalysis("lsqr", covariance_estimator=ShrunkCovariance(shrinkage=0.3))
    expected = theirs.fit(train, truth.argmax(axis=1)).decision_function(test)
    np.testing.assert_allclose(classifiers._discriminant(0.3, train, truth, test) - np.log(50), expected, atol=1e-6)


@pytest.mark.parametrize("family", [classifiers.linear, classifiers.svm])
@pytest.mark.parametrize("single", [True, False])
def test_a_held_out_image_is_judged_without_regard_to_the_others(family, single):
    (train, truth), (test, answers) = blobs(0, count=30), blobs(1)
    together, among_strangers = (
        classifiers.tuned_decisions("", family, train, truth, held_out, single, Runner())
        for held_out in (test, np.vstack([test[:5], 100 + 9 * test[5:]]))
    )
    np.testing.assert_allclose(together[:5], among_strangers[:5], atol=1e-9)
    assert metrics.correct(answers, together).mean() > 0.9


def test_pool5_is_vggs_last_pooling_layer():
    maps = np.random.default_rng(0).random((2, 14, 14, 3), np.float32)
    expected = maps.reshape(2, 7, 2, 7, 2, 3).max(axis=(2, 4)).transpose(0, 3, 1, 2)
    np.testing.assert_array_equal(pool5(maps, expected.shape[-1]), expected.reshape(2, -1))


@given(generators)
def test_recall_mabo_and_corlocs_overlaps(random):
    truth = proposals.Objects(random.permutation(9) % 4, random.choice(["a", "b"], 9), random_boxes(random, 9))
    proposed = random_boxes(random, 4, 5)
    table = np.stack([overlaps(box[None], proposed[image])[0] for image, _, box in zip(*truth, strict=True)])
    best = table.max(axis=1)
    mabo = np.mean([best[truth.category == name].mean() for name in set(truth.category)])
    assert proposals.overlap_figures(truth, proposed) == pytest.approx({"recall": np.mean(best >= 0.5), "mabo": mabo})
    by_image = [table[truth.image == image, 0].max() for image in range(4)]
    np.testing.assert_allclose(best_overlaps(proposed[:, 0], truth.box, truth.image), by_image)


def test_five_fixed_boxes_find_five_favourite_places():
    favourites = np.array([[left, 0.1, left + 0.15, 0.9] for left in np.arange(5) / 5])
    boxes = favourites.repeat([30, 10, 5, 5, 3], axis=0) + np.random.default_rng(0).normal(0, 0.002, (53, 4))
    assert overlaps(favourites, proposals.fixed_boxes(boxes)).max(axis=1).min() > 0.9


def test_segments_find_two_objects_and_patterns_say_which_matters():
    kinds = np.zeros((12, 12), int)
    kinds[1:5, 2:6], kinds[7:11, 5:11] = 1, 2
    found = segments.segment(normalize(np.eye(8)[kinds.ravel()] + 0.05 * blobs(0, 144)[0]).reshape(12, 12, 8))
    for kind, box in (1, [2, 1, 6, 5]), (2, [5, 7, 11, 11]):
        support = segments.pattern_support(found, (kinds == kind).reshape(1, -1).astype(float), np.ones(1))
        best = segments.best_boxes(found.boxes, found.separation * support, 1)
        assert overlaps(best, np.array([box]) / 12) > 0.9


def test_a_keypoint_takes_the_part_that_is_strongest_in_its_cell():
    maps = np.random.default_rng(0).random((2, 3, 4, 5))
    image, row, column = np.array(list(np.ndindex(2, 4, 5))).T
    places = np.column_stack([(column + 0.5) / 5, (row + 0.5) / 4])
    np.testing.assert_array_equal(strongest_parts(maps, image, places), maps.argmax(axis=1).ravel())


def test_a_stream_without_a_box_takes_the_next_larger_one():
    body, wing, none, whole = [0.2, 0.2, 0.8, 0.8], [0.3, 0.3, 0.4, 0.4], [0, 0, 0, 0], [0, 0, 1, 1]
    crops = crop_boxes(np.array([[body, wing, none], [none, none, none]]))
    assert crops.tolist() == [[body, wing, body], [whole, whole, whole]]


@pytest.mark.parametrize("parts", [1, 4, 16])
def test_the_image_the_object_and_all_parts_together_have_a_third_of_the_kernel_each(parts):
    streams = normalize(np.random.default_rng(0).normal(size=(2 * (2 + parts), 8))).reshape(2, -1, 8)
    cosines = (streams[0] * streams[1]).sum(axis=1)
    first, second = normalize(with_parts_as_one(streams).reshape(2, -1))
    assert first @ second == pytest.approx((cosines[0] + cosines[1] + cosines[2:].mean()) / 3)
