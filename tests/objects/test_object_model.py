"""The object model on made grids, in which every object's cells are known."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mining.geometry.boxes import area, iou
from mining.objects.maps import category_maps
from mining.objects.model import ObjectModel, fit_group
from mining.objects.tokens import unit_grid

NAMES, SHAPE, CHANNELS = ["cup", "dog", "van"], (10, 14), 48
AXES = np.eye(CHANNELS)  # 0-2: categories; 3: any object; 4-5: the place in it; 6-9: scenes; 16-: individuals


def picture(random, objects):
    """`objects` are (category, left, top, right, bottom), in cells."""
    grid = np.tile(AXES[random.integers(6, 10)], (*SHAPE, 1))
    for category, left, top, right, bottom in objects:
        down, across = np.meshgrid(np.linspace(-1, 1, bottom - top), np.linspace(-1, 1, right - left), indexing="ij")
        individual = 0.08 * random.normal(size=CHANNELS - 16) @ AXES[16:]
        parts = 0.4 * (across[..., None] * AXES[4] + down[..., None] * AXES[5])
        grid[top:bottom, left:right] = AXES[category] + 0.6 * AXES[3] + individual + parts
    return (grid + 0.03 * random.normal(size=grid.shape)).astype(np.float16)


def somewhere(random, category):
    left, top = random.integers(2, 6), random.integers(1, 4)
    return category, left, top, left + random.integers(5, 8), top + random.integers(4, 7)


def shares(objects):
    return np.array(objects)[:, 1:] / (2 * SHAPE[::-1])


def fitted(images, names=NAMES):
    random = np.random.default_rng(0)
    categories = np.arange(images) % len(names)
    grids = [picture(random, [somewhere(random, category)]) for category in categories]
    labels, mean = categories[:, None] == np.arange(len(names) + 1), np.mean(grids, axis=(0, 1, 2), dtype=np.float32)
    return ObjectModel.of(names, [fit_group(grids, labels, mean, exclusive=True)], exclusive=True)


@pytest.fixture(scope="module")
def model():
    return fitted(60)


def test_each_object_gets_one_box_and_its_category(model):
    random = np.random.default_rng(1)
    for objects in [(0, 0, 0, 4, 4), (0, 8, 5, 13, 10)], [(1, 1, 2, 7, 9), (2, 7, 2, 12, 7)]:
        found = model.find(picture(random, objects))
        overlaps = iou(shares(objects)[:, None], found.box)
        assert overlaps.shape == (2, 2) and overlaps.max(axis=1).min() > 0.8
        assert found.category[overlaps.argmax(axis=1)].tolist() == [each[0] for each in objects]
    assert len(model.find(picture(random, [])).box) == 0


def test_objects_that_touch_are_parted_and_a_wide_one_is_not(model):
    random, pair, wide = np.random.default_rng(2), [(1, 1, 2, 6, 8), (1, 6, 3, 12, 8)], [(1, 1, 2, 12, 8)]
    grid = picture(random, pair)
    assert len(replace(model, parter=None).find(grid).box) == 1
    assert iou(shares(pair)[:, None], model.find(grid).box).max(axis=1).min() > 0.8
    assert len(model.find(picture(random, wide)).box) == 1


def test_an_images_labels_decide_its_categories(model):
    grid = picture(np.random.default_rng(3), objects := [(1, 3, 2, 9, 8)])
    found = model.find(grid, min_score=1, labels=["van"])
    assert found.category.tolist() == [2] and iou(found.box, shares(objects)) > 0.8
    assert len(model.find(grid, labels=[]).box) == len(model.find(grid, min_score=1).box) == 0


def test_three_images_of_one_category_are_enough():
    few = fitted(3, ["cup"])
    found = few.find(picture(np.random.default_rng(4), objects := [(0, 3, 2, 9, 8)]))
    assert few.parter is None and iou(found.box[0], shares(objects)) > 0.8


def test_many_groups_leave_the_background_alone(model):
    tokens = unit_grid(picture(np.random.default_rng(5), [(0, 3, 2, 9, 8)]), model.mean)
    many = category_maps(tokens, model.classifiers * 1000)
    assert many.sum(axis=2) == pytest.approx(category_maps(tokens, model.classifiers).sum(axis=2), abs=0.01)


def test_thousands_of_like_categories_still_give_one_box(model):
    alike = replace(model, categories=NAMES * 1000, classifiers=model.classifiers * 1000)
    found = alike.find(picture(np.random.default_rng(6), objects := [(1, 3, 2, 9, 8)]))
    assert (found.category % 3).tolist() == [1] and iou(found.box, shares(objects)) > 0.8


@given(st.integers(1, 50), st.integers(1, 50), st.integers(0, 99), st.sampled_from([None, ["dog"], NAMES]))
def test_boxes_lie_in_the_image_whatever_the_grid(model, rows, columns, seed, labels):
    found = model.find(np.random.default_rng(seed).normal(size=(rows, columns, CHANNELS)), 0.1, labels)
    assert (found.box >= 0).all() and (found.box <= 1).all() and (area(found.box) > 0).all()
    assert (np.diff(found.score) <= 0).all() and (found.score <= 1).all()
    assert labels is None or {NAMES[number] for number in found.category} == set(labels)
