"""The joint softmax as a file of a run."""

import json

import numpy as np
import safetensors.numpy
import torch

from mining.catalog import schema
from mining.catalog.layout import StoredRun
from mining.finetuning.softmax import JointSoftmax

_CATEGORIES = "categories"


def load_softmax(run: StoredRun) -> tuple[JointSoftmax, list[str]]:
    """And the categories that are its first classes. Any class after them is the reference."""
    arrays = run.arrays(schema.SOFTMAX_FILE)
    categories = json.loads(arrays.pop(_CATEGORIES).tobytes())
    return JointSoftmax(**{name: torch.tensor(array) for name, array in arrays.items()}), categories


def stored_softmax(state: dict[str, torch.Tensor], categories: list[str]) -> bytes:
    arrays = {name: value.numpy() for name, value in state.items()}
    return safetensors.numpy.save(arrays | {_CATEGORIES: np.frombuffer(json.dumps(categories).encode(), np.uint8)})
