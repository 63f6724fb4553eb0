"""Storing a fitted method as plain arrays, and bringing it back. Loading runs no code from the catalog."""

import numpy as np
import safetensors.numpy
from upath import UPath

from mining.catalog.layout import StoredRun
from mining.catalog.schema import DETECTORS_FILE, PATTERNS_FILE, SHARED_FILE
from mining.errors import InputError
from mining.features.backbone import Backbone
from mining.features.cache import FeatureCache
from mining.features.embedder import Embedder
from mining.miners import create_miner
from mining.miners.base import Arrays
from mining.miners.model import Model
from mining.storage import write_whole


def save_model(model: Model, folder: UPath) -> None:
    for file, arrays in (SHARED_FILE, model.shared), (DETECTORS_FILE, model.detectors):
        contiguous = {name: np.array(array, order="C") for name, array in arrays.items()}
        write_whole(folder / file, safetensors.numpy.save(contiguous))


def load_model(run: StoredRun) -> Model:
    """Pattern i of the model is row i of the run's patterns table."""
    method = run.row["method"]
    miner = create_miner(method, run.settings.methods.get(method))
    categories = run.table(PATTERNS_FILE)["category"].to_pylist()
    return Model(miner, _load(run.folder / SHARED_FILE), _load(run.folder / DETECTORS_FILE), categories)


def load_embedder(run: StoredRun) -> Embedder:
    """The backbone that the run's detectors were fitted on."""
    backbone = Backbone.resolve(run.settings.backbone)
    if backbone.weights_digest != run.row["weights_digest"]:
        raise InputError(f"The weights of {backbone.settings.name} are not those that run {run.run_id} was mined with.")
    return Embedder(backbone, FeatureCache.from_environment())


def _load(file: UPath) -> Arrays:
    try:
        return safetensors.numpy.load(file.read_bytes())
    except safetensors.SafetensorError as error:
        raise InputError(f"The catalog is damaged: cannot read {file} ({error}).") from error
