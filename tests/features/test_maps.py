import pickle

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from mining.features.maps import Features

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
