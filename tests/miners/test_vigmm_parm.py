"""The default miner's parts, on made-up tokens whose modes and marks are known."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import Ridge
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from torch.nn.functional import normalize

from mining.features.maps import FeatureSet
from mining.features.tokens import spherical_kmeans
from mining.miners import create_miner
from mining.miners.base import Sample, Task
from mining.miners.marks import MarkOptions, find_marks
from mining.miners.vigmm_parm.mixture import assign_components
from mining.miners.vigmm_parm.options import VigmmParmOptions
from mining.miners.vigmm_parm.queue import feature_queue
from mining.miners.vigmm_parm.readout import ridge

CHANNELS, PLACES = 64, 49


def noise(random, *shape):
    return normalize(torch.tensor(random.normal(size=(*shape, CHANNELS)), dtype=torch.float32), dim=-1)


def plant(tokens, images, place, look, random):
    tokens[images, place] = normalize(look + 0.3 * noise(random, len(images)), dim=1)


def sample_of(tokens):
    maps = tokens.unflatten(1, (7, 7)).half().numpy()
    features = FeatureSet.of(maps, maps[:, 0, 0])
    return Sample([None] * len(maps), [[]] * len(maps), SimpleNamespace(features=lambda files: features))


@settings(max_examples=10)
@given(st.integers(0, 10**6), st.sampled_from([5, 40]))
def test_the_readout_is_ridge_regression_and_leaves_each_image_out(seed, channels):
    random = np.random.default_rng(seed)
    inputs, targets = random.normal(size=(14, channels)), random.random(14)
    weights, intercept, unseen = ridge(torch.tensor(inputs), torch.tensor(targets), 0.3)
    expected = Ridge(0.3).fit(inputs, targets)
    assert [*weights.tolist(), float(intercept)] == pytest.approx([*expected.coef_, expected.intercept_])
    assert unseen.numpy() == pytest.approx(cross_val_predict(Ridge(0.3), inputs, targets, cv=LeaveOneOut()))


@pytest.mark.parametrize("modes", [1, 2, 4, 7, 10])
@pytest.mark.parametrize(("features", "spread"), [(80, 0.3), (500, 0.8)])
def test_the_mixture_has_one_component_for_each_planted_mode(modes, features, spread):
    random = np.random.default_rng(modes)
    truth = np.arange(features) * 2 // 3 % modes
    components = assign_components(noise(random, modes)[truth] + spread * noise(random, features), seed=0)
    assert len(set(components)) == modes and adjusted_rand_score(truth, components) > 0.98


@pytest.mark.parametrize("parts", [2, 4, 7])
def test_there_is_a_candidate_for_each_planted_part_before_selection(parts):
    random = np.random.default_rng(parts)
    common, looks = noise(random, 5), noise(random, parts)
    own, reference = (common[random.integers(5, size=(30, PLACES))] + 0.1 * noise(random, 30, PLACES) for _ in "ab")
    for place, look in enumerate(looks):
        plant(own, range(30), place, look, random)
    samples = sample_of(own), sample_of(reference)
    miner = create_miner("vigmm-parm")
    shared = miner.prepare(sample_of(torch.cat([own, reference])), 0)
    candidates = miner.fit(Task("own", *samples, 0.5, shared, 0))
    maps = miner.respond(shared, candidates, samples[0].features.batches[0])
    assert sorted(maps.mean(axis=0).reshape(-1, PLACES).argmax(axis=1)) == list(range(parts))


@settings(max_examples=10)
@given(st.integers(0, 10**6), st.integers(8, 16))
def test_a_mark_in_some_images_is_found_unless_the_reference_has_it_too(seed, marked):
    random = np.random.default_rng(seed)
    own, reference, (logo, common) = noise(random, 40, PLACES), noise(random, 40, PLACES), noise(random, 2)
    plant(own, range(marked), 3, logo, random)
    for tokens in own, reference:
        plant(tokens, range(20, 35), 9, common, random)
    marks = find_marks(own, reference, spherical_kmeans(own.flatten(0, 1), 128, random), MarkOptions(), random)
    assert len(marks.weights) == 1
    assert marks.weights[0] @ logo > 0.95
    assert marks.cells.nonzero().tolist() == [[image, 3] for image in range(marked)]


def test_a_category_in_which_nothing_stands_out_has_no_candidates():
    sample = sample_of(torch.ones(6, PLACES, 16))
    miner = create_miner("vigmm-parm")
    assert miner.fit(Task("blank", sample, sample, 0.5, miner.prepare(sample, 0), 0)) == {}


def test_the_queue_holds_what_recurs_here_and_not_elsewhere():
    random = np.random.default_rng(0)
    own, reference, (special, common) = noise(random, 30, PLACES), noise(random, 60, PLACES), noise(random, 2)
    plant(own, range(30), 5, special, random)
    for tokens in own, reference:
        plant(tokens, range(len(tokens)), 6, common, random)
    probes = torch.cat([special[None], common[None], noise(random, 20)])
    free, no_background = torch.ones(30, PLACES, dtype=torch.bool), torch.zeros(len(probes), dtype=torch.bool)
    images, places = feature_queue(own, reference, probes, free, lambda *_: no_background, VigmmParmOptions())
    assert (images.tolist(), set(places.tolist())) == (list(range(30)), {5})


def test_strong_backgrounds_leave_room_in_the_queue_for_a_faint_subject():
    random = np.random.default_rng(0)
    own, reference, looks = noise(random, 30, PLACES), noise(random, 60, PLACES), noise(random, 10)
    for place, look in enumerate(looks):
        plant(own, range(30 if place < 9 else 12), place, look, random)

    def queued(is_background):
        free, options = torch.ones(30, PLACES, dtype=torch.bool), VigmmParmOptions(queued_clusters=4)
        return set(feature_queue(own, reference, looks, free, lambda *_: is_background, options)[1].tolist())

    assert 9 not in queued(torch.zeros(10, dtype=torch.bool))
    assert 9 in queued(torch.arange(10) < 9)
