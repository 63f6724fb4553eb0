import io
from itertools import cycle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageFont
from scipy.cluster.hierarchy import DisjointSet
from scipy.spatial.distance import cdist

from benchmarks import changes
from mining.collection import ImageFile, content_hash, decode, find_copies, fingerprint
from mining.collection.copies import search
from mining.collection.copies.neighbours import near_pairs
from mining.demo.marks import mark_image
from mining.errors import Outage
from mining.execution.engine import LocalEngine, Runner


def photo(seed):
    """Noise with detail at every scale. As in a photo, the fine detail is in brightness, and colour changes slowly."""
    random = np.random.default_rng(seed)
    grids = [random.integers(0, 256, shape, np.uint8) for shape in [(4, 4, 3), (12, 12), (30, 30), (70, 70)]]
    layers = [Image.fromarray(grid).convert("RGB").resize((240, 180)) for grid in grids]
    return Image.fromarray((2 * np.mean(layers, axis=0) - 128).clip(0, 255).astype(np.uint8))


def changed(image, change, seed=0):
    return change(image, np.random.default_rng(seed))


def stored(folder, images):
    """Fingerprints and files. A histogram of colours stands in for the backbone."""
    fingerprints, files = [], []
    for number, image in enumerate(images):
        image.save(stream := io.BytesIO(), "JPEG", quality=90)
        (folder / f"{number}.jpg").write_bytes(data := stream.getvalue())
        pixels = np.asarray(decode(data).image)
        pooled = np.histogramdd(pixels[::8, ::8].reshape(-1, 3), 4, [(0, 256)] * 3)[0].ravel()
        fingerprints.append(fingerprint(pixels, pooled[None, None], pooled))
        files.append(ImageFile(str(folder), f"{number}.jpg", content_hash(data)))
    return fingerprints, files


def pairs_among(fingerprints, files, searched=None, workers=1):
    found = find_copies(fingerprints, files, Runner(LocalEngine(workers)), searched)
    return {(pair["first"], pair["second"]): pair["difference"] for pair in found.to_pylist()}


def families_among(folder, images):
    families = DisjointSet(range(len(images)))
    for pair in pairs_among(*stored(folder, images)):
        families.merge(*pair)
    return sorted(map(sorted, families.subsets()))


@pytest.mark.parametrize("kind", changes.CHANGES)
def test_each_kind_of_copy_joins_its_own_photo(kind, tmp_path):
    photos = [photo(seed) for seed in range(8)]
    copies = [changed(image, changes.CHANGES[kind], seed) for seed, image in enumerate(photos)]
    assert families_among(tmp_path, photos + copies) == [[row, row + 8] for row in range(8)]


@settings(max_examples=15)
@given(st.integers(0, 10_000), st.sampled_from(list(Image.Transpose)), st.floats(0.7, 1), st.floats(0.7, 1))
def test_any_turned_or_mirrored_crop_is_found(tmp_path_factory, seed, symmetry, width, height):
    copy = changes.cropped(photo(seed), np.random.default_rng(seed), (width, height)).transpose(symmetry)
    assert families_among(tmp_path_factory.mktemp("crop"), [photo(seed), photo(seed + 1), copy]) == [[0, 2], [1]]


@pytest.mark.parametrize(
    ("steps", "words"),
    [
        ([], "identical"),
        ([changes.resized], "resized or recompressed"),
        ([changes.mirrored], "mirrored"),
        ([changes.turned], "turned"),
        ([changes.cropped], "cropped"),
        ([changes.greyscale], "recoloured"),
        ([changes.mirrored, changes.cropped, changes.greyscale], "mirrored, cropped, recoloured"),
    ],
)
def test_the_difference_is_named(steps, words, tmp_path):
    copy = photo(0)
    for step in steps:
        copy = changed(copy, step)
    assert pairs_among(*stored(tmp_path, [photo(0), copy])) == {(0, 1): words}


def test_shifted_crops_form_a_family_without_their_photo(tmp_path):
    crops = [changed(photo(number // 18), changes.cropped, number) for number in range(36)]
    assert families_among(tmp_path, crops) == [list(range(18)), list(range(18, 36))]


def test_tiles_that_overlap_by_half_stay_apart(tmp_path):
    tiles = [photo(0).crop((left, 0, left + 120, 180)) for left in (0, 60, 120)]
    assert families_among(tmp_path, tiles) == [[0], [1], [2]]


def test_a_large_family_takes_about_one_check_an_image(tmp_path, monkeypatch):
    checks, difference = [], search.difference
    monkeypatch.setattr(search, "difference", lambda *pair: checks.append(1) or difference(*pair))
    original = photo(0)
    # Two clumps, in each of which every image's nearest are of the same clump.
    clumps = cycle([original, changed(original, changes.cropped)])
    copies = [changed(next(clumps), changes.jittered, seed) for seed in range(100)]
    assert families_among(tmp_path, copies) == [list(range(100))]
    assert len(checks) < 150


def with_logo(seed):
    image = photo(seed)
    image.paste(mark_image("watermark"), (4, 4))
    return image


def with_watermark(seed):
    image = photo(seed)
    for top in 10, 70, 130:
        ImageDraw.Draw(image).text((5, top), "STOCK PHOTO", "white", ImageFont.load_default(34), stroke_width=1)
    return image


def before_a_backdrop(seed):
    image = photo(100)
    image.paste(photo(seed).crop((0, 0, 90, 80)), (70, 50))
    return image


def polygon(seed):
    image = Image.new("RGB", (256, 256), "white")
    ImageDraw.Draw(image).polygon((128 + np.random.default_rng(seed).integers(-24, 24, 16)).tolist(), "navy")
    return image


def coloured_square(seed):
    image = Image.new("RGB", (256, 256), "white")
    image.paste((seed % 4 * 60, seed // 4 * 60, 90), (80, 80, 170, 170))
    return image


def ring(seed):
    """As a handwritten zero is in a small image."""
    left, top = np.random.default_rng(seed).integers(10, 70, 2).tolist()
    image = Image.new("RGB", (224, 224))
    ImageDraw.Draw(image).ellipse((left, top, left + 80 + 5 * seed, top + 150 - 4 * seed), None, "white", 24)
    return image.reduce(8)


def page(seed):
    random, image = np.random.default_rng(seed), Image.new("RGB", (240, 300), "white")
    lines = ("".join(random.choice(list("aehinorst  "), 36)) for _ in range(14))
    ImageDraw.Draw(image).text((12, 12), "\n".join(["INVOICE", *lines]), "black", ImageFont.load_default(14))
    return image


def plain(seed):
    return Image.new("RGB", (90, 30), (20 * seed, 90, 160))


@pytest.mark.parametrize(
    "draw", [with_logo, with_watermark, before_a_backdrop, polygon, coloured_square, ring, page, plain]
)
def test_lookalikes_stay_apart(draw, tmp_path):
    assert pairs_among(*stored(tmp_path, [draw(seed) for seed in range(12)])) == {}


@pytest.mark.parametrize("draw", [with_logo, with_watermark, polygon, page])
def test_lookalikes_find_their_own_mirror_images(draw, tmp_path):
    images = [draw(seed) for seed in range(6)]
    mirrors = [changed(image, changes.mirrored) for image in images]
    assert families_among(tmp_path, images + mirrors) == [[row, row + 6] for row in range(6)]


@pytest.mark.parametrize("collection", ["aquarium", "tiles"])
def test_drawings_that_share_a_motif_stay_apart(collection, request, tmp_path):
    drawn = request.getfixturevalue(collection)
    images = [Image.open(path) for path in sorted(getattr(drawn, "folder", drawn).rglob("*.jpg"))]
    assert len(images) > 100
    assert pairs_among(*stored(tmp_path, images)) == {}


def test_order_and_workers_do_not_matter(tmp_path):
    fingerprints, files = stored(tmp_path, [changed(photo(seed % 4), changes.augmented, seed) for seed in range(16)])
    backwards = pairs_among(fingerprints[::-1], files[::-1], workers=2)
    assert len(backwards) >= 8
    assert pairs_among(fingerprints, files) == {(15 - b, 15 - a): words for (a, b), words in backwards.items()}


def test_a_second_search_adds_only_pairs_with_new_images(tmp_path):
    images = [photo(0), changed(photo(0), changes.mirrored), photo(1), photo(2)]
    images += [changed(photo(1), changes.turned), photo(2)]
    assert pairs_among(*stored(tmp_path, images), np.arange(6) < 4) == {(2, 4): "turned", (3, 5): "identical"}


@pytest.mark.parametrize("lose", [lambda path: path.unlink(), lambda path: path.write_bytes(b"")])
def test_a_lost_file_is_an_outage(lose, tmp_path):
    arguments = stored(tmp_path, [photo(0), changed(photo(0), changes.mirrored)])
    lose(tmp_path / "1.jpg")
    with pytest.raises(Outage, match=r"1\.jpg can no longer be read"):
        pairs_among(*arguments)


@pytest.mark.parametrize("sizes", [[], [(50, 50)], [(1, 1), (2, 1), (3000, 2), (1, 500), (9, 9)]])
def test_few_and_odd_images_have_no_copies(sizes, tmp_path):
    assert pairs_among(*stored(tmp_path, [photo(seed).resize(size) for seed, size in enumerate(sizes)])) == {}


@given(st.integers(0, 10_000), st.integers(1, 40))
def test_neighbours_within_one_leaf_are_exact(seed, rows):
    random = np.random.default_rng(seed)
    vectors, groups = random.integers(-8, 8, (rows, 6), np.int8), random.integers(5, size=rows)
    seekers, _, distances = near_pairs(vectors, groups, np.ones(rows, bool), 3, trees=2, leaf_size=40)
    truth = np.sort(np.where(groups == groups[:, None], np.inf, cdist(vectors, vectors, "sqeuclidean")))[:, :3]
    assert seekers.tolist() == np.nonzero(np.isfinite(truth))[0].tolist()
    assert distances.tolist() == truth[np.isfinite(truth)].tolist()


def test_content_hash_follows_the_bytes():
    assert content_hash(b"a") == content_hash(b"a") != content_hash(b"b")
