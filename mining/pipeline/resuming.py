"""Checkpoints: finished steps of a job, kept in the catalog until the job has published everything.

A checkpoint is named by all that it was made from, so it is never stale. A job only ever copies from here, so
checkpoints may vanish at any time, as when the same job finishes elsewhere.
"""

import hashlib
import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from upath import UPath

from mining.features.cache import FeatureCache
from mining.features.maps import Arrays
from mining.io.digests import digest

Result = tuple[Arrays, Any]  # arrays, and anything that JSON can hold
_HEADER = "/header"


@dataclass(frozen=True)
class Checkpoints:
    store: FeatureCache  # which checks what it reads, so a damaged checkpoint is made again
    basis: str  # what all results were made from

    @staticmethod
    def in_folder(folder: UPath, features_key: str) -> "Checkpoints":
        return Checkpoints.in_cache(FeatureCache(folder, budget_bytes=sys.maxsize), features_key)

    @staticmethod
    def in_cache(store: FeatureCache, features_key: str) -> "Checkpoints":
        return Checkpoints(store, digest(features_key, _code_digest()))

    def also_from(self, *inputs: object) -> "Checkpoints":
        return Checkpoints(self.store, digest(self.basis, inputs))

    def load_or_make(self, make: Callable[[], Result], is_valid: Callable[[Result], bool] = lambda _: True) -> Result:
        """The stored result if there is a valid one. Otherwise that of `make`, which is stored."""
        if (stored := self.store.get(self.basis)) is not None:
            names, rest = json.loads(stored[_HEADER].tobytes())
            if is_valid(result := ({name: stored[name] for name in names}, rest)):
                return result
        arrays, rest = make()
        arrays = {name: np.array(array, order="C") for name, array in arrays.items()}
        header = json.dumps([list(arrays), rest], default=np.generic.item).encode()
        self.store.put(self.basis, arrays | {_HEADER: np.frombuffer(header, np.uint8)})
        return arrays, rest


def arrays_digest(arrays: Arrays) -> str:
    contents = {name: hashlib.sha256(array.tobytes()).hexdigest() for name, array in arrays.items()}
    return digest(contents, {name: (array.shape, array.dtype.str) for name, array in arrays.items()})


@cache
def _code_digest() -> str:
    """Two installs from git can differ under one version number."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return digest(version("fieldmark"), [hashlib.sha256(source.read_bytes()).hexdigest() for source in sources])
