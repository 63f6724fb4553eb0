import numpy as np
import pytest

from mining.errors import InputError
from mining.features.backbone import Backbone
from mining.settings import BackboneSettings


def sift(pixels):
    return Backbone.resolve(BackboneSettings(name="SIFT")).extractor()(pixels[None])[0][0].astype(np.float32)


def test_only_the_patches_on_an_edge_see_it():
    pixels = np.zeros((128, 128, 3), np.uint8)
    pixels[:, 64:] = 255
    maps = sift(pixels)
    assert maps.shape == (16, 16, 128)
    assert np.linalg.norm(maps[8, 7:9], axis=-1) == pytest.approx(1, abs=0.01)
    assert not maps[:, :6].any()
    assert not maps[:, 10:].any()


def test_a_shift_of_eight_pixels_is_a_shift_of_one_cell():
    pixels = np.random.default_rng(0).integers(0, 256, (96, 96, 3), np.uint8)
    assert sift(np.roll(pixels, 8, axis=1))[:, 4:9] == pytest.approx(sift(pixels)[:, 3:8], abs=0.005)


def test_sift_takes_no_weights():
    with pytest.raises(InputError, match="neither layers nor weights"):
        Backbone.resolve(BackboneSettings(name="sift", weights="model.safetensors"))
