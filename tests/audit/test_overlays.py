"""The search for overlays, on drawn photos with planted marks."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from mining.audit.detail import BRIGHTNESS, Picture, detail_of
from mining.audit.merging import Sighting, merged
from mining.audit.overlay import Overlay
from mining.audit.search import find_overlays
from mining.audit.template import Template
from mining.geometry.boxes import area, holds, iou
from mining.settings import AuditSettings


def pictures(drawing, seed, count, marks=()):
    """Every fourth has the first mark, the next ones the second. Gives each mark's boxes by picture."""
    random, drawn, truths = np.random.default_rng(seed), [], [{} for _ in marks]
    for number in range(count):
        photo = drawing.photo(random)
        if number % 4 < len(marks):
            truths[number % 4][number] = marks[number % 4].put_on(photo, random)
        drawn.append(Picture(np.array(photo), *photo.size))
    return drawn, truths


def search(drawing, own):
    return find_overlays(own, pictures(drawing, 99, 16)[0], AuditSettings())


def test_faint_text_and_a_moving_logo_are_each_boxed_whole_in_unseen_pictures(drawing):
    marks = drawing.text, drawing.logo
    found = search(drawing, pictures(drawing, 0, 32, marks)[0])
    unseen, truths = pictures(drawing, 1, 24, marks)
    assert len(found) == 2
    for overlay in (Overlay.from_arrays(each.overlay.as_arrays()) for each in found):
        fits = {
            n: fit for n, picture in enumerate(unseen) if (fit := overlay.fits(picture)[0]).score >= overlay.threshold
        }
        [truth] = [truth for truth in truths if truth.keys() >= fits.keys()]
        assert len(fits) >= len(truth) - 1
        assert np.median([iou(overlay.template.box(fits[n]), np.array(truth[n])) for n in fits]) > 0.6


def test_unmarked_pictures_have_none(drawing):
    assert not search(drawing, pictures(drawing, 2, 32)[0])


@pytest.mark.parametrize("size", [(1, 1), (300, 2), (40, 40)])
def test_tiny_and_blank_pictures_have_none(size):
    blank = [Picture(np.full((*size[::-1], 3), 7 * number, np.uint8), *size) for number in range(6)]
    assert not find_overlays(blank, blank, AuditSettings())


@given(st.integers(0, 10**6), st.integers(1, 90), st.integers(1, 90))
@settings(max_examples=12)
def test_whatever_is_found_has_a_box_within_its_picture(seed, width, height):
    random = np.random.default_rng(seed)
    patch, drawn = random.integers(0, 256, (*random.integers(2, 12, 2), 3), np.uint8).repeat(3, 0).repeat(3, 1), []
    for number in range(14):
        photo = Image.fromarray(random.integers(0, 256, (3, 3, 3), np.uint8)).resize((width + number, height))
        if number < 7:
            photo.paste(Image.fromarray(patch), tuple(random.integers(-4, photo.size).tolist()))
        drawn.append(Picture(np.array(photo), *photo.size))
    for overlay, fits in find_overlays(drawn[:9], drawn[9:], AuditSettings()):
        boxes = np.array([overlay.box(drawn[number], fit) for number, fit in fits.items()])
        assert (boxes[:, :2] >= 0).all() and (boxes[:, :2] < boxes[:, 2:]).all() and (boxes[:, 2:] <= 1).all()


def test_strips_cover_a_slanting_mark_and_little_else():
    slanting = np.abs(np.subtract.outer(np.arange(64), np.arange(128) / 2)) < 4
    strips = Template(slanting.astype("f"), BRIGHTNESS, 1.0, np.zeros(4)).strips
    points = (np.argwhere(slanting)[:, ::-1] + 0.5) / [128, 64]
    assert holds(strips[:, None], points).any(axis=0).all()
    assert area(strips).sum() < 0.3


def test_a_mark_that_two_targets_found_is_one_overlay(drawing):
    sightings = []
    for seed, mark in enumerate([drawing.logo, drawing.text, drawing.logo]):
        own, [truth] = pictures(drawing, seed, 20, [mark])
        sightings += [Sighting.of(found, own) for found in search(drawing, own) if found.fits.keys() == truth.keys()]
    assert len(sightings) == 3
    assert sorted(np.divide(*each.template.size) > 2 for each in merged(sightings, most=5)) == [False, True]


@given(st.sets(st.tuples(st.integers(0, 3), st.integers(0, 2)), min_size=1, max_size=5))
def test_a_template_fits_wherever_it_was_pasted(cells):
    patch = np.random.default_rng(0).integers(0, 256, (6, 6, 1), np.uint8).repeat(4, 0).repeat(4, 1).repeat(3, 2)
    pixels, corners = np.full((160, 210, 3), 128, np.uint8), 5 + 50 * np.array(sorted(cells))
    for left, top in corners:
        pixels[top : top + 24, left : left + 24] = patch
    template = Template(detail_of(patch, BRIGHTNESS), BRIGHTNESS, 1.0, np.array([-12, -12, 12, 12]))
    fits = template.fits(Picture(pixels, 210, 160), np.array([0, 0, 210, 160]), np.ones(1), least=0.7)
    assert sorted(template.box(fit)[:2].round().tolist() for fit in fits) == corners.tolist()
