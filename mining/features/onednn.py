"""Matrix products through oneDNN, as torch's own compiler makes them. Its default, MKL, is slower on AMD."""

from functools import cached_property

import torch
from torch import nn

from mining.features.device import inference_dtype

_USUAL_ROWS = 1024  # a hint for the layout; any number of rows works
_MOST_UNFUSED_PATCHES = 600  # above this, the scores of all pairs no longer stay in the cache
_AVAILABLE = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")
# A job's precision also holds on a node that joins it later, and may be one that oneDNN cannot compute there.
_PRECISIONS = [torch.float32] * _AVAILABLE + [torch.bfloat16] * (_AVAILABLE and torch.cpu._is_avx512_bf16_supported())


def dots(tokens: torch.Tensor, probes: torch.Tensor) -> torch.Tensor:
    """`tokens @ probes.T`, without a gradient."""
    if tokens.is_cpu and tokens.dtype in _PRECISIONS and tokens.numel() and probes.numel():
        return _linear(tokens.contiguous(), probes.contiguous(), None)
    return tokens @ probes.T


def _linear(inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")


class _PackedForward:
    def __init__(self, layer: nn.Linear) -> None:
        self._layer = layer

    @cached_property
    def _weight(self) -> torch.Tensor:
        """On first use, since a classifier's layers are large and never run."""
        return torch.ops.mkldnn._reorder_linear_weight(self._layer.weight, _USUAL_ROWS)

    def __call__(self, inputs: torch.Tensor) -> torch.Tensor:
        return _linear(inputs, self._weight, self._layer.bias)


def pack_linear_layers(model: nn.Module, precision: torch.dtype) -> None:
    """Lays their weights out once, and not at every call. For inference on a CPU only; does nothing unless x86."""
    if precision in _PRECISIONS:
        for layer in model.modules():
            if type(layer) is nn.Linear:
                layer.forward = _PackedForward(layer)  # type: ignore[assignment]


def unfuse_attention(model: nn.Module) -> None:
    """Without AMX, torch's fused attention is no faster in bfloat16 than in float32. Plain products are."""
    patches = getattr(getattr(model, "patch_embed", None), "num_patches", None)
    few = patches is not None and patches <= _MOST_UNFUSED_PATCHES
    if few and inference_dtype() == torch.bfloat16 and not torch.cpu._is_amx_tile_supported():
        for layer in model.modules():
            if hasattr(layer, "fused_attn"):
                layer.fused_attn = False  # type: ignore[assignment]
