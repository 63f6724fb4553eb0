"""Storing a fitted method as plain arrays, and bringing it back. Loading runs no code from the catalog."""

import copy
import json
import os
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import safetensors.numpy
from upath import UPath

from mining.audit.checks import Checks, from_details
from mining.audit.overlay import Overlay
from mining.catalog.layout import StoredRun
from mining.catalog.run_settings import stored_view_plan
from mining.catalog.schema import AUDIT_KINDS, DETECTORS_FILE, OVERLAYS_FILE, PATTERNS_FILE, SHARED_FILE, WEIGHTS_FILE
from mining.catalog.trust import check_may_open
from mining.errors import InputError
from mining.features.backbone import SIFT, Backbone
from mining.features.cache import FeatureCache
from mining.features.device import best_device, once_per_device
from mining.features.embedder import Embedder
from mining.features.maps import Arrays, grouped_arrays, ungrouped_arrays
from mining.features.network import Network
from mining.features.onednn import unfuse_attention
from mining.features.views import in_tiles
from mining.features.weights import weights_digest, weights_file
from mining.io.storage import absolute, write_whole
from mining.miners import create_miner
from mining.miners.base import Differentiable
from mining.miners.model import Model
from mining.targets import WHOLE_COLLECTION


def save_model(model: Model, folder: UPath) -> None:
    _save(model.shared, folder / SHARED_FILE)
    _save(model.detectors, folder / DETECTORS_FILE)


def save_overlays(overlays: Sequence[Overlay], folder: UPath) -> None:
    if overlays:
        _save(ungrouped_arrays([overlay.as_arrays() for overlay in overlays]), folder / OVERLAYS_FILE)


def _save(arrays: Arrays, file: UPath) -> None:
    write_whole(file, safetensors.numpy.save({name: np.array(array, order="C") for name, array in arrays.items()}))


def load_model(run: StoredRun) -> Model:
    """Pattern i of the model is row i of the run's patterns table. The audit's patterns, which follow, are left out."""
    method = run.row["method"]
    miner = create_miner(method, run.settings.methods.get(method))
    mined = run.table(PATTERNS_FILE).filter(~pc.field("kind").isin(AUDIT_KINDS))
    targets = mined["category"].fill_null(WHOLE_COLLECTION).to_pylist()
    return Model(miner, run.arrays(SHARED_FILE), run.arrays(DETECTORS_FILE), targets)


def load_checks(run: StoredRun, patterns: pa.Table) -> Checks:
    """For rows of the patterns table that the run's audit made."""
    stored = grouped_arrays(run.arrays(OVERLAYS_FILE)) if OVERLAYS_FILE in run.files else []
    checks = [from_details(json.loads(details)) for details in patterns["details"].to_pylist()]
    return Checks(list(map(Overlay.from_arrays, stored)), checks)


def load_embedder(run: StoredRun, weights: str | os.PathLike[str] | None = None) -> Embedder:
    """The backbone that the run's detectors were fitted on. `weights` is where its file lies now."""
    settings = run.settings.backbone
    if WEIGHTS_FILE in run.files:
        settings = settings.model_copy(update={"weights": str(run.folder / WEIGHTS_FILE)})
    elif weights is not None and _holds_weights_of(run, weights):
        settings = settings.model_copy(update={"weights": str(absolute(weights))})
    elif settings.weights:
        check_may_open(run.folder, settings.weights, "--weights")
    backbone = Backbone.resolve(settings, stored_view_plan(run.row), run.row["weights_digest"])
    return Embedder(backbone, FeatureCache.from_environment())


def _holds_weights_of(run: StoredRun, file: str | os.PathLike[str]) -> bool:
    settings = run.settings.backbone.model_copy(update={"weights": str(absolute(file))})
    return run.row["weights_digest"] != SIFT and weights_digest(weights_file(settings)) == run.row["weights_digest"]


def load_network(run: StoredRun) -> Differentiable:
    """The run's backbone in float32, which gradients need."""
    backbone = load_embedder(run).backbone
    if backbone.weights_digest == SIFT:
        raise InputError("Dense SIFT is not a network.")
    network = Network(backbone.settings, weights_file(backbone.settings)).requires_grad_(False)
    unfuse_attention(network.model)
    on_device = once_per_device(lambda: copy.deepcopy(network).to(best_device()))
    return lambda pixels: in_tiles(on_device(), backbone.plan.tiles, pixels)
