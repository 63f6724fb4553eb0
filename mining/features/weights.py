"""Finding a backbone's weights, and naming them by their content."""

import atexit
import difflib
import hashlib
import tempfile
from functools import cache
from pathlib import Path

import huggingface_hub
import timm
import torch
import torchvision
from upath import UPath

from mining.errors import InputError
from mining.io.storage import is_local
from mining.settings import BackboneSettings

TORCHVISION_PREFIX = "torchvision/"
_HUB_FILE = "model.safetensors"


def weights_file(backbone: BackboneSettings) -> Path:
    """The user's file, or the hub's. Once the hub's is cached, no request is made."""
    _check_name(backbone.name)
    if backbone.weights:
        file = UPath(backbone.weights)
        if not file.is_file():
            raise InputError(f"The weights file {file} does not exist.")
        return Path(backbone.weights) if is_local(file) else _downloaded(file)
    try:
        if backbone.name.startswith(TORCHVISION_PREFIX):
            return _torchvision_file(backbone.name.removeprefix(TORCHVISION_PREFIX))
        return _hub_file(backbone.name)
    except InputError:
        raise
    except Exception as error:  # each HTTP client has errors of its own, with no common base
        raise InputError(
            f"Could not download the weights of {backbone.name} ({str(error).strip().splitlines()[0]}). "
            "Check the connection, or name a local file with --weights."
        ) from error


def weights_digest(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


@cache
def _downloaded(file: UPath) -> Path:
    """From an object store, where a fine-tuned run keeps its weights if the catalog is there."""
    folder = tempfile.TemporaryDirectory(prefix="fieldmark-weights-")
    atexit.register(folder.cleanup)
    file.fs.get_file(file.path, str(copy := Path(folder.name, file.name)))
    return copy


def _check_name(name: str) -> None:
    from_torchvision = [TORCHVISION_PREFIX + model for model in torchvision.models.list_models(torchvision.models)]
    if name in from_torchvision or (timm.is_model(name) and ("." not in name or _has_tag(name))):
        return
    similar = difflib.get_close_matches(name, timm.list_pretrained() + from_torchvision)
    hint = f" Did you mean {' or '.join(similar)}?" if similar else ""
    raise InputError(f"Unknown backbone {name!r}: it is not a timm model or torchvision/NAME.{hint}")


def _has_tag(name: str) -> bool:
    try:
        return timm.get_pretrained_cfg(name) is not None
    except RuntimeError:
        return False


def _hub_file(name: str) -> Path:
    config = timm.get_pretrained_cfg(name)
    if config is None or not config.hf_hub_id:
        raise InputError(f"The backbone {name} has no published weights. Name a local file with --weights.")
    cached = huggingface_hub.try_to_load_from_cache(config.hf_hub_id, _HUB_FILE)
    if isinstance(cached, str):
        return Path(cached)
    huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY = True  # or the request would describe this machine's tools
    return Path(huggingface_hub.hf_hub_download(config.hf_hub_id, _HUB_FILE))


def _torchvision_file(name: str) -> Path:
    url = torchvision.models.get_model_weights(name)["DEFAULT"].url
    torch.hub.load_state_dict_from_url(url, weights_only=True)
    return Path(torch.hub.get_dir(), "checkpoints", Path(url).name)
