"""A network tuned for inference on this machine, whose features are always finite."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from queue import SimpleQueue
from typing import Any

import numpy as np
import torch

from mining.errors import InputError
from mining.execution.devices import current_device
from mining.features.device import backbone_dtype
from mining.features.network import Network
from mining.features.onednn import pack_linear_layers, unfuse_attention

# Where an image's largest feature must lie, for float16 to hold it and for float32 to hold its square.
_HALF_RANGE, _SINGLE_RANGE = (1e-2, float(np.finfo(np.float16).max)), (1e-15, 1e15)
_CUDA_STREAMS = 2  # one batch is copied while the other is computed


class NetworkExtractor:
    """Computes on the device of the thread that made it: in its fast precision, and after an overflow in float32."""

    def __init__(self, build: Callable[[], Network]) -> None:
        self._build, self._rebuilding = build, threading.Lock()
        self._device = torch.device(current_device().name)
        self.network = _tuned(build(), self._device, backbone_dtype())
        self.layout = self.network.layout
        # On a CPU each core embeds its own batches, and small ones stay in that core's cache.
        self.batch_pixels = (4 if self._device.type == "cpu" else 64) * 224**2
        self._turn = nullcontext if self._device.type == "cpu" else _Turns(self._device).take

    def __call__(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        with self._turn():
            return self._extract(pixels)

    @torch.inference_mode()
    def _extract(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        network = self.network
        maps, pooled = network(torch.from_numpy(pixels).to(self._device))
        largest = torch.maximum(maps.abs().flatten(1).amax(dim=1), pooled.abs().amax(dim=1)).float().cpu().numpy()
        if not np.isfinite(largest).all() and _precision(network) == torch.float16:
            self._use_float32()
            return self._extract(pixels)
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
                self.network = _tuned(self._build(), self._device, torch.float32)


class _Turns:
    """Limits the batches that are on a GPU at once, and with them its memory. MPS is not safe between threads."""

    def __init__(self, device: torch.device) -> None:
        self._free: SimpleQueue[Callable[[], AbstractContextManager[Any]]] = SimpleQueue()
        if device.type == "cuda":
            for _ in range(_CUDA_STREAMS):
                self._free.put(partial(torch.cuda.stream, torch.cuda.Stream(device)))
        else:
            self._free.put(nullcontext)

    @contextmanager
    def take(self) -> Iterator[None]:
        stream = self._free.get()
        try:
            with stream():
                yield
        finally:
            self._free.put(stream)


def _within(largest: np.ndarray, bounds: tuple[float, float]) -> bool:
    return bool(((largest == 0) | ((bounds[0] <= largest) & (largest <= bounds[1]))).all())


def _precision(network: Network) -> torch.dtype:
    return next(network.model.parameters()).dtype


def _tuned(network: Network, device: torch.device, precision: torch.dtype) -> Network:
    network.to(device).model.to(dtype=precision, memory_format=torch.channels_last)
    if device.type == "cpu":
        pack_linear_layers(network.model, precision)
        unfuse_attention(network.model)
    elif device.type == "cuda":
        torch.cuda.synchronize(device)  # other streams will read the weights
    return network
