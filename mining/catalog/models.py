"""Storing a fitted method as plain arrays, and bringing it back. Loading runs no code from the catalog."""

import os
from pathlib import Path

import numpy as np
import safetensors.numpy
from upath import UPath

from mining.catalog.layout import StoredRun
from mining.catalog.schema import DETECTORS_FILE, PATTERNS_FILE, SHARED_FILE, WEIGHTS_FILE
from mining.errors import InputError
from mining.features.backbone import SIFT, Backbone
from mining.features.cache import FeatureCache
from mining.features.device import best_device
from mining.features.embedder import Embedder
from mining.features.network import Network
from mining.features.onednn import unfuse_attention
from mining.features.weights import weights_digest, weights_file
from mining.io.storage import absolute, write_whole
from mining.miners import create_miner
from mining.miners.model import Model


def save_model(model: Model, folder: UPath) -> None:
    for file, arrays in (SHARED_FILE, model.shared), (DETECTORS_FILE, model.detectors):
        contiguous = {name: np.array(array, order="C") for name, array in arrays.items()}
        write_whole(folder / file, safetensors.numpy.save(contiguous))


def load_model(run: StoredRun) -> Model:
    """Pattern i of the model is row i of the run's patterns table."""
    method = run.row["method"]
    miner = create_miner(method, run.settings.methods.get(method))
    categories = run.table(PATTERNS_FILE)["category"].to_pylist()
    return Model(miner, run.arrays(SHARED_FILE), run.arrays(DETECTORS_FILE), categories)


def load_embedder(run: StoredRun, weights: str | os.PathLike[str] | None = None) -> Embedder:
    """The backbone that the run's detectors were fitted on. `weights` is where its file lies now."""
    settings = run.settings.backbone
    if WEIGHTS_FILE in run.files:
        settings = settings.model_copy(update={"weights": str(run.folder / WEIGHTS_FILE)})
    elif weights is not None and weights_digest(Path(weights).expanduser()) == run.row["weights_digest"]:
        settings = settings.model_copy(update={"weights": str(absolute(weights))})
    backbone = Backbone.resolve(settings)
    if backbone.weights_digest != run.row["weights_digest"]:
        raise InputError(f"The weights of {backbone.settings.name} are not those that run {run.run_id} was mined with.")
    return Embedder(backbone, FeatureCache.from_environment())


def load_network(run: StoredRun) -> Network:
    """The run's backbone in float32, which gradients need."""
    backbone = load_embedder(run).backbone
    if backbone.weights_digest == SIFT:
        raise InputError("Dense SIFT is not a network.")
    network = Network(backbone.settings, weights_file(backbone.settings)).requires_grad_(False)
    unfuse_attention(network.model)
    return network.to(best_device())
