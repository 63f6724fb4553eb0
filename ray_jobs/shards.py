"""Images on Ray Data: a block is a shard, and a row is an image.

With GPUs, CPU tasks on any node read and decode, and a pool of actors embeds. Without, one task does both, so no
pixels go through the object store.
"""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any

import pyarrow as pa
import ray.data
from ray.data._internal.execution.execution_callback import ExecutionCallback

from mining.execution.engine import WorkersLost
from ray_jobs.calls import ATTEMPTS, SharedWork, is_loss
from ray_jobs.resources import EMBED_ON_GPU, ON_CPU, POLL_SECONDS, Request

_SHARD = "shard"  # the column that says which shard a row is of, since blocks finish in any order
_SHARDS_A_CORE = 8  # also how far an autoscaler can grow the cluster within a stage
_WHOLE_BLOCKS: dict[str, Any] = {"batch_size": None, "batch_format": "pyarrow"}


def map_shards(decode: SharedWork, work: SharedWork, shards: Sequence[pa.Table]) -> Iterator[tuple[int, pa.Table]]:
    """Each shard's index and result, once."""
    blocks = [shard.append_column(_SHARD, pa.repeat(index, len(shard))) for index, shard in enumerate(shards)]
    images = ray.data.from_blocks(blocks)
    _configure(images.context, EMBED_ON_GPU if work.device.is_gpu else ON_CPU)
    results = _on_gpus(images, decode, work, len(blocks)) if work.device.is_gpu else _on_cpus(images, work, len(blocks))
    left = set(range(len(blocks)))
    batches: Any = iter(results.iter_batches(prefetch_batches=0, **_WHOLE_BLOCKS))
    try:
        with closing(batches):  # which cancels the shards that are left
            for rows in batches:
                if (index := rows[_SHARD][0].as_py()) in left:
                    left.remove(index)
                    yield index, rows.drop_columns(_SHARD)
    except ray.exceptions.RayError as error:
        if not is_loss(error):
            raise
    if left:
        raise WorkersLost(sorted(left))


def _on_gpus(images: ray.data.Dataset, decode: SharedWork, work: SharedWork, shards: int) -> ray.data.Dataset:
    decoded = _map_blocks(images, _apply, decode, ON_CPU, max_retries=ATTEMPTS - 1)
    at_first = max(min(EMBED_ON_GPU.room(), shards), 1)
    pool = ray.data.ActorPoolStrategy(min_size=1, initial_size=at_first, max_size=shards)
    # Restarts are what is limited: an actor's retries would run out before its node is known to be dead.
    return _map_blocks(decoded, _Embed, work, EMBED_ON_GPU, compute=pool, max_restarts=ATTEMPTS - 1)


def _on_cpus(images: ray.data.Dataset, work: SharedWork, shards: int) -> ray.data.Dataset:
    """Tasks run in processes that earlier stages left warm, with torch imported and the backbone loaded."""
    # They are submitted ahead: left to itself, Ray Data waits until it has seen a core idle, up to 0.2 s later.
    images.context.op_resource_reservation_enabled = False
    ahead = ray.data.TaskPoolStrategy(size=min(_SHARDS_A_CORE * max(ON_CPU.room(), 1), shards))
    return _map_blocks(images, _apply, work, ON_CPU, compute=ahead, max_retries=ATTEMPTS - 1)


def _map_blocks(
    rows: ray.data.Dataset, call: Any, work: SharedWork, request: Request, **options: Any
) -> ray.data.Dataset:
    """The public `map_batches` refuses whole blocks on GPUs, and warns of limits on retries."""
    return rows.map_batches_internal(call, fn_args=[work], **request.options, **_WHOLE_BLOCKS, **options)


def _apply(rows: pa.Table, work: SharedWork) -> pa.Table:
    return work(rows.drop_columns(_SHARD)).append_column(_SHARD, rows[_SHARD])


class _Embed:
    """A class, so that Ray Data makes actors. Each keeps the backbone on its GPU from one shard to the next."""

    def __call__(self, rows: pa.Table, work: SharedWork) -> pa.Table:
        return _apply(rows, work)


def _configure(context: ray.data.DataContext, request: Request) -> None:
    class AwaitRoom(ExecutionCallback):
        """Ends the stage if no node is left that can do the work, and none comes."""

        checked = time.monotonic()

        def on_execution_step(self, executor: object) -> None:
            if time.monotonic() - self.checked > POLL_SECONDS:
                request.await_room()
                self.checked = time.monotonic()

    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    context.enable_progress_bars = context.print_on_execution_start = False
    context.execution_no_progress_timeout_s = -1  # other jobs may hold the cluster for hours
    context.custom_execution_callback_classes = [AwaitRoom]
    context.target_max_block_size = None  # a shard must stay whole
    context.raise_original_map_exception = True
    context.max_consecutive_actor_init_deaths = ATTEMPTS * max(request.room(), 1)  # a lost node takes several with it
