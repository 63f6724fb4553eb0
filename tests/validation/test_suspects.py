import numpy as np
import pyarrow as pa
import pytest

from mining.validation.suspects import find_suspects

NAMES = np.array(["ant", "bee", "cat", "dog"])


def draw(sizes, seed=0, apart=1.0):
    """Features around a centre for each category, and each image's categories."""
    random = np.random.default_rng(seed)
    truth = np.repeat(np.arange(len(sizes)), sizes)
    features = apart * random.standard_normal((len(sizes), 32))[truth] + random.standard_normal((len(truth), 32))
    return features.astype(np.float16), [[name] for name in NAMES[truth].tolist()]


def suspects(features, categories, uncertain=None, families=None):
    lists = {"categories": categories, "uncertain": uncertain or [[]] * len(categories)}
    labels = pa.table({name: pa.array(each, pa.list_(pa.string())) for name, each in lists.items()})
    found = find_suspects(features, labels, np.arange(len(features)) if families is None else families)
    if found is None:
        return None
    assert found["score"].to_pylist() == sorted(found["score"].to_pylist(), reverse=True)
    assert all(0 < score <= 1 for score in found["score"].to_pylist())
    return {tuple(row.values())[:3] for row in found.to_pylist()}


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("sizes", [(50, 50, 50, 50), (400, 20)])
def test_swapped_labels_are_found_with_their_true_category(sizes, seed):
    features, categories = draw(sizes, seed, apart=1.5)
    assert suspects(features, categories) == set()
    planted = {(3, "bee", "ant"), (17, "bee", "ant"), (len(features) - 1, "ant", categories[-1][0])}
    for image, wrong, _ in planted:
        categories[image] = [wrong]
    assert suspects(features, categories) == planted


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("sizes", [(8, 8), (60, 60, 60), (400, 20)])
def test_features_that_say_nothing_give_no_answer(sizes, seed):
    assert suspects(*draw(sizes, seed, apart=0)) is None


def test_two_categories_that_look_alike_are_not_doubted():
    features, categories = draw((100, 100, 200))
    categories[300:] = [["dog"]] * 100
    categories[0] = ["bee"]
    assert suspects(features, categories) == {(0, "bee", "ant")}


def test_copies_do_not_vouch_for_each_other():
    features, categories = draw((30, 30, 30), apart=0)
    copied = np.repeat(np.arange(90), 10)
    arguments = features[copied], [categories[image] for image in copied]
    assert suspects(np.tile(arguments[0], 2), arguments[1]) is not None
    assert suspects(*arguments, families=copied) is None


def test_several_uncertain_rare_and_no_categories():
    features, categories = draw((50, 50, 50, 50))
    categories[150:] = [[]] * 50
    uncertain = [[] for _ in categories]
    categories[:6] = [["ant", "bee"], ["bee", "cat"], ["bee"], ["rare"], [], ["bee", "rare"]]
    uncertain[2], categories[199] = ["ant"], ["cat"]
    expected = {(1, "bee", "ant"), (1, "cat", "ant"), (4, None, "ant"), (199, "cat", None)}
    assert suspects(features, categories, uncertain) == expected


@pytest.mark.parametrize("sizes", [(0,), (1,), (50,), (50, 4)])
def test_too_few_categories_or_images_give_no_answer(sizes):
    assert suspects(*draw(sizes)) is None


def test_blank_features_give_no_answer():
    assert suspects(np.zeros((40, 8), np.float16), draw((20, 20))[1]) is None


def test_slips_into_a_similar_category_are_found():
    random = np.random.default_rng(0)
    truth = np.repeat(np.arange(12), 100)
    centres = 3 * np.repeat(random.standard_normal((6, 32)), 2, axis=0) + random.standard_normal((12, 32))
    features = centres[truth] + random.standard_normal((1200, 32))
    labels = np.where(np.arange(1200) % 20 == 0, truth ^ 1, truth)
    found = suspects(features, [[str(label)] for label in labels])
    planted = {(image, str(labels[image]), str(truth[image])) for image in range(0, 1200, 20)}
    assert len(found ^ planted) <= 3
