"""From image files to features, through the cache."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
import torch
from joblib import cpu_count

from mining.collection import ImageFile, UnreadableImage, content_hash, read_image_bytes
from mining.collection.copies import fingerprint
from mining.errors import InputError, Outage
from mining.features.backbone import Backbone
from mining.features.cache import FeatureCache
from mining.features.device import best_device
from mining.features.maps import TOKENS_A_BATCH, FeatureSet
from mining.features.views import WHOLE_IMAGE, View, in_tiles
from mining.io.storage import is_local

_REQUESTS_AT_ONCE = 8


class ImageFacts(NamedTuple):
    """What reading an image showed. `status` is "ok", or why the image was skipped."""

    status: str
    width: int | None = None
    height: int | None = None
    content_hash: str | None = None
    fingerprint: bytes | None = None  # for the search for copies; only of a whole image that was embedded


@dataclass
class _Item:
    facts: ImageFacts
    view: View = WHOLE_IMAGE
    key: str = ""
    pixels: np.ndarray | None = None  # only until it is embedded
    grid: np.ndarray | None = None
    pooled: np.ndarray | None = None


@dataclass(frozen=True)
class Embedder:
    """Small enough to send with every task: the network itself is loaded once a process, on the first cache miss."""

    backbone: Backbone
    cache: FeatureCache
    precision: str | None = None  # of the workers that embed, so that those without a GPU find their features
    fingerprints: bool = True

    @cached_property
    def features_key(self) -> str:
        return self.backbone.key_at(self.precision) if self.precision else self.backbone.cache_key

    @property
    def images_at_once(self) -> int:
        """How many images to hold the features of, when going through many."""
        return min(max(TOKENS_A_BATCH // self.backbone.tokens, 4), 64)

    def embed(
        self, files: Sequence[ImageFile], views: Sequence[View] | None = None
    ) -> tuple[list[ImageFacts], FeatureSet]:
        """Facts for every file, and features for the readable ones."""
        items: list[_Item] = []
        waiting: dict[tuple[tuple[int, ...], int], list[_Item]] = defaultdict(list)  # by shape and tiles
        # Threads feed a GPU, and wait for an object store. Otherwise the other cores are busy with their own shards.
        remote = not is_local(self.cache.folder) or any("://" in file.root for file in files[:1])
        apply = _opening_pool(remote).map if remote or best_device().type == "cuda" else map
        for item in apply(self._open, files, views or [WHOLE_IMAGE] * len(files)):
            items.append(item)
            if item.pixels is not None:
                batch = waiting[key := (item.pixels.shape, self.backbone.plan.tiles_of(item.view))]
                batch.append(item)
                if (len(batch) + 0.5) * item.pixels[..., 0].size >= self.backbone.extractor().batch_pixels:
                    self._embed_batch(waiting.pop(key))
        for batch in waiting.values():
            self._embed_batch(batch)
        grids = [item.grid for item in items if item.grid is not None]
        pooled = [item.pooled for item in items if item.pooled is not None]
        return [item.facts for item in items], FeatureSet.of(grids, pooled)

    def features(self, files: Sequence[ImageFile], views: Sequence[View] | None = None) -> FeatureSet:
        """For files that were readable earlier in the job."""
        facts, features = self.embed(files, views)
        for file, fact in zip(files, facts, strict=True):
            if fact.status != "ok":
                raise Outage(f"{file.path} can no longer be read from {file.root} ({fact.status}).")
        return features

    def facts(self, files: Sequence[ImageFile]) -> list[ImageFacts]:
        """What `embed` would say of the files, without running the backbone, and so without fingerprints."""
        return [self._open(file, WHOLE_IMAGE).facts._replace(fingerprint=None) for file in files]

    def _open(self, file: ImageFile, view: View) -> _Item:
        try:
            data = b"" if file.content_hash else read_image_bytes(file.root, file.path)
            content = file.content_hash or content_hash(data)
            key = hashlib.sha256(repr((self.features_key, content, tuple(view))).encode()).hexdigest()[:40]
            if (stored := self.cache.get(key)) is not None:
                width, height = stored["size"].tolist()
                facts = ImageFacts("ok", width, height, content, stored["fingerprint"].tobytes() or None)
                return _Item(facts, grid=stored["grid"], pooled=stored["pooled"])
            if file.content_hash:
                return self._open(file._replace(content_hash=None), view)
            pixels, width, height = self.backbone.plan.render(data, view)
        except UnreadableImage as reason:
            return _Item(ImageFacts(str(reason)))
        return _Item(ImageFacts("ok", width, height, content), view, key, pixels)

    def _embed_batch(self, items: list[_Item]) -> None:
        pixels = np.stack([item.pixels for item in items])  # type: ignore[misc]
        maps, pooled = in_tiles(self._extract, self.backbone.plan.tiles_of(items[0].view), pixels)
        for index, item in enumerate(items):
            item.pixels, item.grid, item.pooled = None, maps[index], pooled[index]
            if self.fingerprints and item.view == WHOLE_IMAGE:
                item.facts = item.facts._replace(fingerprint=fingerprint(pixels[index], maps[index], pooled[index]))
            self.cache.put(
                item.key,
                {
                    "grid": maps[index],
                    "pooled": pooled[index],
                    "size": np.array([item.facts.width, item.facts.height]),
                    "fingerprint": np.frombuffer(item.facts.fingerprint or b"", np.uint8),
                },
            )

    def _extract(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A batch that the GPU has no memory for is halved, now and from now on."""
        extractor = self.backbone.extractor()
        try:
            return extractor(pixels)
        except torch.OutOfMemoryError:
            if len(pixels) == 1:
                raise InputError(
                    "The GPU has too little free memory for one image. Choose a smaller --image-size or backbone."
                ) from None
        # Outside the handler, whose traceback holds the failed batch's memory.
        half = (len(pixels) + 1) // 2
        extractor.batch_pixels = min(extractor.batch_pixels, pixels[:half, ..., 0].size)
        maps, pooled = zip(self._extract(pixels[:half]), self._extract(pixels[half:]), strict=True)
        return np.concatenate(maps), np.concatenate(pooled)


def current_hash(file: ImageFile) -> str | None:
    """Of what the file holds now, if it can be read."""
    try:
        return content_hash(read_image_bytes(file.root, file.path))
    except UnreadableImage:
        return None


@cache
def _opening_pool(remote: bool) -> ThreadPoolExecutor:
    cores = int(os.environ.get("OMP_NUM_THREADS") or cpu_count())  # Ray sets it to a worker's share of the node
    return ThreadPoolExecutor(max(cores, _REQUESTS_AT_ONCE) if remote else cores)
