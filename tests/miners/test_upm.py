import json
import shutil
from collections import Counter
from itertools import combinations, permutations

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image
from sklearn.cluster import KMeans, SpectralClustering
from sklearn.metrics import adjusted_rand_score
from torch.nn.functional import normalize

import mining
from mining.features.maps import Features
from mining.geometry.boxes import centres, iou
from mining.miners import create_miner
from mining.miners.upm import alignment, regions, support

seeds = st.integers(0, 2**32 - 1)


def frequent_itemsets(transactions, least):
    """Apriori: every set of items that more than `least` of the transactions hold, with its support."""
    found, level = {}, {frozenset([item]) for transaction in transactions for item in transaction}
    while level:
        supports = {items: np.mean([items <= transaction for transaction in transactions]) for items in level}
        frequent = {items: share for items, share in supports.items() if share > least}
        found |= frequent
        level = {a | b for a, b in combinations(frequent, 2) if len(a | b) == len(a) + 1}
    return found


def papers_transactions(maps):
    """Of one image with an even number of rows and columns: relu5's maps, and pool5's at the same size."""
    rows, columns, _ = maps.shape
    relu = list(np.moveaxis(maps, 2, 0).astype(np.float32))
    pools = [each.reshape(rows // 2, 2, columns // 2, 2).max(axis=(1, 3)) for each in relu]
    resized = [np.asarray(Image.fromarray(pool).resize((columns, rows), Image.Resampling.BILINEAR)) for pool in pools]
    return [set(np.flatnonzero(each > each[each > 0].mean())) if each.any() else set() for each in relu + resized]


@given(arrays(np.float16, (2, 4, 4), elements=st.integers(0, 6), fill=st.nothing()), st.sampled_from([0.1, 0.3, 0.55]))
def test_the_support_map_is_what_frequent_itemset_mining_finds(maps, least):
    itemsets = frequent_itemsets(papers_transactions(maps), least)
    mined = [max((share for items, share in itemsets.items() if cell in items), default=0) for cell in range(8)]
    [ours] = support.support(support.activation_transactions(maps[None]), torch.ones(1, 8))
    np.testing.assert_allclose(ours * (ours > least), mined)


@given(st.lists(st.integers(0, 50), min_size=2, max_size=30, unique=True))
def test_the_support_threshold_leaves_the_least_variance_on_its_two_sides(values):
    values = np.array(values, float)

    def variance(cut):
        return sum(len(side) * side.var() for side in (values[values <= cut], values[values > cut]))

    least = min(variance(cut) for cut in np.sort(values)[:-1])
    assert variance(support.otsu_threshold(torch.tensor(values))) == pytest.approx(least)


def test_the_object_is_the_connected_region_with_the_most_support():
    maps = torch.zeros(2, 8, 10)
    maps[0, 1:4, 2:7], maps[0, 6, 8] = 1, 3
    cells, boxes = regions.largest_regions(maps.flatten(1), (8, 10), 0.5)
    assert torch.equal(cells[0], (maps[0] == 1).flatten().float()) and not cells[1].any()
    np.testing.assert_allclose(boxes, [[0.2, 1 / 8, 0.7, 4 / 8], [0, 0, 0, 0]], atol=0.005)


@pytest.mark.parametrize("seed", range(5))
def test_parts_by_position_are_a_solution_of_k_means(seed):
    heights = torch.rand(1, 64, generator=torch.Generator().manual_seed(seed))
    cells = (heights > 0.4).float()
    ours = regions.kmeans_distances(heights, cells, (8, 8), 3)[0].argmin(0)[cells[0] > 0].numpy()
    points = torch.cat([support.cell_centres((8, 8)), heights.T / heights.max() / 8], dim=1)[cells[0] > 0].numpy()
    means = [points[ours == part].mean(axis=0) for part in range(3)]
    np.testing.assert_array_equal(KMeans(3, init=np.array(means)).fit_predict(points), ours)


def test_spectral_groups_follow_rings_as_scikit_learns_do():
    turn, latitude = np.tile(np.linspace(0, 2 * np.pi, 40, endpoint=False), 3), np.repeat([-0.9, 0, 0.9], 40)
    rings = np.column_stack([np.cos(turn), np.sin(turn), 3 * np.tan(latitude)])
    descriptors = normalize(torch.tensor(rings, dtype=torch.float32), dim=1)
    theirs = SpectralClustering(3, gamma=20, random_state=0).fit_predict(descriptors)
    ours = alignment.spectral_groups(descriptors, 3, seed=0)
    assert adjusted_rand_score(ours, theirs) == adjusted_rand_score(ours, latitude.astype(str)) == 1


@given(seeds)
def test_each_prototype_takes_one_region_in_the_best_of_all_orders(seed):
    descriptors, prototypes = torch.randn(2, 4, 6, generator=torch.Generator().manual_seed(seed))
    best = max(permutations(range(4)), key=lambda order: (descriptors[list(order)] * prototypes).sum())
    assert tuple(alignment.matched_order(descriptors[None], prototypes)[0].tolist()) == best


def rectified_objects(count, seed):
    """Maps like a CNN's, of an object whose quarters excite their own channels. It is moved and turned at random."""
    random = np.random.default_rng(seed)
    maps = random.random((count, 16, 16, 48)) * (random.random((count, 16, 16, 48)) < 0.02)
    maps[..., 40:] += 0.3 * random.random((count, 16, 16, 8))
    quarters = np.full((count, 16, 16), -1)
    for image in quarters:
        top, left = 2 * random.integers(1, 4, 2)
        image[top : top + 8, left : left + 8] = np.rot90(np.kron([[0, 1], [2, 3]], np.ones((4, 4))), random.integers(4))
    maps += (quarters[..., None] == np.arange(48) // 10) * random.uniform(2, 4, maps.shape)
    return maps.astype(np.float16), quarters


def detect(miner, shared, maps):
    detectors = miner.detectors(shared)
    found = miner.detect(shared, detectors, Features(maps, maps.mean(axis=(1, 2))))
    return found.scores >= detectors["threshold"], found.boxes


@pytest.mark.parametrize("options", [{}, {"kept_maps": 1, "min_support": 0.17}, {"parts_by": "appearance"}])
def test_the_papers_path_aligns_the_parts_of_new_turned_objects(options):
    miner = create_miner("upm", {"kept_maps": 0.85} | options)
    shared = miner.learn(rectified_objects(24, seed=0)[0], seed=0)
    maps, quarters = rectified_objects(12, seed=1)
    occurs, boxes = detect(miner, shared, maps)
    assert occurs.shape == (12, 5) and occurs[:, 0].all() and occurs.mean() > 0.9

    places = [np.argwhere(image >= 0)[:, ::-1] for image in quarters]
    truth = np.array([[*cells.min(axis=0), *cells.max(axis=0) + 1] for cells in places]) / 16
    assert iou(boxes[:, 0], truth).min() > 0.7
    column, row = (16 * centres(boxes[:, 1:])).astype(int).T
    under = quarters[np.arange(12), row, column].T
    usual = np.median(under, axis=0)
    assert (under == usual).mean() > 0.9 and sorted(usual) == [0, 1, 2, 3]
    if "parts_by" not in options:
        sides = boxes[..., 2:] - boxes[..., :2]
        np.testing.assert_allclose(sides[:, 1:] / sides[:, :1].min(axis=2, keepdims=True), 0.25, atol=1e-5)
    np.testing.assert_allclose(detect(miner, shared, maps[3:4])[1], boxes[3:4], atol=1e-5)


@pytest.mark.parametrize("value", [0, 1, -1])
@pytest.mark.parametrize("side", [1, 7])
def test_a_sample_of_featureless_maps_gives_no_object(value, side):
    miner, maps = create_miner("upm", {}), np.full((3, side, side, 8), value, np.float16)
    occurs, _ = detect(miner, miner.learn(maps, seed=0), maps)
    assert occurs.shape == (3, 1) and not occurs.any()


BLANKS = {"white.png": "white", "black.png": "black", "blue.png": "#3070c0"}


def flat_name(path):
    return path.replace("/", "-")


@pytest.fixture(scope="module")
def flat(aquarium, tmp_path_factory):
    """The aquarium without labels, and with blank images."""
    folder = tmp_path_factory.mktemp("flat")
    for path in {planted.path for planted in aquarium.truth}:
        shutil.copy(aquarium.folder / path, folder / flat_name(path))
    for name, colour in BLANKS.items():
        Image.new("RGB", (300, 200), colour).save(folder / name)
    return mining.mine(folder, tmp_path_factory.mktemp("out"), method="upm")


def boxes_of(catalog, kind):
    found = catalog.query(
        """SELECT path, rank, [x, y, x + o.width, y + o.height] AS box
        FROM occurrences o JOIN patterns USING (pattern_id) JOIN images USING (image_id) WHERE kind = ?""",
        [kind],
    )
    return [(row["path"], row["rank"], np.array(row["box"])) for row in found.to_pylist()]


def drawn(aquarium, name):
    return {flat_name(each.path): np.array(each.box) for each in aquarium.truth if each.name == name}


def test_a_flat_folder_gives_one_object_and_four_parts(flat):
    patterns = flat.query("SELECT * FROM patterns ORDER BY rank").to_pylist()
    assert [pattern["kind"] for pattern in patterns] == ["object"] + 4 * ["part"]
    assert all(pattern["category"] is None and pattern["confirmed"] for pattern in patterns)
    assert 0 < json.loads(patterns[0]["details"])["min_support"] < 1


def test_the_object_is_the_fish_and_a_blank_image_has_none(flat, aquarium):
    fish, found = drawn(aquarium, "fish"), {path: box for path, _, box in boxes_of(flat, "object")}
    assert np.mean([path in found and iou(found[path], box) >= 0.5 for path, box in fish.items()]) >= 0.9
    assert not BLANKS.keys() & {*found, *(path for path, _, _ in boxes_of(flat, "part"))}
    assert flat.query("SELECT DISTINCT status FROM images").to_pylist() == [{"status": "ok"}]


def test_one_part_is_the_head_and_another_the_tail_whichever_way_a_fish_swims(flat, aquarium):
    parts, ranks = boxes_of(flat, "part"), []
    for name in "eye", "tail":
        nearest = Counter(
            min((np.linalg.norm(centres(box) - centres(truth)), rank) for at, rank, box in parts if at == path)[1]
            for path, truth in drawn(aquarium, name).items()
        )
        [(rank, count)] = nearest.most_common(1)
        assert count >= 0.85 * nearest.total()
        ranks.append(rank)
    assert ranks[0] != ranks[1]
