"""Finished pieces of a job, kept in the catalog until the job has published everything.

A piece is named by all that it was made from, so it is never stale. A job only ever copies from here, so pieces
may vanish at any time, as when the same job finishes elsewhere.
"""

import contextlib
import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from upath import UPath

import mining
from mining.io.digests import digest
from mining.io.storage import write_whole
from mining.miners.base import Arrays

Piece = tuple[Arrays, Any]  # arrays, and anything that JSON can hold
_HEADER = "/header"


@dataclass(frozen=True)
class Checkpoints:
    folder: UPath
    basis: str  # what all pieces were made from

    @staticmethod
    def open(folder: UPath, features_key: str) -> "Checkpoints":
        return Checkpoints(folder, digest(features_key, _code_digest()))

    def also_from(self, *inputs: object) -> "Checkpoints":
        return Checkpoints(self.folder, digest(self.basis, inputs))

    def piece(self, make: Callable[[], Piece], still_true: Callable[[Piece], bool] = lambda piece: True) -> Piece:
        path = self.folder / f"{self.basis}.piece"
        with contextlib.suppress(OSError, safetensors.SafetensorError):
            stored = safetensors.numpy.load(path.read_bytes())
            names, rest = json.loads(stored[_HEADER].tobytes())
            if still_true(piece := ({name: stored[name] for name in names}, rest)):
                return piece
        arrays, rest = make()
        arrays = {name: np.array(array, order="C") for name, array in arrays.items()}
        header = json.dumps([list(arrays), rest], default=np.generic.item).encode()
        with contextlib.suppress(OSError):  # that costs time after an interruption, not this job
            write_whole(path, safetensors.numpy.save(arrays | {_HEADER: np.frombuffer(header, np.uint8)}))
        return arrays, rest


def arrays_digest(arrays: Arrays) -> str:
    contents = {name: hashlib.sha256(array.tobytes()).hexdigest() for name, array in arrays.items()}
    return digest(contents, {name: (array.shape, array.dtype.str) for name, array in arrays.items()})


@cache
def _code_digest() -> str:
    """Two installs from git can differ under one version number."""
    sources = sorted(Path(mining.__file__).parent.rglob("*.py"))
    return digest(version("fieldmark"), [hashlib.sha256(source.read_bytes()).hexdigest() for source in sources])
