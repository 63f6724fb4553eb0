"""Whole-image measures, the ranges that are chosen from them, and the test for a mark's classes."""

import io
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageFilter, ImageOps
from scipy.stats import fisher_exact

from mining.audit.detail import picture_of
from mining.audit.measures import MEASURES, measure
from mining.audit.styles import BORDER, find_styles
from mining.settings import AuditSettings
from mining.targets import Target
from mining.validation.carriers import find_carriers


def measured(photo, quality=90):
    photo.save(file := io.BytesIO(), "JPEG", quality=quality)
    return measure(picture_of(file.getvalue()))


def tinted(*gains):
    return lambda photo: Image.fromarray((np.asarray(photo) * gains).clip(0, 255).astype(np.uint8))


@pytest.fixture(scope="module")
def plain(drawing):
    random = np.random.default_rng(0)
    photos = [drawing.photo(random) for _ in range(100)]
    return photos, np.stack([measured(photo) for photo in photos])


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (tinted(0.8, 1.1, 0.8), "a colour cast: green"),
        (tinted(0.4, 0.4, 0.4), "dark|dim"),
        (ImageOps.grayscale, "greyscale or nearly so"),
        (lambda photo: photo.filter(ImageFilter.GaussianBlur(1.5)), "blurred"),
        (lambda photo: photo.crop((0, 0, 140, 140)), "140 pixels"),
    ],
)
def test_an_edit_of_a_third_of_a_class_is_found_and_named(plain, edit, words):
    photos, measures = plain
    own = np.vstack([[measured(edit(photo)) for photo in photos[:17]], measures[17:50]])
    found = ((style, style.scores(own) >= 0) for style in find_styles(own, measures[50:], AuditSettings()))
    [has_it] = [has_it for style, has_it in found if re.search(words, style.words(own[has_it]))]
    assert np.mean(has_it == (np.arange(50) < 17)) >= 0.9


@given(st.integers(0, 1000))
def test_classes_dealt_by_chance_have_no_style(plain, seed):
    assert not find_styles(*np.split(np.random.default_rng(seed).permutation(plain[1]), [40]), AuditSettings())


@given(st.integers(25, 95))
def test_the_jpeg_quality_is_that_which_pillow_was_given(quality):
    assert measured(Image.new("RGB", (8, 8)), quality)[MEASURES.index("JPEG quality")] == pytest.approx(quality, abs=1)


@given(st.integers(1, 20), st.integers(1, 20), st.integers(0, 255))
def test_any_picture_has_finite_measures(width, height, grey):
    assert np.isfinite(measured(Image.new("L", (width, height), grey))).all()


@pytest.mark.parametrize(("border", "colour"), [(3, "white"), ((0, 20), "black"), (9, "#b41e1e")])
def test_borders_and_bars_are_seen(plain, border, colour):
    photos, measures = plain
    assert (
        BORDER.scores(np.stack([measured(ImageOps.expand(each, border, colour)) for each in photos[:9]])) >= 0
    ).all()
    assert (BORDER.scores(measures) < 0).all()


def carriers(counts, size=100):
    everything = np.ones(size * len(counts), bool)
    targets = [Target(str(n), np.arange(n * size, (n + 1) * size), everything) for n in range(len(counts))]
    return find_carriers(targets, (np.arange(size) < np.array(counts)[:, None]).ravel(), everything, fewest=4)


def test_a_rare_mark_has_fishers_p_value_for_each_class_that_might_have_had_it():
    assert carriers([0, 7]) == {1: pytest.approx(2 * fisher_exact([[7, 93], [0, 100]], "greater").pvalue)}


def test_classes_that_share_a_mark_do_not_hide_each_other():
    assert carriers([30, 0, 28]).keys() == {0, 2}


def test_a_mark_that_is_spread_by_chance_is_seldom_tied_to_a_class():
    random = np.random.default_rng(0)
    assert (
        np.mean([min(carriers(random.binomial(100, 0.06, 5)).values(), default=1) <= 0.05 for _ in range(200)]) <= 0.05
    )
