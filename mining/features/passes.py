"""A pass over many images: Arrow rows in, one row out for each, in shards that an engine spreads over its workers."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from mining.collection import ImageFile
from mining.execution.batching import BATCH, chunks
from mining.execution.engine import Runner
from mining.features.embedder import Embedder
from mining.features.views import WHOLE_IMAGE, View

ImageWork = Callable[[Embedder, pa.Table], pa.Table]
MeasureRows = Callable[[Embedder, pa.Table], Sequence[np.ndarray]]

_FILE = pa.schema(dict.fromkeys(ImageFile._fields, pa.string()))
_VIEW = pa.struct(dict.fromkeys(View._fields[:4], pa.float64()) | {"side": pa.int32(), "mirrored": pa.bool_()})
_SHARDS = 64  # enough to keep the workers busy to the end; a large collection has more
_FEWEST_SHARDS, _BATCHES_TO_SORT_BY_SHAPE = 8, 4  # in a smaller shard, most shapes have only an image or two
_MOST_BATCHES_A_SHARD = 32
_MOST_TOKENS_A_SHARD = 2**18  # a shard's pixels or features travel whole from a CPU to a GPU


def image_rows(files: Sequence[ImageFile], views: Sequence[View] | None = None) -> pa.Table:
    """The columns `root`, `path` and `content_hash`, and `view` if there are views. A stage may add its own."""
    rows = pa.Table.from_pylist([file._asdict() for file in files], _FILE)
    return rows if views is None else rows.append_column("view", pa.array([view._asdict() for view in views], _VIEW))


def files_of(rows: pa.Table) -> list[ImageFile]:
    return [ImageFile(**row) for row in rows.select(ImageFile._fields).to_pylist()]


def views_of(rows: pa.Table) -> list[View]:
    return (
        [View(**view) for view in rows["view"].to_pylist()]
        if "view" in rows.schema.names
        else [WHOLE_IMAGE] * len(rows)
    )


def map_images(title: str, work: ImageWork, embedder: Embedder, rows: pa.Table, runner: Runner) -> list[pa.Table]:
    """What `work` gives for each shard of `image_rows`, in order. It must embed with the embedder that it is given.

    Shards are the same on any engine, so that a job can resume on another cluster.
    """
    affordable = _MOST_TOKENS_A_SHARD // (BATCH * embedder.backbone.tokens)
    wanted = max(len(rows) // (BATCH * _SHARDS), min(len(rows) // (BATCH * _FEWEST_SHARDS), _BATCHES_TO_SORT_BY_SHAPE))
    batches = max(min(wanted, _MOST_BATCHES_A_SHARD, affordable), 1)
    shards = [rows.take(part) for part in chunks(np.arange(len(rows)), BATCH * batches)]  # a slice holds all rows
    writers = runner.engine.workers if runner.engine.distributed else 1
    embedder = replace(
        embedder, cache=replace(embedder.cache, writers=writers), precision=runner.engine.device.precision
    )
    embedder.cache.index_packs()
    results = runner.map_shards(title, partial(_decode, embedder), partial(_compute, embedder, work), shards)
    embedder.cache.index_packs()
    return results


def measure_images(
    title: str, measure: MeasureRows, embedder: Embedder, rows: pa.Table, runner: Runner
) -> list[np.ndarray]:
    """As `map_images`, for a `measure` of a few rows at a time that gives arrays with a row an image."""
    shards = map_images(title, partial(_measure_shard, measure), embedder, rows, runner)
    return [np.concatenate([_as_array(shard[name]) for shard in shards]) for name in shards[0].column_names]


def _decode(embedder: Embedder, rows: pa.Table) -> pa.Table:
    return rows.append_column("decoded", embedder.decode(files_of(rows), views_of(rows)))


def _compute(embedder: Embedder, work: ImageWork, rows: pa.Table) -> pa.Table:
    if "decoded" in rows.schema.names:
        embedder = embedder.with_decoded(files_of(rows), views_of(rows), rows["decoded"])
    return work(embedder, rows)


def _measure_shard(measure: MeasureRows, embedder: Embedder, rows: pa.Table) -> pa.Table:
    parts = [measure(embedder, part) for part in chunks(rows, embedder.images_at_once)]
    arrays = [np.concatenate(each) for each in zip(*parts, strict=True)]
    return pa.table({f"measure_{number}": _as_column(array) for number, array in enumerate(arrays)})


def _as_column(array: np.ndarray) -> pa.Array:
    """A row for each entry of the first axis. An array of objects holds arrays that differ in shape, such as maps."""
    offsets = np.cumsum([0, *(row.size for row in array)])
    values = pa.LargeListArray.from_arrays(offsets, np.concatenate([row.ravel() for row in array]))
    shapes = pa.array([row.shape for row in array], pa.list_(pa.int64()))
    is_ragged = pa.repeat(array.dtype == object, len(array))
    return pa.StructArray.from_arrays([values, shapes, is_ragged], ["values", "shape", "is_ragged"])


def _as_array(column: pa.ChunkedArray) -> np.ndarray:
    values, shapes, is_ragged = column.combine_chunks().flatten()
    flat = values.flatten().to_numpy(zero_copy_only=False)
    if not is_ragged[0].as_py():
        return flat.reshape(len(column), *shapes[0].as_py())
    rows = np.split(flat, np.cumsum(values.value_lengths())[:-1])
    return np.fromiter(map(np.reshape, rows, shapes.to_pylist()), object)
