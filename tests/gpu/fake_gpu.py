"""GPUs for a machine that has none: real values, computed on the CPU, under CUDA's rules for devices and precision.

A tensor's device is a tag on its storage, so views and parameters follow it. The rules hold in each thread that
`torch.cuda.device` has placed. In any other thread, asking for a GPU fails as it does without one.
"""

import threading
import time
from collections import Counter
from contextlib import contextmanager, nullcontext
from functools import cache

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

from mining.execution import devices

CPU = torch.device("cpu")
HALVES = torch.float16, torch.bfloat16
PRODUCTS = {"conv2d", "linear", "matmul", "__matmul__", "mm", "bmm", "einsum", "scaled_dot_product_attention"}
SOLVERS = ("linalg_cholesky", "cholesky", "linalg_solve", "linalg_inv", "linalg_eig", "linalg_svd", "linalg_qr")
ANY_DEVICES = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "_parse_to", "device"}
INDEXING = {"__getitem__", "__setitem__", "index_put_", "index_put"}


def device_of(tensor):
    return CPU if tensor.is_mkldnn else getattr(tensor.untyped_storage(), "fake_device", CPU)


def placed(result, device):
    for tensor in tensors_in(result):
        tensor.untyped_storage().fake_device = device
    return result


def tensors_in(value):
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]


class FakeGpus:
    """`calls` counts the operations by device and name. Those named in `too_large` run out of memory."""

    def __init__(self, patch, count=1):
        self.calls, self.too_large = Counter(), set()
        self._solvers_loaded, self._loading = False, threading.Lock()
        try_device = devices._try_device.__wrapped__

        def try_fake_device(name):
            with self.device(name):
                try_device(name)

        patch.setattr(devices, "_try_device", cache(try_fake_device))
        patch.setattr(devices, "_default_device", devices._default_device.__wrapped__)
        patch.setattr(torch.accelerator, "current_accelerator", lambda **options: None)  # optimisers ask
        for name, fake in {
            "is_available": lambda: count > 0,
            "device_count": lambda: count,
            "get_device_name": lambda device: "Fake GPU",
            "device": self.device,
            "synchronize": lambda device=None: None,
            "Stream": lambda device: None,
            "stream": nullcontext,
            "is_current_stream_capturing": lambda: False,
        }.items():
            patch.setattr(torch.cuda, name, fake)

    @contextmanager
    def device(self, name):
        active = [mode for mode in torch.overrides._get_current_function_mode_stack() if isinstance(mode, _Rules)]
        with nullcontext() if active else _Rules(self):
            yield

    def ran(self, *names):
        """The devices on which any of these operations ran."""
        return {device for device, name in self.calls if name in names}

    def load_solvers(self):
        """As torch's lazy loader, which fails if a second thread arrives while the first is in it."""
        if not self._solvers_loaded:
            if not self._loading.acquire(blocking=False):
                raise RuntimeError("lazy wrapper should be called at most once")
            time.sleep(0.1)
            self._solvers_loaded = True


class _Rules(TorchFunctionMode):
    def __init__(self, gpus):
        super().__init__()
        self.gpus = gpus

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name, kwargs = getattr(func, "__name__", ""), dict(kwargs or {})
        if name == "__get__":
            return _attribute(func, args[0])
        if name in ANY_DEVICES:
            return func(*args, **kwargs)
        if name in ("to", "cpu", "cuda", "type_as"):
            return _moved(name, args, kwargs)
        device = _indexed_device(name, args) if name in INDEXING else _common_device(name, tensors_in((args, kwargs)))
        if kwargs.get("device") is not None:
            given, device, kwargs["device"] = device, _with_index(kwargs["device"]), CPU
            if given != device and name == "as_tensor":
                func = torch.tensor
        if device == CPU:
            return func(*args, **kwargs)
        self._check(func, name, device, tensors_in((args, kwargs)), kwargs)
        self.gpus.calls[str(device), name] += 1
        return placed(_product(func, args, kwargs) if name in PRODUCTS else func(*args, **kwargs), device)

    def _check(self, func, name, device, tensors, kwargs):
        if name in ("numpy", "__array__"):
            raise TypeError(f"can't convert {device} device type tensor to numpy")
        if "mkldnn" in str(func):
            raise NotImplementedError(f"{func} has no kernel for {device}")
        if kwargs.get("generator") is not None:
            raise RuntimeError(f"Expected a '{device.type}' device type for generator but found 'cpu'")
        if name in PRODUCTS and not all(tensor.is_floating_point() or tensor.dtype == torch.bool for tensor in tensors):
            raise RuntimeError(f"{name} is not implemented for integers on {device}")
        if name.startswith(SOLVERS):
            if tensors[0].dtype in HALVES:
                raise RuntimeError(f"{name} is not implemented for {tensors[0].dtype}")
            self.gpus.load_solvers()
        if name in self.gpus.too_large:
            raise torch.OutOfMemoryError("CUDA out of memory")


def _with_index(device):
    device = torch.device(device)
    return torch.device("cuda:0") if device == torch.device("cuda") else device


def _attribute(getter, tensor):
    name, device = getattr(getter.__self__, "__name__", ""), device_of(tensor)
    if name == "device":
        return device
    if name in ("is_cpu", "is_cuda", "is_mps"):
        return name == f"is_{device.type}"
    return getter(tensor) if device == CPU else placed(getter(tensor), device)  # autograd makes `grad` without a tag


def _moved(name, args, kwargs):
    tensor, *options = args
    target = {"cpu": CPU, "cuda": _with_index("cuda")}.get(name, device_of(tensor))
    if options and isinstance(options[0], torch.Tensor):
        target, options[0] = device_of(options[0]), options[0].dtype
    elif options and isinstance(options[0], str | torch.device):
        target, options[0] = _with_index(options[0]), CPU
    elif kwargs.get("device") is not None:
        target, kwargs["device"] = _with_index(kwargs["device"]), CPU
    moved = tensor.to(*options, **kwargs)
    if target != device_of(tensor) and moved is tensor:
        moved = tensor.clone()
    return moved if target == CPU else placed(moved, target)


def _common_device(name, tensors):
    """A CPU tensor without axes counts as a number."""
    found = {device for tensor in tensors if (device := device_of(tensor)) != CPU or tensor.dim()}
    if len(found) > 1:
        raise RuntimeError(
            f"Expected all tensors to be on the same device in {name}, but found {sorted(map(str, found))}"
        )
    return found.pop() if found else CPU


def _indexed_device(name, args):
    """Indices may be on the CPU. A plain slice takes its new values from any device."""
    tensor, indices, *values = args
    if any(device_of(index) not in (CPU, device_of(tensor)) for index in tensors_in(indices) if index.dim()):
        raise RuntimeError("indices should be either on cpu or on the same device as the indexed tensor")
    if not all(index is None or index is ... or isinstance(index, int | slice) for index in tree_leaves([indices])):
        _common_device(name, [tensor, *tensors_in(values)])
    return device_of(tensor)


def _product(func, args, kwargs):
    """Summed in float32 and then rounded, as a GPU does it. That also spares the CPU's slow half precision."""
    kinds = {tensor.dtype for tensor in tensors_in((args, kwargs)) if tensor.is_floating_point()}
    if torch.is_autocast_enabled("cuda") and torch.float64 not in kinds:
        kinds = {torch.get_autocast_dtype("cuda")}
    if len(kinds) > 1:
        raise RuntimeError(f"expected tensors of one type, but got {kinds}")
    if (kind := kinds.pop()) not in HALVES:
        return func(*args, **kwargs)
    args, kwargs = tree_map_only(
        torch.Tensor, lambda t: t.to(kind).float() if t.is_floating_point() else t, (args, kwargs)
    )
    return func(*args, **kwargs).to(kind)
