"""Linear layers whose weights are laid out once for oneDNN, as torch's own compiler does, and not at every call."""

from functools import cached_property

import torch
from torch import nn

_USUAL_ROWS = 1024  # a hint for the layout; any number of rows works


class _PackedForward:
    def __init__(self, layer: nn.Linear) -> None:
        self._layer = layer

    @cached_property
    def _weight(self) -> torch.Tensor:
        """On first use, since a classifier's layers are large and never run."""
        return torch.ops.mkldnn._reorder_linear_weight(self._layer.weight, _USUAL_ROWS)

    def __call__(self, inputs: torch.Tensor) -> torch.Tensor:
        return torch.ops.mkldnn._linear_pointwise(inputs, self._weight, self._layer.bias, "none", [], "")


def pack_linear_layers(model: nn.Module) -> None:
    """For inference on a CPU only. Does nothing on one that is not x86."""
    if torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        for layer in model.modules():
            if type(layer) is nn.Linear:
                layer.forward = _PackedForward(layer)  # type: ignore[assignment]
