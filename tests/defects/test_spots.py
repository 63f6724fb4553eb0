"""Spots among made-up tokens, where it is known which is the defect."""

import numpy as np
import pytest
import torch
from torch.nn.functional import normalize

from mining.features.maps import FeatureSet
from mining.miners.spots import SpotOptions, find_spot
from mining.miners.subject import alikeness

IMAGES, PLACES, CHANNELS = 24, 64, 48


def surfaces(seed, strength):
    """Tokens of faulty and of sound images, and each defect's place. All tokens know whether there is a defect."""
    random = np.random.default_rng(seed)
    defect, knowledge, corner = np.linalg.qr(random.normal(size=(CHANNELS, 3)))[0].T
    tokens = random.normal(size=(2, IMAGES, PLACES, CHANNELS))
    places = random.integers(1, PLACES, IMAGES)
    tokens[:, :, 0] += 12 * corner  # odder than any defect, but in all images
    tokens[0] += 4 * knowledge
    tokens[0, np.arange(IMAGES), places] += strength * defect
    return *normalize(torch.tensor(tokens, dtype=torch.float32), dim=-1), places


@pytest.mark.parametrize("seed", range(5))
def test_the_defect_is_found_and_not_what_every_token_knows(seed):
    own, reference, places = surfaces(seed, strength=9)
    [weights] = find_spot(own[:16], reference, SpotOptions(), np.random.default_rng(0))
    unseen = own[16:] @ weights
    assert unseen.argmax(dim=1).tolist() == places[16:].tolist()
    assert (unseen.amax(dim=1) - unseen.mean(dim=1)).median() == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize("seed", range(5))
def test_without_a_defect_there_is_no_spot(seed):
    own, reference, _ = surfaces(seed, strength=0)
    assert len(find_spot(own, reference, SpotOptions(), np.random.default_rng(0))) == 0


def test_alikeness_is_the_cosine_between_images_and_not_within_them():
    random = np.random.default_rng(0)
    looks = random.normal(size=(12, 1, 1, 256)) * np.ones((1, 4, 4, 1))
    for shared, expected in (0, 0.08), (3, 0.9):
        grids = looks + shared * random.normal(size=256)
        assert alikeness(FeatureSet.of(grids, grids[:, 0, 0])) == pytest.approx(expected, abs=0.06)
