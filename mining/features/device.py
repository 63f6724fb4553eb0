"""Where torch runs in this thread, and in what precision."""

import threading
from collections.abc import Callable
from typing import TypeVar

import torch

from mining.execution.devices import current_device

Built = TypeVar("Built")


def best_device() -> torch.device:
    """For the maths of miners and detectors."""
    device = current_device()
    return torch.device("cpu" if device.backbone_only else device.name)


def inference_dtype() -> torch.dtype:
    """The fastest precision on `best_device`."""
    return torch.float32 if current_device().backbone_only else backbone_dtype()


def backbone_dtype() -> torch.dtype:
    return getattr(torch, current_device().precision.removeprefix("torch."))


def once_per_device(build: Callable[[], Built]) -> Callable[[], Built]:
    """A function that gives what `build` made for the calling thread's device."""
    built: dict[tuple[str, str], Built] = {}
    building = threading.Lock()

    def get() -> Built:
        device = current_device()
        with building:
            if (key := (device.name, device.precision)) not in built:
                built[key] = build()
            return built[key]

    return get
