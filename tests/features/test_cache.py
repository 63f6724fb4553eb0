import os
import shutil
import time
from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy
import torch
from upath import UPath

from mining import InputError
from mining.collection import ImageFile
from mining.features.backbone import Backbone
from mining.features.cache import FeatureCache
from mining.features.embedder import Embedder
from mining.features.views import View, ViewPlan
from mining.io.digests import digest
from mining.settings import BackboneSettings

ENTRY = {"maps": np.arange(1000, dtype=np.uint8)}
KEYS = [f"{number:04}" for number in range(200)]


def cache_in(folder, budget=50_000):
    time.sleep(0.02)  # file times are coarser than the clock
    return FeatureCache(UPath(folder), budget)


def size(folder):
    return sum(file.stat().st_size for file in folder.rglob("*.features"))


def fill(cache, keys):
    time.sleep(0.02)
    for key in keys:
        cache.put(key, ENTRY)


def test_a_collection_past_the_budget_still_hits_for_its_first_part(tmp_path):
    fill(cache_in(tmp_path), KEYS)
    assert 40_000 < size(tmp_path) <= 50_000
    again, hits = cache_in(tmp_path), 0
    time.sleep(0.02)
    for key in KEYS:
        hits += again.get(key) is not None or bool(again.put(key, ENTRY))
    assert hits >= 38


def test_the_least_recently_used_go_first(tmp_path):
    fill(cache_in(tmp_path), KEYS[:30])
    for age, key in enumerate(KEYS[:30]):
        os.utime(FeatureCache(UPath(tmp_path), 0)._path(key), (age, age))
    (tmp_path / "thesis.txt").write_text("not the cache's")
    later = cache_in(tmp_path)
    np.testing.assert_array_equal(later.get(KEYS[0])["maps"], ENTRY["maps"])
    fill(later, KEYS[30:60])
    kept = [key for key in KEYS if later.get(key)]
    assert kept == [KEYS[0], *KEYS[61 - len(kept) : 60]]
    assert size(tmp_path) <= 50_000
    assert (tmp_path / "thesis.txt").exists()


@pytest.mark.parametrize("entries", [40, 4000])
def test_a_cache_is_trimmed_to_a_lower_budget(tmp_path, entries):
    fill(cache_in(tmp_path, 10**9), [digest(number) for number in range(entries)])
    whole = size(tmp_path)
    cache_in(tmp_path, 2 * whole).trim()
    assert size(tmp_path) == whole
    cache_in(tmp_path, budget := int(0.95 * whole)).trim()
    assert 0.9 * whole < size(tmp_path) <= budget


def test_a_damaged_entry_or_an_unwritable_folder_is_a_miss(tmp_path):
    fill(cache := cache_in(tmp_path), KEYS[:1])
    [file] = tmp_path.rglob("*.features")
    file.write_bytes(file.read_bytes()[:-1])
    assert cache.get(KEYS[0]) is None
    fill(blocked := cache_in(file / "below-a-file"), KEYS[:5])
    assert blocked.get(KEYS[0]) is None


def test_any_damage_or_another_keys_entry_is_a_miss(tmp_path):
    fill(cache := cache_in(tmp_path), KEYS[:2])
    file, random = cache._path(KEYS[0]), np.random.default_rng(0)
    whole = file.read_bytes()
    for start, length in zip(random.integers(len(whole), size=100), random.integers(1, 400, 100), strict=True):
        damaged = np.frombuffer(whole, np.uint8).copy()
        damaged[start : start + length] ^= 0xFF
        file.write_bytes(damaged.tobytes())
        assert cache.get(KEYS[0]) is None
    for content in b"", bytes(len(whole)), cache._path(KEYS[1]).read_bytes():
        file.write_bytes(content)
        assert cache.get(KEYS[0]) is None
    cache.put(KEYS[0], ENTRY)
    np.testing.assert_array_equal(cache.get(KEYS[0])["maps"], ENTRY["maps"])


def test_trimming_deletes_only_what_fieldmark_wrote(tmp_path):
    fill(cache_in(tmp_path), KEYS[:3])
    users = ["project/train.features", "train.features", "ab/train.features", f"ab/{'ab' * 20}.features"]
    users += [f"backup/{file.relative_to(tmp_path)}" for file in tmp_path.rglob("*.features")]
    files = dict.fromkeys([*users, f"ab/.{'0' * 32}.partial"], b"text")
    files[f"cd/{'cd' * 20}.features"] = safetensors.numpy.save({"maps": np.ones(9, np.float16)})
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
        os.utime(tmp_path / name, (0, 0))
    (tmp_path / (being_written := f"ab/.{'1' * 32}.partial")).touch()
    cache_in(tmp_path, 0).trim()
    left = {file.relative_to(tmp_path).as_posix() for file in tmp_path.rglob("*") if file.is_file()}
    assert left == {*users, being_written}


@pytest.mark.parametrize("budget", ["ten", "nan", "inf", "-1"])
def test_a_budget_that_is_no_size_is_named(monkeypatch, budget):
    monkeypatch.setenv("FIELDMARK_CACHE_GB", budget)
    with pytest.raises(InputError, match="FIELDMARK_CACHE_GB"):
        FeatureCache.from_environment()


class SmallGpu:
    """Gives each image its own pixels as a map, and has memory for `room` images."""

    def __init__(self, room):
        self.room, self.batch_pixels, self.batches = room, 16 * 32**2, []

    def __call__(self, pixels):
        self.batches.append(len(pixels))
        if len(pixels) > self.room:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return pixels.astype(np.float16), pixels[:, 0, 0].astype(np.float16)


def backbone(image_size=32, **settings):
    return Backbone(BackboneSettings(image_size=image_size, **settings), "weights", ViewPlan(image_size=image_size), 4)


@pytest.fixture
def embedder(tmp_path, monkeypatch):
    def on(gpu, cache="cache"):
        monkeypatch.setattr(Backbone, "extractor", lambda self: gpu)
        return Embedder(backbone(), cache_in(tmp_path / cache, 10**9), fingerprints=False)

    return on


def test_features_are_keyed_by_content_weights_and_preprocessing(embedder, tiles, tmp_path):
    first = embedder(gpu := SmallGpu(16))
    image = shutil.copy(tiles / "0000/0000.jpg", tmp_path / "renamed.jpg")

    def embeds(embedder, view=View()):  # noqa: B008
        gpu.batches.clear()
        embedder.features([ImageFile(str(tmp_path), image.name)], [view])
        return bool(gpu.batches)

    first.features([ImageFile(str(tiles), "0000/0000.jpg")])
    assert not embeds(first)
    assert embeds(first, View(mirrored=True))
    assert embeds(replace(first, precision="torch.float16"))
    assert embeds(replace(first, backbone=replace(first.backbone, weights_digest="others")))
    for change in {"image_size": 40}, {"layer": "blocks.3"}:
        assert embeds(replace(first, backbone=backbone(**change)))
    shutil.copy(tiles / "0000/0001.jpg", image)
    assert embeds(first)


def test_out_of_gpu_memory_halves_the_batch_and_keeps_it_so(embedder, tiles):
    files = [ImageFile(str(tiles), f"0000/{number:04}.jpg") for number in range(40)]
    expected = embedder(SmallGpu(16), "roomy").features(files)
    np.testing.assert_array_equal(embedder(gpu := SmallGpu(5)).features(files).grids, expected.grids)
    assert gpu.batches == [16, 8, 4, 4, 8, 4, 4] + [4] * 6
    with pytest.raises(InputError, match="--image-size"):
        embedder(SmallGpu(0), "cramped").features(files)


def test_many_writers_together_keep_near_the_budget(tmp_path):
    first = replace(cache_in(tmp_path, 200_000), writers=40)
    writers = [replace(first, opened=first.opened + number / 1e6) for number in range(40)]  # each counts for itself
    time.sleep(0.02)
    for number in range(600):
        writers[number % 40].put(f"{number:04}", ENTRY)
    assert 150_000 < size(tmp_path) <= 1.2 * 200_000
