import os
import pickle
import random
import shutil
import threading
import time
import uuid
from contextlib import nullcontext
from dataclasses import replace
from datetime import timedelta
from itertools import chain, repeat
from unittest.mock import DEFAULT, Mock

import numpy as np
import pyarrow as pa
import pytest
import safetensors.numpy
import torch
from upath import UPath

from mining import InputError
from mining.collection import ImageFile
from mining.errors import Outage
from mining.execution.background import writing_behind
from mining.execution.batching import chunks
from mining.features import cache as cache_module
from mining.features.backbone import Backbone
from mining.features.cache import FeatureCache, _pack_index
from mining.features.embedder import Embedder
from mining.features.passes import files_of, image_rows, views_of
from mining.features.views import View, ViewPlan
from mining.io import outages
from mining.io.digests import digest
from mining.io.storage import remove_folder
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
    file, rng = cache._path(KEYS[0]), np.random.default_rng(0)
    whole = file.read_bytes()
    for start, length in zip(rng.integers(len(whole), size=100), rng.integers(1, 400, 100), strict=True):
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


@pytest.fixture
def bucket():
    """A store that is not local, so the cache treats it as an object store."""
    folder = UPath(f"memory://{uuid.uuid4().hex}/cache")
    yield folder
    remove_folder(folder)


def new_process(cache, **changes):
    """The cache as a process that knows nothing of the others has it."""
    _pack_index.cache_clear()
    return replace(cache, **{"opened": cache.opened + random.random() / 1e3} | changes)


def entries(numbers):
    return {f"{number:04}": {"maps": np.full(1000, number, np.uint16)} for number in numbers}


def held(cache, numbers):
    found = {number: cache.get_features(f"{number:04}") for number in numbers}
    assert all((entry["maps"] == number).all() for number, entry in found.items() if entry)
    return [number for number, entry in found.items() if entry]


def pack_bytes(bucket):
    return sum(size for path, size in bucket.fs.du(bucket.path, total=False).items() if path.endswith(".pack"))


@pytest.mark.parametrize("count", [2, 16, 40])
def test_many_writers_together_keep_within_the_budget(tmp_path, count):
    first = replace(cache_in(tmp_path, 400_000), writers=count)
    writers = [new_process(first) for _ in range(count)]
    time.sleep(0.02)
    for number, writer in enumerate(np.random.default_rng(0).integers(count, size=500)):
        writers[writer].put(f"{number:04}", ENTRY)
    assert 0.9 * 400_000 < size(tmp_path) <= 400_000


def test_writers_that_joined_unannounced_keep_within_a_remote_budget(bucket):
    writers = [new_process(FeatureCache(bucket, 1_000_000, opened=time.time() - 1)) for _ in range(16)]
    for number in range(200):
        writers[number % 16].put_features(entries(range(4 * number, 4 * number + 4)))
    assert 900_000 < pack_bytes(bucket) <= 1_000_000


def test_remote_entries_are_packed_and_found_by_others_once_indexed(bucket):
    (cache := FeatureCache(bucket, 10**9)).put_features(entries(range(300)))
    assert len(bucket.fs.find(bucket.path)) == 3
    assert held(cache, range(400)) == list(range(300))
    new_process(cache).index_packs()
    assert held(worker := new_process(cache), range(400)) == list(range(300))

    new_process(cache).put_features(entries(range(300, 400)))
    new_process(cache).index_packs()
    assert held(pickle.loads(pickle.dumps(worker)), range(500)) == list(range(400))


@pytest.mark.parametrize("damaged", ["*.npz", "*/*.pack"])
@pytest.mark.parametrize("damage", [lambda data: data[:100], lambda data: data[:-3000] + bytes(3000), lambda data: b""])
def test_a_damaged_pack_or_index_costs_only_its_entries(bucket, damaged, damage):
    (cache := FeatureCache(bucket, 10**9)).put_features(entries(range(200)))
    cache.index_packs()
    file = min(bucket.glob(damaged))
    file.write_bytes(damage(file.read_bytes()))
    new_process(cache).index_packs()
    assert len(held(new_process(cache), range(200))) in ([200] if "npz" in damaged else range(72, 200))


def test_a_remote_cache_keeps_what_the_job_has_used(bucket):
    earlier = FeatureCache(bucket, 10**9)
    for start in range(0, 100, 10):
        earlier.put_features(entries(range(start, start + 10)))
    earlier.index_packs()
    for file in bucket.fs.find(bucket.path):
        bucket.fs.store[file].created -= timedelta(hours=1)
    job = new_process(earlier, budget_bytes=pack_bytes(bucket), opened=time.time())
    assert held(job, [0, 55]) == [0, 55]
    for start in range(100, 300, 10):
        new_process(job).put_features(entries(range(start, start + 10)))
    job.index_packs()
    assert held(new_process(job), range(170)) == [*range(10), *range(50, 60), *range(100, 170)]


@pytest.mark.parametrize("fault", [ConnectionResetError("reset"), PermissionError("The token has expired")])
def test_an_outage_of_a_remote_cache_is_retried_or_stops_the_job(bucket, monkeypatch, fault):
    (cache := FeatureCache(bucket, 10**9)).put_features(entries([0]))
    monkeypatch.setattr(outages, "_WAITS", (0, 0, 0))
    for method, action in ("cat_file", lambda: held(cache, [0])), ("open", lambda: cache.put_features(entries([1]))):
        working = getattr(bucket.fs, method)
        with monkeypatch.context() as patch:
            patch.setattr(bucket.fs, method, Mock(wraps=working, side_effect=chain([fault] * 2, repeat(DEFAULT))))
            with pytest.raises(Outage) if isinstance(fault, PermissionError) else nullcontext():
                assert action() in ([0], None)
    assert held(cache, [0, 1]) == ([0] if isinstance(fault, PermissionError) else [0, 1])


def test_computing_goes_on_while_entries_are_written(embedder, tiles, monkeypatch):
    """No write can end until all batches are computed, which would never be if the same thread did both."""
    computed, write = threading.Event(), cache_module.write_whole
    monkeypatch.setattr(cache_module, "write_whole", lambda *given: computed.wait(20) and write(*given))
    files, slow = [ImageFile(str(tiles), f"0000/{n:04}.jpg") for n in range(40)], embedder(gpu := SmallGpu(16))
    with writing_behind():
        for batch in *chunks(files, 16), files:
            slow.features(batch)
        assert not list(slow.cache.folder.rglob("*.features"))
        computed.set()
    assert gpu.batches == [16, 16, 8]
    assert len(list(slow.cache.folder.rglob("*.features"))) == 40


def test_decoding_elsewhere_gives_the_same_and_spares_the_embedder_all_reading(embedder, tiles, tmp_path):
    folder = shutil.copytree(tiles / "0000", tmp_path / "images")
    (folder / "0002.jpg").write_bytes(b"no image")
    files = [ImageFile(str(folder), f"{number:04}.jpg") for number in range(5)]
    views = [View(), View(0.2, 0.1, 0.9, 0.8, 16, True), View(), View(), View()]
    facts, features = embedder(SmallGpu(16), "other").embed(files, views)
    (worker := embedder(gpu := SmallGpu(16))).embed(files[4:])
    rows = image_rows(files, views)
    decoded = pa.chunked_array([worker.decode(files_of(rows), views_of(rows))])
    for gone in folder, tmp_path / "cache":
        shutil.rmtree(gone)
    found = worker.with_decoded(files, views, decoded).embed(files, views)
    assert (found[0], sum(gpu.batches)) == (facts, 4)
    np.testing.assert_array_equal(found[1].tokens(), features.tokens())
