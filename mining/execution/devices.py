"""The device that a thread computes on. An engine sets it for each call; `mining.features.device` gives it to torch."""

import socket
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cache
from typing import Literal, TypeVar, cast, get_args

from mining.errors import InputError

Result = TypeVar("Result")
DeviceChoice = Literal["auto", "cpu", "cuda", "mps"]

CALLS_PER_GPU = 4  # each spends part of its time on the CPU, so one alone would leave the GPU idle
FLOAT16, BFLOAT16, FLOAT32 = "torch.float16", "torch.bfloat16", "torch.float32"


@dataclass(frozen=True)
class Device:
    name: str  # as torch has it: "cpu", "cuda:0" or "mps"
    precision: str  # of the backbone
    backbone_only: bool = False  # then all other maths stays on the CPU, in float32

    @property
    def is_gpu(self) -> bool:
        return self.name != "cpu"

    @property
    def is_cuda(self) -> bool:
        return self.name.startswith("cuda")


_current: ContextVar[Device | None] = ContextVar("device", default=None)
_starting = threading.Lock()


def device_choice(typed: str) -> DeviceChoice:
    if (choice := str(typed).strip().lower()) not in get_args(DeviceChoice):
        raise InputError(f"Unknown device {typed!r}. Choose from {', '.join(get_args(DeviceChoice))}.")
    return cast(DeviceChoice, choice)


def find_devices(choice: DeviceChoice) -> list[Device]:
    """This machine's devices of the chosen kind. Raises `InputError` if torch cannot compute on them."""
    import torch

    if choice == "auto":
        choice = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    if choice == "cpu":
        return [native_cpu()]
    if choice == "mps":  # it has no float64 and only some of torch.linalg, which the miners need
        devices = [Device("mps", FLOAT16, backbone_only=True)]
    else:
        devices = [Device(f"cuda:{index}", FLOAT16) for index in range(max(torch.cuda.device_count(), 1))]
    _start(devices[0].name)
    return devices


def find_gpu() -> Device:
    """For a worker that has been given a GPU, and so must not settle for the CPU."""
    return find_devices("mps" if sys.platform == "darwin" else "cuda")[0]


def native_cpu() -> Device:
    """In bfloat16 where the hardware computes it natively: emulated, it is slower than float32."""
    import torch

    return Device("cpu", BFLOAT16 if torch.cpu._is_avx512_bf16_supported() else FLOAT32)


def hardware_name(device: Device) -> str:
    import torch

    if device.is_cuda:
        return f"{torch.cuda.get_device_name(device.name)} (CUDA)"
    return "Apple GPU (MPS)" if device.is_gpu else "CPU"


def current_device() -> Device:
    return _current.get() or _default_device()


@contextmanager
def using_device(device: Device) -> Iterator[None]:
    """Make it this thread's `current_device`."""
    import torch

    if device.is_gpu:
        _start(device.name)
    token = _current.set(device)
    try:
        with torch.cuda.device(device.name) if device.is_cuda else nullcontext():
            yield
    finally:
        _current.reset(token)


def call_on(device: Device, work: Callable[[], Result]) -> Result:
    """The result of `work`. If the GPU has too little memory for it, it runs again with only the backbone there."""
    import torch

    for attempt in dict.fromkeys([device, replace(device, backbone_only=True)] if device.is_gpu else [device]):
        try:
            with using_device(attempt):
                return work()
        except torch.OutOfMemoryError:
            continue  # leaving the handler frees the tensors that its traceback holds
    raise InputError("The GPU has too little free memory for the backbone. Choose a smaller one, or --device cpu.")


@cache
def _default_device() -> Device:
    return find_devices("auto")[0]


def _start(name: str) -> None:
    with _starting:
        _try_device(name)


@cache
def _try_device(name: str) -> None:
    """One thread must make the first call of linear algebra on CUDA alone: it loads a library (PyTorch issue 90613)."""
    import torch

    try:
        one = torch.ones(1, 1, device=name)
        (torch.linalg.cholesky(one) if name.startswith("cuda") else one @ one).item()
    except (RuntimeError, AssertionError) as error:  # the second comes from a build of torch without CUDA
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        raise InputError(
            f"The machine {socket.gethostname()} cannot compute on {name}: {reason}. Mend that, or use --device cpu."
        ) from None
