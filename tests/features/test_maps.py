import pickle

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from mining.features.maps import Features, FeatureSet
from mining.features.tokens import stacked_tokens

MAPS = np.arange(12, dtype=np.float16).reshape(6, 1, 1, 2)


@given(st.lists(st.integers(0, 5), min_size=1), st.slices(3))
def test_images_taken_from_a_batch_derive_what_they_would_alone(images, some):
    calls = []

    def shifted(maps, shared):
        calls.append(len(maps))
        return maps + shared["shift"]

    batch, methods = Features(MAPS, MAPS[:, 0, 0]), [{"shift": np.float16(shift)} for shift in (1, 2)]
    for features in batch[images], batch[images][some], batch:
        for shared in methods:
            np.testing.assert_array_equal(features.derived(shifted, shared), features.maps + shared["shift"])
    assert calls == [6, 6]
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(batch[images])).maps, MAPS[images])


@given(st.lists(st.sampled_from([(2, 3), (3, 2), (1, 5)]), min_size=1, max_size=12), st.data())
def test_a_set_of_mixed_shapes_gives_each_image_its_own_result(shapes, data):
    random = np.random.default_rng(0)
    grids, pooled = [random.random((*shape, 4)) for shape in shapes], random.random((len(shapes), 4))
    images = data.draw(st.lists(st.integers(0, len(shapes) - 1), min_size=1))
    features, expected = FeatureSet.of(grids, pooled)[images], [grids[image] for image in images]
    np.testing.assert_array_equal(features.pooled, pooled[images])
    [sums] = features.collect(lambda batch: [batch.maps.sum(axis=(1, 2))])
    np.testing.assert_allclose(sums, [grid.sum(axis=(0, 1)) for grid in expected])
    batched = {
        image: grid for indices, batch in features.by_shape() for image, grid in zip(indices, batch.maps, strict=True)
    }
    for image, (grid, each) in enumerate(zip(expected, features.each(lambda batch: batch.maps), strict=True)):
        assert np.array_equal(each, grid) and np.array_equal(batched[image], grid)

    stacked = stacked_tokens(features, lambda maps, _: torch.tensor(maps).flatten(1, 2), {}, torch.float64)
    for tokens, grid in zip(stacked.numpy(), expected, strict=True):
        np.testing.assert_array_equal(np.unique(tokens, axis=0), np.unique(grid.reshape(-1, 4), axis=0))
