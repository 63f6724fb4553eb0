"""A timm or torchvision model with the weights of a file."""

import re
from pathlib import Path
from typing import Any

import timm
import torch
import torchvision
from torch import nn

from mining.errors import InputError
from mining.features.weights import TORCHVISION_PREFIX
from mining.settings import BackboneSettings

_RESIZABLE_TRANSFORMERS = ["vision_transformer", "deit", "eva"]
# torchvision makes these two adjustments only when it downloads the weights itself.
_SCALES_ITS_INPUT = ("googlenet", "inception_v3")
_OLD_DENSENET_NAME = re.compile(r"(denselayer\d+\.[a-z]+)\.([12]\.)")  # norm.1.weight is now norm1.weight


def build_model(backbone: BackboneSettings, weights: Path) -> nn.Module:
    """In evaluation mode. A file that lacks any of the model's weights is refused."""
    try:
        state = timm.models.load_state_dict(str(weights), weights_only=True)
        build = _build_torchvision if backbone.name.startswith(TORCHVISION_PREFIX) else _build_timm
        return build(backbone, state).eval()
    except Exception as error:  # a file of the wrong kind can fail in any layer of the loaders
        raise InputError(f"Could not load {weights} as weights of {backbone.name}: {str(error)[:300]}") from error


def _build_torchvision(backbone: BackboneSettings, state: dict[str, torch.Tensor]) -> nn.Module:
    name = backbone.name.removeprefix(TORCHVISION_PREFIX)
    options = {"transform_input": True, "init_weights": False} if name in _SCALES_ITS_INPUT else {}
    model = torchvision.models.get_model(name, **options)
    model.load_state_dict({_OLD_DENSENET_NAME.sub(r"\1\2", key): value for key, value in state.items()})
    return model


def _build_timm(backbone: BackboneSettings, state: dict[str, torch.Tensor]) -> nn.Module:
    config = timm.get_pretrained_cfg(backbone.name) or timm.models.PretrainedCfg()
    sizing: dict[str, Any] = {"img_size": backbone.image_size} if config.fixed_input_size else {}
    if timm.models.is_model_in_modules(backbone.name, _RESIZABLE_TRANSFORMERS):
        sizing |= {"dynamic_img_size": True, "dynamic_img_pad": True}
    # timm checks that every weight is in the file only when the class counts agree, so take the file's count.
    head = config.classifier if isinstance(config.classifier, str) else (config.classifier or ("",))[0]
    classes = len(state.get(f"{head}.weight", ()))
    overlay = {"state_dict": state, "num_classes": classes}
    model: Any = timm.create_model(backbone.name, True, pretrained_cfg_overlay=overlay, num_classes=classes, **sizing)
    del model.pretrained_cfg["state_dict"]
    return model
