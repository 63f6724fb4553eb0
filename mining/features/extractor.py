"""A network tuned for inference on this machine, whose features are always finite."""

import threading
from collections.abc import Callable

import numpy as np
import torch

from mining.errors import InputError
from mining.features.device import best_device, inference_dtype
from mining.features.network import Network
from mining.features.onednn import pack_linear_layers, unfuse_attention

# Where an image's largest feature must lie, for float16 to hold it and for float32 to hold its square.
_HALF_RANGE, _SINGLE_RANGE = (1e-2, float(np.finfo(np.float16).max)), (1e-15, 1e15)


class NetworkExtractor:
    """Computes in the device's fast precision, and from the first overflow on in float32."""

    def __init__(self, build: Callable[[], Network]) -> None:
        self._build, self._rebuilding = build, threading.Lock()
        self.network = _tuned(build(), inference_dtype())
        self.layout = self.network.layout
        # On a CPU each core embeds its own batches, and small ones stay in that core's cache.
        self.batch_pixels = (64 if best_device().type == "cuda" else 4) * 224**2

    @torch.inference_mode()
    def __call__(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        network = self.network
        maps, pooled = network(torch.from_numpy(pixels).to(best_device()))
        largest = torch.maximum(maps.abs().flatten(1).amax(dim=1), pooled.abs().amax(dim=1)).float().cpu().numpy()
        if not np.isfinite(largest).all() and _precision(network) == torch.float16:
            self._use_float32()
            return self(pixels)
        if not _within(largest, _SINGLE_RANGE):
            raise InputError(
                f"The backbone's features reach {largest.max():.3g}, which cannot be computed with. "
                "Check its weights, or choose another --layer."
            )
        stored = torch.float16 if _within(largest, _HALF_RANGE) else torch.float32
        return maps.to(stored).contiguous().cpu().numpy(), pooled.to(stored).cpu().numpy()

    def _use_float32(self) -> None:
        with self._rebuilding, torch.inference_mode(False):
            if _precision(self.network) != torch.float32:
                self.network = _tuned(self._build(), torch.float32)


def _within(largest: np.ndarray, bounds: tuple[float, float]) -> bool:
    return bool(((largest == 0) | ((bounds[0] <= largest) & (largest <= bounds[1]))).all())


def _precision(network: Network) -> torch.dtype:
    return next(network.model.parameters()).dtype


def _tuned(network: Network, precision: torch.dtype) -> Network:
    network.to(best_device()).model.to(dtype=precision, memory_format=torch.channels_last)
    if best_device().type == "cpu":
        pack_linear_layers(network.model)
        unfuse_attention(network.model)
    return network
