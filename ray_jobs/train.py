"""Fine-tuning on Ray Train: it starts the team, keeps the checkpoints, and replaces a team that loses a worker."""

import os
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import ray
import ray.train
from pyarrow.fs import FSSpecHandler, PyFileSystem
from ray.train.torch import TorchConfig, TorchTrainer
from ray.util.queue import Queue
from upath import UPath

from mining.errors import InputError
from mining.execution.devices import Device
from mining.execution.team import Team
from mining.io.storage import is_local
from ray_jobs.resources import Request, this_node, working_nodes
from ray_jobs.train_team import LOADER_GPUS, LoopbackConfig, on_loopback, read_checkpoint, run_worker

_MOST_FAILURES = 3
_MOST_CORES_A_GPU = 8


# Ray Train picks its second version at run time, and mypy sees the first.
class _Trainer(TorchTrainer):
    def _create_default_callbacks(self) -> list[Any]:
        """Without the cleaner, which asks whichever Ray was last started on the machine whether training is over.

        Ours may have no API server to answer it, and the end of the job frees the team's resources anyway.
        """
        callbacks = super()._create_default_callbacks()  # type: ignore[misc]
        return [each for each in callbacks if "GroupCleaner" not in type(each).__name__]


def train(
    work: Callable[[Team], None], device: Device, workers: int, folder: UPath, note: Callable[[str], None]
) -> bytes:
    """The last checkpoint. Every node must reach `folder`, as it must the catalog."""
    os.environ.setdefault("RAY_TRAIN_ENABLE_PRINT_PATCH", "0")
    os.environ.setdefault("RAY_TRAIN_ENABLE_PREEMPTION_WATCHER", "0")  # nothing here acts on its warnings
    messages = Queue(actor_options={"num_cpus": 0, "label_selector": this_node()})
    trainer = _Trainer(
        partial(run_worker, work, device, messages),
        torch_config=LoopbackConfig() if on_loopback() else TorchConfig(),
        scaling_config=_scaling(device, workers),
        run_config=ray.train.RunConfig(
            name=f"train-{uuid.uuid4().hex}",
            storage_path=folder.path,
            storage_filesystem=None if is_local(folder) else PyFileSystem(FSSpecHandler(folder.fs)),
            failure_config=ray.train.FailureConfig(max_failures=_MOST_FAILURES),
            checkpoint_config=ray.train.CheckpointConfig(num_to_keep=1),
            logging_config=ray.train.LoggingConfig(log_level="ERROR"),  # type: ignore[call-arg]
        ),
    )
    with ThreadPoolExecutor(1) as pool:
        relayed = pool.submit(_relay, messages, note)
        try:
            result = trainer.fit()
        except ray.train.TrainingFailedError as error:
            last = str(error).strip().splitlines()[-1]
            raise InputError(f"Fine-tuning failed {_MOST_FAILURES + 1} times. The last cause: {last}") from error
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


def _scaling(device: Device, workers: int) -> ray.train.ScalingConfig:
    """A GPU each with its share of the cores, or else an equal share of all cores. The team shrinks with the cluster.

    A worker's loader uses part of its GPU, and decodes on its cores.
    """
    nodes = [node["Resources"] for node in working_nodes()]
    each: dict[str, float]
    if device.is_cuda:
        cores = min((int(node["CPU"] // node["GPU"]) for node in nodes if node.get("GPU")), default=1)
        each = {"GPU": 1 - LOADER_GPUS, "CPU": min(cores, _MOST_CORES_A_GPU)}
        workers = min(workers, max(Request(0, 1).room(), 1))
    else:
        shares = range(1, int(max((node["CPU"] for node in nodes), default=1)) + 1)
        each = {"CPU": max((cores for cores in shares if Request(cores).room() >= workers), default=1)}
    team_sizes: Any = 1, workers
    return ray.train.ScalingConfig(num_workers=team_sizes, use_gpu="GPU" in each, resources_per_worker=each)
