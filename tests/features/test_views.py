"""View plans, against Pillow and a backbone that returns its pixels."""

import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from mining.features.views import View, ViewPlan, in_tiles

PLAN = ViewPlan(image_size=224, cell=14)


def png(pixels):
    Image.fromarray(pixels).save(stream := io.BytesIO(), "PNG")
    return stream.getvalue()


@given(st.integers(50, 4000), st.floats(1, 10), st.booleans())
def test_a_view_keeps_the_aspect_ratio_at_the_budget(short, ratio, portrait):
    size = (short, round(short * ratio))[:: 1 if portrait else -1]
    width, height = PLAN.size(*size)
    assert width % 14 == height % 14 == 0
    assert width * height == pytest.approx(224**2, rel=0.04)
    assert width / height == pytest.approx(size[0] / size[1], rel=0.2)
    assert PLAN.size(*size[::-1]) == (height, width)


def test_ordinary_photos_have_few_shapes_and_a_line_still_has_one():
    assert len({PLAN.size(500, height) for height in range(280, 900)}) <= 9
    assert PLAN.size(100_000, 1) == (256 * 14, 14)


@pytest.mark.parametrize("enlarging", ["bicubic", "bilinear"])
def test_a_plan_without_cells_squashes_to_a_square(enlarging):
    pixels = np.random.default_rng(0).integers(0, 256, (30, 40, 3), np.uint8)
    for side, resampling in (64, enlarging.upper()), (24, "BILINEAR"):
        rendered, *size = ViewPlan(image_size=side, enlarging=enlarging).render(png(pixels))
        assert size == [40, 30]
        assert (rendered == Image.fromarray(pixels).resize((side, side), Image.Resampling[resampling])).all()


def test_a_window_is_that_part_of_the_image_in_its_own_shape():
    pixels = np.random.default_rng(0).integers(0, 256, (112, 448, 3), np.uint8)
    window, *_ = PLAN.render(png(pixels), View(0.5, 0.25, 0.75, 0.5, side=56, mirrored=True))
    np.testing.assert_array_equal(window, pixels[28:56, 224:336][:, ::-1])


@given(st.integers(1, 4), st.integers(1, 3), st.integers(1, 3))
def test_tiles_are_joined_where_they_were_cut(tiles, rows, columns):
    pixels, shapes = np.random.default_rng(0).random((2, 2 * rows * tiles, 2 * columns * tiles, 3)), set()

    def embed(batch):
        shapes.add(batch.shape[1:3])
        return batch[:, ::2, ::2], batch.mean(axis=(1, 2))

    maps, pooled = in_tiles(embed, tiles, pixels)
    assert shapes == {(2 * rows, 2 * columns)}
    np.testing.assert_array_equal(maps, pixels[:, ::2, ::2])
    np.testing.assert_allclose(pooled, pixels.mean(axis=(1, 2)))
