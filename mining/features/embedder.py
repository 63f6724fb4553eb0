"""From image files to features, through the cache."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import safetensors.numpy
import torch

from mining.collection import ImageFile, UnreadableImage, content_hash, read_image_bytes
from mining.collection.copies import fingerprint
from mining.errors import InputError, Outage
from mining.execution.background import helper_threads
from mining.execution.devices import current_device
from mining.features.backbone import Backbone
from mining.features.cache import FeatureCache
from mining.features.maps import TOKENS_A_BATCH, FeatureSet
from mining.features.views import WHOLE_IMAGE, View, in_tiles
from mining.io.storage import is_local


class ImageFacts(NamedTuple):
    """What reading an image showed. `status` is "ok", or why the image was skipped."""

    status: str
    width: int | None = None
    height: int | None = None
    content_hash: str | None = None
    fingerprint: bytes | None = None  # for the search for copies; only of a whole image that was embedded


FACTS = pa.schema(
    zip(ImageFacts._fields, [pa.string(), pa.int32(), pa.int32(), pa.string(), pa.large_binary()], strict=True)
)
_DECODED = pa.struct([*FACTS, ("arrays", pa.large_binary())])
_ARRAYS = "pixels", "grid", "pooled"


@dataclass
class _Image:
    """It has its pixels until it has its features, and neither if it cannot be read."""

    facts: ImageFacts
    view: View = WHOLE_IMAGE
    pixels: np.ndarray | None = None
    grid: np.ndarray | None = None
    pooled: np.ndarray | None = None


@dataclass(frozen=True)
class Embedder:
    """Small enough to send with every task: the network itself is loaded once a device, on the first cache miss."""

    backbone: Backbone
    cache: FeatureCache
    precision: str | None = None  # of the workers that embed, so that those without a GPU find their features
    fingerprints: bool = True
    _decoded: Mapping[tuple[ImageFile, View], Any] = field(default_factory=dict, repr=False, compare=False)

    @property
    def features_key(self) -> str:
        return self.backbone.key_at(self.precision or current_device().precision)

    @property
    def images_at_once(self) -> int:
        """How many images to hold the features of, when going through many."""
        return min(max(TOKENS_A_BATCH // self.backbone.tokens, 4), 64)

    def embed(
        self, files: Sequence[ImageFile], views: Sequence[View] | None = None
    ) -> tuple[list[ImageFacts], FeatureSet]:
        """Facts for every file, and features for the readable ones."""
        images: list[_Image] = []
        missed: list[_Image] = []
        waiting: dict[tuple[tuple[int, ...], int], list[_Image]] = defaultdict(list)  # by shape and tiles
        for image in self._open_all(files, views):
            images.append(image)
            if image.pixels is not None:
                missed.append(image)
                batch = waiting[key := (image.pixels.shape, self.backbone.plan.tiles_of(image.view))]
                batch.append(image)
                if (len(batch) + 0.5) * image.pixels[..., 0].size >= self.backbone.extractor().batch_pixels:
                    self._embed_batch(waiting.pop(key))
        for batch in waiting.values():
            self._embed_batch(batch)
        self._store(missed)
        grids = [image.grid for image in images if image.grid is not None]
        pooled = [image.pooled for image in images if image.pooled is not None]
        return [image.facts for image in images], FeatureSet.of(grids, pooled)

    def features(self, files: Sequence[ImageFile], views: Sequence[View] | None = None) -> FeatureSet:
        """For files that were readable earlier in the job."""
        facts, features = self.embed(files, views)
        for file, fact in zip(files, facts, strict=True):
            if fact.status != "ok":
                raise Outage(f"{file.path} can no longer be read from {file.root} ({fact.status}).")
        return features

    def facts(self, files: Sequence[ImageFile]) -> list[ImageFacts]:
        """What `embed` would say of the files, without running the backbone, and so without fingerprints."""
        return [image.facts._replace(fingerprint=None) for image in self._open_all(files)]

    def hashes(self, files: Sequence[ImageFile]) -> list[str | None]:
        """The `current_hash` of each file."""

        def hash_of(file: ImageFile) -> str | None:
            decoded = self._decoded.get((file, WHOLE_IMAGE))
            return current_hash(file) if decoded is None else decoded["content_hash"].as_py()

        return list(self._map_for(files)(hash_of, files))

    def decode(self, files: Sequence[ImageFile], views: Sequence[View]) -> pa.Array:
        """The part of `embed` that needs no backbone: each file's facts, with its cached features or its pixels."""
        rows = []
        for image in self._open_all(files, views):
            arrays = {name: array for name in _ARRAYS if (array := getattr(image, name)) is not None}
            rows.append((*image.facts, safetensors.numpy.save(arrays)))
        return pa.array(rows, _DECODED)

    def with_decoded(self, files: Sequence[ImageFile], views: Sequence[View], decoded: pa.ChunkedArray) -> "Embedder":
        """An embedder that takes these views from what `decode` gave for them, and not from storage."""
        return replace(self, _decoded=dict(zip(zip(files, views, strict=True), decoded, strict=True)))

    def _open_all(self, files: Sequence[ImageFile], views: Sequence[View] | None = None) -> Iterator[_Image]:
        return self._map_for(files)(partial(self._open, self.features_key), files, views or [WHOLE_IMAGE] * len(files))

    def _map_for(self, files: Sequence[ImageFile]) -> Callable[..., Iterator[Any]]:
        """Threads wait for an object store."""
        remote = not is_local(self.cache.folder) or any("://" in file.root for file in files[:1])
        return helper_threads().map if remote else _map_beside_gpu()

    def _open(self, features_key: str, file: ImageFile, view: View) -> _Image:
        if (decoded := self._decoded.get((file, view))) is not None:
            *facts, arrays = decoded.as_py().values()
            return _Image(ImageFacts(*facts), view, **safetensors.numpy.load(arrays))
        try:
            data = b"" if file.content_hash else read_image_bytes(file.root, file.path)
            content = file.content_hash or content_hash(data)
            if (stored := self.cache.get_features(_entry_key(features_key, content, view))) is not None:
                width, height = stored["size"].tolist()
                found = ImageFacts("ok", width, height, content, stored["fingerprint"].tobytes() or None)
                return _Image(found, view, grid=stored["grid"], pooled=stored["pooled"])
            if file.content_hash:
                return self._open(features_key, file._replace(content_hash=None), view)
            pixels, width, height = self.backbone.plan.render(data, view)
        except UnreadableImage as reason:
            return _Image(ImageFacts(str(reason)))
        return _Image(ImageFacts("ok", width, height, content), view, pixels)

    def _embed_batch(self, images: list[_Image]) -> None:
        pixels = np.stack([image.pixels for image in images])  # type: ignore[misc]
        maps, pooled = in_tiles(self._extract, self.backbone.plan.tiles_of(images[0].view), pixels)

        def finish(index: int, image: _Image) -> None:
            image.pixels, image.grid, image.pooled = None, maps[index], pooled[index]
            if self.fingerprints and image.view == WHOLE_IMAGE:
                image.facts = image.facts._replace(fingerprint=fingerprint(pixels[index], maps[index], pooled[index]))

        list(_map_beside_gpu()(finish, range(len(images)), images))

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

    def _store(self, images: Sequence[_Image]) -> None:
        if self.precision not in (None, current_device().precision):
            return  # a CPU worker of a GPU job: its features must not pass for the GPU's
        features_key, entries = self.features_key, dict[str, Any]()
        for image in images:
            entries[_entry_key(features_key, image.facts.content_hash, image.view)] = {
                "grid": image.grid,
                "pooled": image.pooled,
                "size": np.array([image.facts.width, image.facts.height]),
                "fingerprint": np.frombuffer(image.facts.fingerprint or b"", np.uint8),
            }
        self.cache.put_features(entries)


def current_hash(file: ImageFile) -> str | None:
    """Of what the file holds now, if it can be read."""
    try:
        return content_hash(read_image_bytes(file.root, file.path))
    except UnreadableImage:
        return None


def _entry_key(features_key: str, content: str | None, view: View) -> str:
    return hashlib.sha256(repr((features_key, content, tuple(view))).encode()).hexdigest()[:40]


def _map_beside_gpu() -> Callable[..., Iterator[Any]]:
    """Threads feed a GPU. Without one, the other cores are busy with their own shards."""
    return helper_threads().map if current_device().is_gpu else map
