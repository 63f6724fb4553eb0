"""A timm or torchvision model, cut at one layer."""

from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
import torchvision
from torch import nn

from mining.errors import InputError
from mining.features.device import best_device, inference_dtype
from mining.features.maps import Features
from mining.features.onednn import pack_linear_layers, unfuse_attention
from mining.features.weights import TORCHVISION_PREFIX
from mining.settings import BackboneSettings

_RESIZABLE_TRANSFORMERS = ["vision_transformer", "deit", "eva"]
_IMAGENET = {"mean": timm.data.IMAGENET_DEFAULT_MEAN, "std": timm.data.IMAGENET_DEFAULT_STD}


class _LayerReached(Exception):
    """Carries a layer's output past the later layers. Unlike a shared attribute, this is safe between threads."""


def _stop(_layer: nn.Module, _inputs: object, output: torch.Tensor) -> None:
    raise _LayerReached(output)


class Network(nn.Module):
    """Differentiable, in float32: RGB in 0..255, [images, side, side, 3], to feature maps and pooled vectors."""

    mean: torch.Tensor
    std: torch.Tensor

    def __init__(self, backbone: BackboneSettings, weights: Path) -> None:
        super().__init__()
        self.model: Any = _build(backbone, weights).eval()
        config = getattr(self.model, "pretrained_cfg", _IMAGENET)
        self.register_buffer("mean", 255 * torch.tensor(config["mean"]))
        self.register_buffer("std", 255 * torch.tensor(config["std"]))
        resizable = not config.get("fixed_input_size") or getattr(self.model, "dynamic_img_size", False)
        self.only_side = None if resizable else backbone.image_size
        self.layer = backbone.layer or _default_layer(self.model)
        if self.layer is not None:
            _find_layer(self.model, self.layer).register_forward_hook(_stop)

    def forward(self, pixels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        inputs = ((pixels - self.mean) / self.std).permute(0, 3, 1, 2)
        if self.only_side not in (None, inputs.shape[-1]):
            inputs = nn.functional.interpolate(inputs, self.only_side, mode="bilinear")
        inputs = inputs.to(next(self.model.parameters()).dtype)
        try:
            output = getattr(self.model, "forward_features", self.model)(inputs)
        except _LayerReached as reached:
            output = reached.args[0]
        return self._as_map(output)

    def _as_map(self, output: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        if output.dim() == 3:
            prefix = getattr(self.model, "num_prefix_tokens", 0)
            side = round((output.shape[1] - prefix) ** 0.5)
            maps = output[:, prefix:].unflatten(1, (side, side))
            if getattr(self.model, "cls_token", None) is not None:
                return maps, output[:, 0]
        elif output.dim() == 4:
            maps = output if getattr(self.model, "output_fmt", "") == "NHWC" else output.permute(0, 2, 3, 1)
        else:
            raise InputError(f"The layer {self.layer} gives no feature map. Choose an earlier one with --layer.")
        return maps, maps.float().mean((1, 2))


class NetworkExtractor:
    """A `Network` tuned for inference on this machine."""

    def __init__(self, network: Network) -> None:
        self.network = network.to(best_device())
        network.model.to(dtype=inference_dtype(), memory_format=torch.channels_last)
        if best_device().type == "cpu":
            pack_linear_layers(network.model)
            unfuse_attention(network.model)
        # On a CPU each core embeds its own batches, and small ones stay in that core's cache.
        self.batch_size = 64 if best_device().type == "cuda" else 4

    @torch.inference_mode()
    def __call__(self, pixels: np.ndarray) -> Features:
        outputs = self.network(torch.from_numpy(pixels).to(best_device()))
        return Features(*(output.to(torch.float16).contiguous().cpu().numpy() for output in outputs))


def _build(backbone: BackboneSettings, weights: Path) -> nn.Module:
    try:
        state = timm.models.load_state_dict(str(weights), weights_only=True)
        if backbone.name.startswith(TORCHVISION_PREFIX):
            model = torchvision.models.get_model(backbone.name.removeprefix(TORCHVISION_PREFIX))
            model.load_state_dict(state)
            return model
        return _build_timm(backbone, state)
    except Exception as error:  # a file of the wrong kind can fail in any layer of the loaders
        raise InputError(f"Could not load {weights} as weights of {backbone.name}: {str(error)[:300]}") from error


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


def _default_layer(model: nn.Module) -> str | None:
    """The last layer that still has a map, and before a closing max-pool. None stands for timm's own choice."""
    trunk = getattr(model, "features", None)
    if isinstance(trunk, nn.Sequential):
        layers = [name for name, layer in trunk.named_children() if not isinstance(layer, nn.MaxPool2d)]
        return None if len(layers) == len(trunk) and hasattr(model, "forward_features") else f"features.{layers[-1]}"
    if hasattr(model, "forward_features"):
        return None
    if hasattr(model, "layer4"):
        return "layer4"
    raise InputError("This backbone has no default layer. Name one with --layer.")


def _find_layer(model: nn.Module, name: str) -> nn.Module:
    try:
        return model.get_submodule(name)
    except AttributeError:
        stages = [entry["module"] for entry in getattr(model, "feature_info", [])] or dict(model.named_children())
        raise InputError(f"The backbone has no layer {name!r}. Its stages are {', '.join(stages)}.") from None
