"""From image files to features, through the cache."""

import hashlib
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
import torch
from joblib import cpu_count

from mining.collection import (
    ImageFile,
    UnreadableImage,
    content_hash,
    decode,
    perceptual_hash,
    read_image_bytes,
    resize_square,
)
from mining.errors import InputError
from mining.features.backbone import Backbone
from mining.features.cache import FeatureCache
from mining.features.device import best_device
from mining.features.maps import Features
from mining.io.storage import is_local
from mining.settings import BackboneSettings

_LARGEST_ZOOM = 8  # bounds the resolution at which a tiny crop is decoded
_REQUESTS_AT_ONCE = 8


class View(NamedTuple):
    """A crop, as shares of the upright image, embedded at `side` pixels (the backbone's image size if None)."""

    left: float = 0.0
    top: float = 0.0
    right: float = 1.0
    bottom: float = 1.0
    side: int | None = None
    mirrored: bool = False


class ImageFacts(NamedTuple):
    """What reading an image showed. `status` is "ok", or why the image was skipped."""

    status: str
    width: int | None = None
    height: int | None = None
    content_hash: str | None = None
    perceptual_hash: bytes | None = None


@dataclass
class _Item:
    facts: ImageFacts
    key: str = ""
    pixels: np.ndarray | None = None  # only until it is embedded
    features: Features | None = None


@dataclass(frozen=True)
class Embedder:
    """Small enough to send with every task: the network itself is loaded once a process, on the first cache miss."""

    backbone: Backbone
    cache: FeatureCache
    precision: str | None = None  # of the workers that embed, so that those without a GPU find their features

    @cached_property
    def features_key(self) -> str:
        return self.backbone.key_at(self.precision) if self.precision else self.backbone.cache_key

    def embed(
        self, files: Sequence[ImageFile], views: Sequence[View] | None = None
    ) -> tuple[list[ImageFacts], Features | None]:
        """Facts for every file, and features for the readable ones (None if none is). Views share one `side`."""
        items: list[_Item] = []
        waiting: list[_Item] = []
        # Threads feed a GPU, and wait for an object store. Otherwise the other cores are busy with their own shards.
        remote = not is_local(self.cache.folder) or any("://" in file.root for file in files[:1])
        apply = _opening_pool(remote).map if remote or best_device().type == "cuda" else map
        for item in apply(self._open, files, views or [View()] * len(files)):
            items.append(item)
            if item.pixels is not None:
                waiting.append(item)
                # A batch is measured in pixels, so that small crops do not each pay for a pass over the weights.
                share = (len(item.pixels) / self.backbone.settings.image_size) ** 2
                if len(waiting) * share >= self.backbone.extractor().batch_size:
                    self._embed_batch(waiting)
                    waiting = []
        if waiting:
            self._embed_batch(waiting)
        readable = [item.features for item in items if item.features is not None]
        return [item.facts for item in items], Features.concatenate(readable) if readable else None

    def features(self, files: Sequence[ImageFile], views: Sequence[View] | None = None) -> Features:
        """For one or more files that were readable earlier in the job."""
        facts, features = self.embed(files, views)
        for file, fact in zip(files, facts, strict=True):
            if fact.status != "ok":
                raise InputError(f"{file.path} can no longer be read from {file.root} ({fact.status}).")
        assert features is not None
        return features

    def facts(self, files: Sequence[ImageFile]) -> list[ImageFacts]:
        """What `embed` would say of the files, without running the backbone."""
        return [self._open(file, View()).facts for file in files]

    def _open(self, file: ImageFile, view: View) -> _Item:
        try:
            data = b"" if file.content_hash else read_image_bytes(file.root, file.path)
            content = file.content_hash or content_hash(data)
            key = hashlib.sha256(repr((self.features_key, content, tuple(view))).encode()).hexdigest()[:40]
            if (stored := self.cache.get(key)) is not None:
                width, height = stored["size"].tolist()
                facts = ImageFacts("ok", width, height, content, stored["perceptual_hash"].tobytes())
                return _Item(facts, features=Features(stored["maps"], stored["pooled"]))
            if file.content_hash:
                return self._open(file._replace(content_hash=None), view)
            pixels, width, height = render(data, view, self.backbone.settings)
        except UnreadableImage as reason:
            return _Item(ImageFacts(str(reason)))
        look = perceptual_hash(pixels) if view == View() else b""  # only whole images are searched for copies
        return _Item(ImageFacts("ok", width, height, content, look), key, pixels)

    def _embed_batch(self, items: list[_Item]) -> None:
        features = self._extract(np.stack([item.pixels for item in items]))  # type: ignore[misc]
        for index, item in enumerate(items):
            item.pixels, item.features = None, features[index : index + 1]
            self.cache.put(
                item.key,
                {
                    "maps": item.features.maps,
                    "pooled": item.features.pooled,
                    "size": np.array([item.facts.width, item.facts.height]),
                    "perceptual_hash": np.frombuffer(item.facts.perceptual_hash or b"", np.uint8),
                },
            )

    def _extract(self, pixels: np.ndarray) -> Features:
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
        extractor.batch_size = min(extractor.batch_size, half)
        return Features.concatenate([self._extract(pixels[:half]), self._extract(pixels[half:])])


def current_hash(file: ImageFile) -> str | None:
    """Of what the file holds now, if it can be read."""
    try:
        return content_hash(read_image_bytes(file.root, file.path))
    except UnreadableImage:
        return None


def render(data: bytes, view: View, backbone: BackboneSettings) -> tuple[np.ndarray, int, int]:
    """The pixels that a backbone is given for a view, and the size of the upright original."""
    side = view.side or backbone.image_size
    share = max(min(view.right - view.left, view.bottom - view.top), 1 / _LARGEST_ZOOM)
    decoded = decode(data, at_least=round(side / share))
    image = decoded.image
    if view[:4] != View()[:4]:
        size = np.array(image.size)
        start = np.minimum(np.round(size * view[:2]), size - 1)
        image = image.crop((*start, *np.maximum(np.round(size * view[2:4]), start + 1)))
    pixels = resize_square(image, side, backbone.enlarging)
    return (pixels[:, ::-1].copy() if view.mirrored else pixels), decoded.width, decoded.height


@cache
def _opening_pool(remote: bool) -> ThreadPoolExecutor:
    cores = int(os.environ.get("OMP_NUM_THREADS") or cpu_count())  # Ray sets it to a worker's share of the node
    return ThreadPoolExecutor(max(cores, _REQUESTS_AT_ONCE) if remote else cores)
