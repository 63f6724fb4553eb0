import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from mining.collection import content_hash, copy_sets, decode, perceptual_hash, resize_square


def hash_of(image, scale=1.0, quality=90):
    stream = io.BytesIO()
    image.resize((int(image.width * scale), int(image.height * scale))).save(stream, "JPEG", quality=quality)
    return perceptual_hash(resize_square(decode(stream.getvalue(), 224).image, 224))


def scene(seed):
    random = np.random.default_rng(seed)
    layers = [Image.fromarray(random.integers(0, 256, (side, side, 3), np.uint8)) for side in (4, 12, 40)]
    return Image.fromarray(np.mean([layer.resize((320, 240)) for layer in layers], axis=0).astype(np.uint8))


def small_object(seed, side=256, reach=24):
    image = Image.new("RGB", (side, side), "white")
    corners = side // 2 + np.random.default_rng(seed).integers(-reach, reach, 16)
    ImageDraw.Draw(image).polygon(corners.tolist(), "navy")
    return image


def recoloured(seed):
    image = Image.new("RGB", (256, 256), "white")
    image.paste((seed % 4 * 60, seed // 4 * 40, 90), (80, 80, 170, 170))
    return image


def marked_scene(seed):
    image = scene(0)
    image.paste("red", (15 * seed, 100, 15 * seed + 16, 116))
    return image


def same_mark_on_noise(seed):
    pixels = np.random.default_rng(seed).integers(100, 156, (128, 128, 3), np.uint8)
    pixels[10:40, 10:40] = (220, 20, 20)
    return Image.fromarray(pixels)


@given(st.integers(0, 1000), st.floats(0.3, 2), st.integers(30, 95))
def test_a_resized_or_recompressed_copy_is_found(seed, scale, quality):
    first, other, copy = copy_sets(
        [hash_of(scene(seed)), hash_of(scene(seed + 1)), hash_of(scene(seed), scale, quality)]
    )
    assert first == copy != other


@pytest.mark.parametrize("draw", [scene, small_object, recoloured, marked_scene, same_mark_on_noise])
def test_lookalikes_stay_apart_and_find_their_own_copies(draw):
    images = [draw(seed) for seed in range(20)]
    labels = copy_sets([hash_of(image) for image in images] + [hash_of(image, 1.5, 80) for image in images])
    assert len(set(labels)) == 20
    assert labels[:20].tolist() == labels[20:].tolist()


def test_rough_copies_of_tiny_images_are_found():
    icons = [Image.new("RGB", (32, 32), "skyblue") for _ in range(40)]
    for seed, icon in enumerate(icons):
        icon.paste(scene(seed).resize((20, 16)), (seed % 12, seed % 16))
    labels = copy_sets([hash_of(icon, quality=quality) for quality in (95, 30) for icon in icons], [32] * 80)
    assert len(set(labels[:40])) == 40
    assert np.mean(labels[:40] == labels[40:]) >= 0.9


def test_specks_in_one_place_stay_apart():
    specks = [small_object(seed, reach=12) for seed in range(300)]
    assert len(set(copy_sets([hash_of(speck) for speck in specks]))) == 300


def test_icons_with_sharp_edges_find_their_own_copies():
    icons = [small_object(seed, side=32, reach=10) for seed in range(60)]
    lossless = [perceptual_hash(resize_square(icon, 224)) for icon in icons]
    labels = copy_sets(lossless + [hash_of(icon, quality=70) for icon in icons], [32] * 120)
    assert len(set(labels[:60])) == 60
    assert np.mean(labels[:60] == labels[60:]) >= 0.9


def test_many_copies_form_one_set_whatever_their_order():
    image = scene(0)
    hashes = [hash_of(image, scale, quality) for scale in (0.3, 0.5, 1) for quality in range(50, 90)]
    hashes += [hash_of(Image.new("RGB", (9, 9), colour)) for colour in ("white", "black")] * 5000
    labels = copy_sets(hashes)
    assert sorted(np.bincount(labels)) == [120, 5000, 5000]
    assert copy_sets(hashes[::-1]).tolist() == labels[::-1].tolist()


def test_no_images():
    assert copy_sets([]).tolist() == []


def test_content_hash_follows_the_bytes():
    assert content_hash(b"a") == content_hash(b"a") != content_hash(b"b")
