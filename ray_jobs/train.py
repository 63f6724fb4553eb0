"""Fine-tuning on Ray Train: it starts the team, keeps the checkpoints, and replaces a team that loses a worker."""

import os
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import ray
import ray.train
from pyarrow.fs import FSSpecHandler, PyFileSystem
from ray.train.torch import TorchConfig, TorchTrainer
from ray.util.queue import Queue
from upath import UPath

from mining.errors import InputError
from mining.finetuning.team import Team
from mining.storage import is_local
from ray_jobs.train_team import LOADER_GPUS, LoopbackConfig, on_loopback, read_checkpoint, run_worker

_MOST_FAILURES = 3


def train(work: Callable[[Team], None], workers: int, folder: UPath, note: Callable[[str], None]) -> bytes:
    """The last checkpoint. Every node must reach `folder`, as it must the catalog."""
    os.environ.setdefault("RAY_TRAIN_ENABLE_PRINT_PATCH", "0")
    messages = Queue(actor_options={"num_cpus": 0, "label_selector": _this_node()})
    trainer = TorchTrainer(
        partial(run_worker, work, messages),
        torch_config=LoopbackConfig() if on_loopback() else TorchConfig(),
        scaling_config=_scaling(workers),
        run_config=ray.train.RunConfig(
            name=f"train-{uuid.uuid4().hex}",
            storage_path=folder.path,
            storage_filesystem=None if is_local(folder) else PyFileSystem(FSSpecHandler(folder.fs)),
            failure_config=ray.train.FailureConfig(max_failures=_MOST_FAILURES),
            checkpoint_config=ray.train.CheckpointConfig(num_to_keep=1),
        ),
    )
    with ThreadPoolExecutor(1) as pool:
        relayed = pool.submit(_relay, messages, note)
        try:
            result = trainer.fit()
        finally:
            messages.put(None)
            if mistake := relayed.result():
                raise mistake from None
    assert result.checkpoint is not None
    return read_checkpoint(result.checkpoint)


def _relay(messages: Queue, note: Callable[[str], None]) -> InputError | None:
    """Show the workers' notes until training ends. A mistake of the user's comes this way too, without a traceback."""
    mistake = None
    for message in iter(messages.get, None):
        if isinstance(message, InputError):
            mistake = message
        else:
            note(message)
    return mistake


def _scaling(workers: int) -> ray.train.ScalingConfig:
    """A GPU each, shared with the worker's loader. Without GPUs, an equal share of the cores."""
    if ray.cluster_resources().get("GPU"):
        return ray.train.ScalingConfig(workers, use_gpu=True, resources_per_worker={"GPU": 1 - LOADER_GPUS})
    nodes = [int(node["Resources"].get("CPU", 0)) for node in ray.nodes() if node["Alive"]]
    # Leave out the largest of several nodes, so that the team still fits if one is lost.
    spare = sorted(nodes)[:-1]
    room = spare if sum(spare) >= workers else nodes
    cores = max((n for n in range(1, max(room) + 1) if sum(node // n for node in room) >= workers), default=1)
    return ray.train.ScalingConfig(workers, resources_per_worker={"CPU": cores})


def _this_node() -> dict[str, str]:
    return {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
