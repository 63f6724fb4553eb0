"""A model cut at one layer, whose output is read as a map. How to read it is found by trying, and checked."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import timm
import torch
from torch import nn

from mining.errors import InputError
from mining.features.maps import Layout
from mining.features.models import build_model
from mining.settings import BackboneSettings

_IMAGENET = {"mean": timm.data.IMAGENET_DEFAULT_MEAN, "std": timm.data.IMAGENET_DEFAULT_STD}
_CLASSIFIERS = ("aux", "fc", "head", "classifier")
_UNKNOWN = Layout(stride=1, channels=0, cell=None)
_PROBE_SIDE = 128  # pixels: enough for a few cells at any usual stride, and quick


class _LayerReached(Exception):
    """Carries a layer's output past the later layers. Unlike a shared attribute, this is safe between threads."""


def _stop(_layer: nn.Module, _inputs: object, output: object) -> None:
    raise _LayerReached(output)


class Network(nn.Module):
    """Differentiable, in float32: RGB in 0..255, [images, height, width, 3], to feature maps and pooled vectors."""

    mean: torch.Tensor
    std: torch.Tensor

    def __init__(self, backbone: BackboneSettings, weights: Path) -> None:
        super().__init__()
        self.model: Any = build_model(backbone, weights)
        config = getattr(self.model, "pretrained_cfg", _IMAGENET)
        self.register_buffer("mean", 255 * torch.tensor(config["mean"]))
        self.register_buffer("std", 255 * torch.tensor(config["std"]))
        fixed = config.get("fixed_input_size") and not getattr(self.model, "dynamic_img_size", False)
        # torchvision's transformers that take one size only say so by `image_size` or `partition_size`.
        fixed = fixed or hasattr(self.model, "image_size") or hasattr(self.model, "partition_size")
        self.only_side: int | None = backbone.image_size if fixed else None
        self.layout, self._channels_last = _UNKNOWN, False
        self.layer: str | None = None
        self._find_map(backbone)

    def forward(self, pixels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """[images, rows, columns, channels] and [images, channels]."""
        return self._as_map(self._output(pixels), pixels)

    def _as_map(self, output: torch.Tensor, pixels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        if output.dim() == 4:
            maps = output if self._channels_last else output.permute(0, 2, 3, 1)
            return maps, maps.float().mean((1, 2))
        side = math.isqrt(output.shape[1] - getattr(self.model, "num_prefix_tokens", 0))
        cell = self.layout.cell
        rows, columns = (-(-length // cell) for length in pixels.shape[1:3]) if cell else (side, side)
        maps = output[:, output.shape[1] - rows * columns :].unflatten(1, (rows, columns))
        has_class_token = output.shape[1] > rows * columns and _has_class_token(self.model)
        return maps, output[:, 0] if has_class_token else maps.float().mean((1, 2))

    def _output(self, pixels: torch.Tensor) -> torch.Tensor:
        inputs = ((pixels - self.mean) / self.std).permute(0, 3, 1, 2)
        if self.only_side and inputs.shape[2:] != (self.only_side, self.only_side):
            inputs = nn.functional.interpolate(inputs, self.only_side, mode="bilinear")
        inputs = inputs.to(next(self.model.parameters()).dtype)
        try:
            output = getattr(self.model, "forward_features", self.model)(inputs)
        except _LayerReached as reached:
            output = reached.args[0]
        else:
            if self.layer:
                raise ValueError("that layer lies beyond the last map")
        return output[0] if isinstance(output, tuple | list) else output  # some layers pass their class token beside

    @torch.no_grad()
    def _find_map(self, backbone: BackboneSettings) -> None:
        """Cut the model at the first candidate layer that gives a true map."""
        fault = ""
        for layer in [backbone.layer] if backbone.layer else _default_layers(self.model):
            self.layer = layer
            hook = _find_layer(self.model, layer).register_forward_hook(_stop) if layer else None
            try:
                self._learn_layout(self.only_side or _PROBE_SIDE)
                return
            except (RuntimeError, AssertionError, ValueError) as error:  # models check sizes with any of these
                fault = str(error).strip().partition("\n")[0]
                if hook:
                    hook.remove()
        raise InputError(
            f"{backbone.name} gives no feature map at {backbone.layer or 'its last layer'} for --image-size "
            f"{backbone.image_size} ({fault}). Choose another --layer, size or backbone."
        )

    def _learn_layout(self, side: int) -> None:
        """From how the output answers to known pixels: the order of its axes, and the size of a cell."""
        pixels = _corner_probes(side)
        self.layout, self._channels_last = _UNKNOWN, False
        output = self._output(pixels)
        if output.dim() not in (3, 4):
            raise ValueError(f"the output has the shape {tuple(output.shape[1:])}")
        if output.dim() == 4:
            _, first, second, third = output.shape
            stated = getattr(self.model, "output_fmt", "") == "NHWC"
            self._channels_last = first == second and (second != third or stated)
        maps = self._as_map(output, pixels)[0]
        _check_places(maps)
        cell = None if self.only_side else _cell(self.model, side, maps.shape[1], is_sequence=output.dim() == 3)
        self.layout = Layout(cell or side / maps.shape[1], maps.shape[3], cell)


def _cell(model: nn.Module, side: int, cells: int, is_sequence: bool) -> int | None:
    """The stride that gives so many cells. A sequence of tokens has a known shape only if they are plain patches."""
    if not is_sequence:
        return 2 ** math.floor(math.log2(side / cells) + 0.01)  # unpadded convolutions lose some cells
    patch = getattr(getattr(model, "patch_embed", None), "patch_size", None)
    return patch[0] if isinstance(patch, tuple) and -(-side // patch[0]) == cells else None


def _corner_probes(side: int) -> torch.Tensor:
    """A grey image; the same with noise in its top right corner; and with noise in its bottom left one."""
    pixels, corner = torch.full((3, side, side, 3), 128.0), side // 3
    noise = 255 * torch.rand(corner, corner, 3, generator=torch.Generator().manual_seed(0)).round()
    pixels[1, :corner, -corner:] = pixels[2, -corner:, :corner] = noise
    return pixels


def _check_places(maps: torch.Tensor) -> None:
    """Raise unless the maps of `_corner_probes` change where the pixels do."""
    rows, columns = maps.shape[1:3]
    if rows != columns or rows < 2:
        raise ValueError(f"a square image gives {rows} x {columns} cells")
    changes = (maps[1:] - maps[:1]).double().norm(dim=-1)
    changes /= changes.sum(dim=(1, 2), keepdim=True)
    lead = changes[0] - changes[1]
    if lead.triu(1).sum() <= lead.tril(-1).sum():  # false for NaN, which embedding reports as such
        raise ValueError("its cells do not follow the image's places")


def _has_class_token(model: nn.Module) -> bool:
    return any(getattr(model, name, None) is not None for name in ("cls_token", "class_token"))


def _default_layers(model: nn.Module) -> Sequence[str | None]:
    """The last layers that may have a map, before any closing max-pool. None stands for timm's own choice."""
    trunk = getattr(model, "features", None)
    if isinstance(trunk, nn.Sequential):
        layers = [name for name, layer in trunk.named_children() if not isinstance(layer, nn.MaxPool2d)]
        if len(layers) < len(trunk) or not hasattr(model, "forward_features"):
            return [f"features.{layers[-1]}"]
    if hasattr(model, "forward_features"):
        return [None, *_stages(model)[-1:]]
    # The rest of torchvision: the last part that has weights and is no classifier.
    parts = [name for name, part in model.named_children() if list(part.parameters())]
    return [name for name in reversed(parts) if not name.lower().startswith(_CLASSIFIERS)][:1]


def _stages(model: nn.Module) -> list[str]:
    return [entry["module"] for entry in getattr(model, "feature_info", [])] or list(dict(model.named_children()))


def _find_layer(model: nn.Module, name: str) -> nn.Module:
    try:
        return model.get_submodule(name)
    except AttributeError:
        raise InputError(f"The backbone has no layer {name!r}. Its stages are {', '.join(_stages(model))}.") from None
