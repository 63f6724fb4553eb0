"""One Ray Train worker's side of fine-tuning: its team-mates, its checkpoints, and Ray Data feeding it."""

import ipaddress
import logging
import os
import pickle
import socket
import tempfile
import uuid
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import ray
import ray.data
import ray.train
import torch
from ray.train.backend import Backend
from ray.train.collective import broadcast_from_rank_zero
from ray.train.torch import TorchConfig, get_device
from ray.util.queue import Queue
from torch import distributed

from mining.errors import InputError
from mining.execution.background import writing_behind
from mining.execution.devices import Device, using_device
from mining.execution.team import Team, Value
from ray_jobs.resources import this_node

LOADER_GPUS = 0.25  # it runs the frozen trunk on views that the cache lacks
_BLOCK_BYTES = 8 * 2**20
_PREFETCHED_BYTES = 256 * 2**20
_CHECKPOINT_FILE = "checkpoint.pt"


class _NoRendezvous(Backend):
    share_cuda_visible_devices = True


class LoopbackConfig(TorchConfig):
    """Torch's own rendezvous listens on every interface. On a Ray that keeps to loopback, workers meet in a file."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _NoRendezvous


def on_loopback() -> bool:
    address = ray.util.get_node_ip_address()
    return address == "localhost" or ipaddress.ip_address(address).is_loopback


def run_worker(work: Callable[[Team], None], device: Device, messages: Queue) -> None:
    logging.getLogger("timm").setLevel(logging.WARNING)  # Ray Train lowers the root logger's level
    context = ray.train.get_context()
    rank, size = context.get_world_rank(), context.get_world_size()
    if not distributed.is_initialized():
        os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = socket.if_indextoname(1)
        meeting = Path(tempfile.gettempdir(), f"fieldmark-team-{uuid.uuid4().hex}")
        distributed.init_process_group(
            "nccl" if device.is_cuda else "gloo",
            init_method=broadcast_from_rank_zero(meeting.as_uri()),
            rank=rank,
            world_size=size,
        )
    try:
        # A worker sees all GPUs of the team on its node, and its loader only its own.
        own = replace(device, name=f"cuda:{get_device().index or 0}") if device.is_cuda else device
        with using_device(own), writing_behind():
            work(_RayTeam(rank, size, device, messages))
    except InputError as mistake:
        messages.put(mistake)  # trying again would not help
        distributed.destroy_process_group()


def read_checkpoint(checkpoint: ray.train.Checkpoint) -> bytes:
    with checkpoint.as_directory() as folder:
        return Path(folder, _CHECKPOINT_FILE).read_bytes()


class _RayTeam(Team):
    def __init__(self, rank: int, size: int, device: Device, messages: Queue) -> None:
        super().__init__(messages.put if rank == 0 else lambda text: None)
        self.rank, self.size, self._device = rank, size, device

    def feed(self, load: Callable[[int], Iterable[Value]], epochs: Sequence[int]) -> Generator[Value, None, None]:
        """A stream of its own for each worker, in order. A split of one stream would deal the images out by chance."""
        context = ray.data.DataContext.get_current()
        context.enable_progress_bars = context.print_on_execution_start = False
        context.target_max_block_size = _BLOCK_BYTES
        context.execution_options.preserve_order = True
        context.execution_options.resource_limits = ray.data.ExecutionResources.for_limits(
            object_store_memory=_PREFETCHED_BYTES
        )
        logging.getLogger("ray.data").setLevel(logging.CRITICAL)
        stream = ray.data.from_items(list(epochs), override_num_blocks=len(epochs)).map_batches(
            _Loader,
            fn_constructor_args=([ray.put(load)], self._device, torch.get_num_threads()),
            batch_size=1,  # an epoch
            compute=ray.data.ActorPoolStrategy(size=1, max_tasks_in_flight_per_actor=1),
            label_selector=this_node(),
            num_cpus=0,  # the team may hold every core
            num_gpus=LOADER_GPUS if self._device.is_cuda else 0,
        )
        for block in stream.iter_batches(batch_size=None, prefetch_batches=0):
            for loaded in map(pickle.loads, block["loaded"]):
                if isinstance(loaded, InputError):
                    raise loaded
                yield loaded

    def gather(self, value: Value) -> list[Value]:
        values: list[Any] = [None] * self.size
        distributed.all_gather_object(values, value)
        return values

    def synchronised(self, module: Any) -> Any:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):  # older torch lacks the new name
            return torch.nn.parallel.DistributedDataParallel(module, broadcast_buffers=False)

    def save(self, checkpoint: bytes | None) -> None:
        with tempfile.TemporaryDirectory() as folder:
            if checkpoint:
                Path(folder, _CHECKPOINT_FILE).write_bytes(checkpoint)
            ray.train.report({}, ray.train.Checkpoint.from_directory(folder) if checkpoint else None)

    def restore(self) -> bytes | None:
        checkpoint = ray.train.get_checkpoint()
        return None if checkpoint is None else read_checkpoint(checkpoint)


class _Loader:
    def __init__(self, load: "list[ray.ObjectRef[Any]]", device: Device, threads: int) -> None:
        torch.set_num_threads(threads)
        self._load, self._device = ray.get(load[0]), device

    def __call__(self, rows: dict[str, np.ndarray]) -> Iterator[dict[str, list[bytes]]]:
        try:
            for epoch in rows["item"].tolist():
                with using_device(self._device), writing_behind():
                    for batch in self._load(epoch):
                        yield {"loaded": [pickle.dumps(batch)]}
        except InputError as mistake:
            yield {"loaded": [pickle.dumps(mistake)]}
