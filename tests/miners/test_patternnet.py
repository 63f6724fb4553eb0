import json
import shutil
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize

import mining
from mining.catalog.models import load_model, load_network
from mining.catalog.run_settings import stored_view_plan
from mining.collection import read_image_bytes
from mining.demo import Species, draw_collection
from mining.features.maps import Features, FeatureSet
from mining.geometry.boxes import centres
from mining.miners import create_miner
from mining.miners.base import Sample, Task, take
from mining.miners.patternnet import neurons
from mining.miners.patternnet.masks import gradient_masks

seeds = st.integers(0, 2**32 - 1)
TRIPLES = [(0, 1, 2), (3, 4, 5), (6, 7, 8), (9, 10, 11)]
NO_AUDIT = {"audit": {"overlays": False, "styles": False}}


def rectified(count, triples, seed, together=True):
    """Maps like a CNN's. Each triple of channels fires in one cell, or in three. Also gives the cells."""
    random = np.random.default_rng(seed)
    maps = 0.3 * random.random((count, 64, 24))
    cells = np.stack([random.permutation(64)[: 3 * len(triples)].reshape(-1, 3) for _ in maps])
    cells = cells[..., :1].repeat(3, axis=2) if together else cells
    maps[np.arange(count)[:, None, None], cells, np.array(triples)] = random.uniform(3, 4, cells.shape)
    maps = maps.reshape(count, 8, 8, 24).astype(np.float16)
    return Features(maps, maps.mean(axis=(1, 2))), cells[..., 0]


def sample_of(features):
    found = FeatureSet.of(features.maps, features.pooled)
    return Sample([None] * len(features), [[]] * len(features), SimpleNamespace(features=lambda files: found))


def joined(first, second):
    return Features(np.concatenate([first.maps, second.maps]), np.concatenate([first.pooled, second.pooled]))


def fitted(own, reference, **options):
    miner = create_miner("patternnet", options)
    shared = miner.prepare(sample_of(joined(own, reference)), seed=0)
    samples = sample_of(own), sample_of(reference)
    return miner, shared, miner.fit(Task("own", *samples, share=0.5, shared=shared, seed=0))


@pytest.fixture(scope="module")
def planted():
    """The category has all four triples, and its reference has the last."""
    return rectified(30, TRIPLES, seed=0)[0], rectified(40, TRIPLES[3:], seed=1)[0]


@pytest.mark.parametrize("seed", range(3))
def test_a_neuron_minimises_the_cross_entropy_over_the_filters_it_is_wired_to(seed):
    random = np.random.default_rng(seed)
    own, reference = random.random((20, 8)) < random.uniform(0.2, 0.9, 8), random.random((50, 8)) < 0.4
    wired = random.random((1, 8)) < 0.7

    def loss(parameters):
        inside, outside = ((each - 0.5) @ parameters[1:] + parameters[0] for each in (own, reference))
        entropy = (np.logaddexp(0, -inside).mean() + np.logaddexp(0, outside).mean()) / 2
        return entropy + neurons.WEIGHT_DECAY / 2 * parameters[1:] @ parameters[1:]

    best = minimize(loss, np.zeros(9), bounds=[(None, None), *((0, None if each else 0) for each in wired[0])])
    [ours] = neurons.train(torch.tensor(own).float(), torch.tensor(reference).float(), torch.tensor(wired))
    np.testing.assert_allclose(ours, best.x[1:], atol=0.03)


def test_fully_connected_neurons_collapse_and_wired_ones_find_every_planted_set(planted):
    own, reference = (torch.tensor(each.maps.max(axis=(1, 2)) > 1).float() for each in planted)
    weights = neurons.train(own, reference, torch.ones(20, 24, dtype=torch.bool))
    assert len({frozenset(row) for row in weights.topk(3).indices.tolist()}) == 1

    _, _, detectors = fitted(*planted, filters="channels", neurons=3)
    assert sorted(map(tuple, detectors["filters"].tolist())) == TRIPLES[:3]


def test_filters_that_fire_in_different_places_are_not_the_pattern(planted):
    miner, shared, detectors = fitted(*planted, filters="channels", neurons=3)
    together, apart = (rectified(20, TRIPLES, seed=2, together=each)[0] for each in (True, False))
    scores = [miner.detect(shared, detectors, features).scores for features in (together, apart)]
    assert scores[0].min() > 3 * scores[1].max()


@pytest.mark.parametrize("filters", ["channels", "words"])
def test_each_planted_set_is_located_in_new_images(planted, filters):
    miner, shared, detectors = fitted(*planted, filters=filters, words=64, neurons=6)
    features, cells = rectified(20, TRIPLES, seed=2)
    column, row = (8 * centres(miner.detect(shared, detectors, features).boxes)).astype(int).T
    hits = ((8 * row + column)[..., None] == cells[:, :3]).mean(axis=1)  # [patterns, triples]
    assert hits.max(axis=0).min() >= 0.9


def test_a_mark_in_a_third_of_the_category_is_a_pattern_of_its_own(planted):
    def partly_marked(seed):
        marked, plain = rectified(10, [TRIPLES[0], (20, 21, 22)], seed)[0], rectified(20, TRIPLES[:1], seed + 1)[0]
        return joined(marked, plain)

    miner, shared, detectors = fitted(partly_marked(seed=2), planted[1], neurons=2)
    scores = miner.detect(shared, detectors, partly_marked(seed=4)).scores
    assert (scores[:10].min(axis=0) > 1.3 * scores[10:].max(axis=0)).any()


@given(seeds)
def test_the_response_is_the_geometric_mean_of_rectified_filters(seed):
    random = np.random.default_rng(seed)
    maps = random.random((2, 3, 4, 5)).astype(np.float16)
    kernels = random.normal(size=(4, 5)).astype(np.float32)[random.integers(4, size=(6, 3))]
    expected = np.einsum("pfc,iyxc->fipyx", kernels, maps.astype(np.float32)).clip(0).prod(axis=0)
    ours = create_miner("patternnet", {}).respond({}, {"kernels": kernels}, Features(maps, maps[:, 0, 0]))
    np.testing.assert_allclose(ours**3, expected, atol=1e-4)


@pytest.mark.parametrize("filters", ["channels", "words"])
@pytest.mark.parametrize("side", [1, 7])
def test_featureless_maps_give_no_response(filters, side):
    blank = Features(np.zeros((4, side, side, 2), np.float16), np.zeros((4, 2), np.float16))
    miner, shared, detectors = fitted(blank, blank, filters=filters)
    assert not miner.respond(shared, detectors, blank).any()


def test_channels_are_refused_where_they_can_be_negative(planted):
    own, reference = planted
    with pytest.raises(mining.InputError, match="ReLU"):
        fitted(Features(own.maps - 1, own.pooled), reference, filters="channels")


def test_gradient_masks_are_the_receptive_fields():
    pixels = torch.ones(64, 64, 3, requires_grad=True)
    fields = np.zeros((2, 64, 64), bool)
    fields[0, 8:32, 8:32] = fields[1, 20:44, 16:48] = True
    masks = gradient_masks(pixels, torch.stack([pixels[field].sum() for field in fields]))
    assert ((masks ^ fields).sum(axis=(1, 2)) < 0.15 * fields.sum(axis=(1, 2))).all()


@pytest.fixture(scope="module")
def shops(tmp_path_factory):
    """Libraries and bookshops both have checks. Only libraries have a star, and halls have neither."""
    folder = tmp_path_factory.mktemp("shops")
    marks = {"library": ("checks", "star"), "bookshop": ("checks", "heart"), "hall": ("dots", "heart")}
    truth = draw_collection(folder / "all", {name: Species(own) for name, own in marks.items()}, images=30)
    shutil.move(folder / "all/hall", folder / "hall")
    return folder, {(planted.path, planted.name): planted.box for planted in truth}


def mine_libraries(shops, out, against, **options):
    config = {"methods": {"patternnet": {"neurons": 12}}, "backbone": {"image_size": 154}} | NO_AUDIT
    return mining.mine(
        shops[0] / "all", out, method="patternnet", category="library", against=against, config=config, **options
    )


def inside(point, box):
    return box[0] <= point[0] <= box[2] and box[1] <= point[1] <= box[3]


def marks_found(catalog, truth):
    """For each mark, how many confirmed patterns sit on it in most of their images."""
    patterns = catalog.query(
        """SELECT list((path, [x + o.width / 2, y + o.height / 2])) AS places
        FROM occurrences o JOIN patterns USING (pattern_id) JOIN images USING (image_id)
        WHERE confirmed AND list_contains(categories, category) GROUP BY pattern_id"""
    )
    places = [[tuple(place.values()) for place in pattern.values.to_pylist()] for pattern in patterns["places"]]
    return Counter(
        mark
        for mark in ("checks", "star")
        for own in places
        if np.mean([inside(point, truth[path, mark]) for path, point in own]) > 0.5
    )


@pytest.fixture(scope="module")
def against_bookshops(shops, tmp_path_factory):
    return mine_libraries(shops, tmp_path_factory.mktemp("out"), "bookshop")


@pytest.mark.long
def test_a_mark_shared_with_the_reference_drops_out_and_the_other_stays(shops, against_bookshops, tmp_path):
    folder, truth = shops
    assert set(marks_found(mine_libraries(shops, tmp_path, folder / "hall"), truth)) == {"checks", "star"}
    assert set(marks_found(against_bookshops, truth)) == {"star"}


def test_the_gradient_mask_lies_on_the_mark(shops, against_bookshops):
    (folder, truth), [run] = shops, against_bookshops.runs
    model, path = load_model(run), "library/0000.jpg"
    pixels, width, height = stored_view_plan(run.row).render(read_image_bytes(str(folder / "all"), path))
    mask = model.miner.pixel_mask(model.shared, take(model.detectors, 0), load_network(run), pixels)
    middle = np.argwhere(mask).mean(axis=0)[::-1] / mask.shape[::-1] * (width, height)
    assert inside(middle, truth[path, "star"]) and mask.mean() < 0.1


def test_alexnets_own_filters_are_mined_on_random_weights(tiles, tmp_path):
    torch.manual_seed(0)
    state = torchvision.models.alexnet().half().state_dict()
    torch.save(state, tmp_path / "alexnet.pt")
    catalog = mining.mine(
        tiles,
        tmp_path / "out",
        method="patternnet",
        category="0000",
        against="0001",
        backbone="torchvision/alexnet",
        weights=tmp_path / "alexnet.pt",
        image_size=128,
        config={"methods": {"patternnet": {"filters": "channels", "neurons": 20}}} | NO_AUDIT,
    )
    assert load_model(catalog.runs[0]).detectors["kernels"].shape[1:] == (3, 256)
    sets = [tuple(json.loads(details)["channels"]) for details in catalog.patterns()["details"].to_pylist()]
    assert 0 < len(set(sets)) == len(sets)
