"""CIFAR-10 as distributed, in Python or binary batches. An image's path is BATCH/INDEX.png."""

import io
import pickle
import posixpath
import re
from functools import lru_cache
from typing import Any

import numpy as np
from PIL import Image

from mining.collection import stored
from mining.collection.listing import Listing, Row, SourceOptions
from mining.collection.source import Source
from mining.errors import InputError

_BATCH = re.compile(r"(?:.*/)?(?:data_batch_\d+|test_batch)(?:\.bin)?")
_ENTRY = re.compile(rf"(?P<batch>{_BATCH.pattern})/(?P<index>\d+)\.png")

_SIDE = 32
_IMAGE_BYTES = 3 * _SIDE**2
_CLASSES = ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"]


def read(source: Source, options: SourceOptions) -> Listing | None:
    batches = list(filter(_BATCH.fullmatch, source.candidates("")))
    if not batches:
        return None
    folder = posixpath.dirname(batches[0])  # With both distributions unpacked, each image would count twice.
    names = _class_names(source, folder)
    rows = []
    for batch in batches:
        if posixpath.dirname(batch) == folder:
            labels, _ = _load(source.location(batch))
            if not all(0 <= label < len(names) for label in labels):
                raise source.error(batch, f"has labels outside the {len(names)} classes. Download it again.")
            split = "test" if posixpath.basename(batch).startswith("test") else "train"
            rows += [Row(f"{batch}/{index:05}.png", names[label], split) for index, label in enumerate(labels)]
    return Listing(rows, "the batches", category_ids={name: str(label) for label, name in enumerate(names)})


def entry_as_png(root: str, path: str) -> bytes | None:
    """None if the path does not lead into a batch."""
    if "_batch" not in path or not (entry := _ENTRY.fullmatch(path)):
        return None
    batch, index = stored.join(root, entry["batch"]), int(entry["index"])
    if stored.is_folder(batch):
        return None
    pixels = _cached_pixels(batch, stored.stored_file(batch))
    if index >= len(pixels):
        raise FileNotFoundError(index)
    stream = io.BytesIO()
    Image.fromarray(pixels[index].transpose(1, 2, 0)).save(stream, "PNG", compress_level=0)
    return stream.getvalue()


@lru_cache(maxsize=6)
def _cached_pixels(batch: str, version: object) -> np.ndarray:
    return _load(batch)[1]


def _class_names(source: Source, folder: str) -> list[str]:
    text, pickled = posixpath.join(folder, "batches.meta.txt"), posixpath.join(folder, "batches.meta")
    if source.has(text):
        return source.read_lines(text)
    content = _unpickle(source.location(pickled)) if source.has(pickled) else {}
    return list(map(_as_text, content.get("label_names", _CLASSES)))


def _load(batch: str) -> tuple[list[int], np.ndarray]:
    try:
        if batch.endswith(".bin"):
            records = np.frombuffer(stored.read_file(batch), np.uint8).reshape(-1, 1 + _IMAGE_BYTES)
            labels, pixels = records[:, 0].tolist(), records[:, 1:]
        else:
            content = _unpickle(batch)
            labels, pixels = list(map(int, content["labels"])), np.frombuffer(content["data"].buffer(), np.uint8)
        return labels, pixels.reshape(len(labels), 3, _SIDE, _SIDE)
    except InputError:
        raise
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{batch} is not a whole CIFAR-10 batch. Download it again.") from error


def _as_text(value: str | bytes) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _unpickle(path: str) -> dict[str, Any]:
    data = stored.read_file(path)
    try:
        content = _DataUnpickler(io.BytesIO(data), encoding="bytes").load()
        return {_as_text(key): value for key, value in content.items()}
    except Exception as error:  # A damaged pickle can raise any type.
        raise InputError(f"{path} is not a CIFAR-10 file ({error}). Download it again.") from error


class _InertArray:
    """Stands in for NumPy's constructors, and only keeps what they would have been given."""

    def __init__(self, *arguments: Any) -> None:
        self.parts = arguments

    def __setstate__(self, state: tuple) -> None:
        self.parts = state

    def buffer(self) -> bytes | bytearray:
        return max((part for part in self.parts if isinstance(part, bytes | bytearray)), key=len)


class _DataUnpickler(pickle.Unpickler):
    """Imports and calls nothing that the file names."""

    def find_class(self, module: str, name: str) -> Any:
        if module.split(".")[0] == "numpy" and name in ("_reconstruct", "_frombuffer", "ndarray", "dtype"):
            return _InertArray
        if (module, name) == ("_codecs", "encode"):  # How Python 3 writes bytes in old protocols.
            return lambda text, encoding: text.encode("latin-1")
        raise pickle.UnpicklingError(f"it asks to run {module}.{name}")
