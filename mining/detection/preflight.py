"""Before any work: every node reads the same source, and writes where the driver reads."""

import contextlib
import socket
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib.metadata import version
from itertools import islice

from upath import UPath

from mining.collection import Collection, ImageFile
from mining.errors import InputError
from mining.execution.engine import Runner
from mining.features.device import inference_dtype
from mining.features.embedder import Embedder, current_hash
from mining.io.storage import storage_errors, write_whole

_FILES_TRIED = 20
_ADVICE = "Use a path that every node mounts, or an object store's URI with its credentials on every node."


@dataclass(frozen=True)
class _Access:
    """What the driver has, and a node must have too."""

    version: str
    files: tuple[ImageFile, ...]
    marker: UPath | None = None

    @cache  # noqa: B019 (once a process and job)
    def check(self) -> None:
        node = f"The node {socket.gethostname()}"
        if version("fieldmark") != self.version:
            raise InputError(f"{node} has Fieldmark {version('fieldmark')}, and the driver has {self.version}.")
        for file in self.files:
            if current_hash(file) != file.content_hash:
                raise InputError(f"{node} cannot read {file.path} in {file.root}, or has another file there. {_ADVICE}")
        if self.marker is not None:
            try:
                self.marker.read_bytes()
                write_whole(self.marker.with_name(uuid.uuid4().hex), b"")
            except storage_errors() as error:
                raise InputError(f"{node} does not share the catalog {self.marker.parents[2]}. {_ADVICE}") from error


def check_source(collection: Collection, runner: Runner) -> Runner:
    """For a job that only reads. Without this, a node would report the images that it cannot see as unreadable."""
    if not runner.engine.distributed:
        return runner
    access = _Access(version("fieldmark"), _witnesses([collection]))
    runner.engine.on_every_node(access.check)
    return runner.checking(access.check)


def preflight(
    sources: Sequence[Collection], embedder: Embedder, staging: UPath, spare_cache: UPath, runner: Runner
) -> tuple[Embedder, Runner]:
    """An embedder whose cache every node reaches, and a runner that checks the nodes that join later."""
    if not runner.engine.distributed:
        return embedder, runner
    access = _Access(version("fieldmark"), _witnesses(sources), staging / "driver")
    in_cache = embedder.cache.folder / f".{staging.name}"
    write_whole(staging / "driver", b"")
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(*storage_errors()):  # then no node sees it
            write_whole(in_cache, b"")
            stack.callback(in_cache.unlink)
        nodes = runner.engine.on_every_node(partial(_probe, access, embedder, in_cache.name))
    runner.progress.note(f"check: {len(nodes):,} node(s) can read the source and write the catalog")

    if not all(sees_cache for sees_cache, _ in nodes):
        runner.progress.note(
            f"The nodes do not share the cache {embedder.cache.folder}, so this job keeps one of its own in the "
            "catalog. Set FIELDMARK_CACHE to a shared place to keep features between jobs."
        )
        embedder = replace(embedder, cache=replace(embedder.cache, folder=spare_cache))
    precisions = sorted({precision for _, precision in nodes}, key=lambda precision: precision != "torch.float16")
    shared = replace(embedder.cache, writers=runner.engine.workers)
    embedder = replace(embedder, cache=shared, precision=next(iter(precisions), None))
    return embedder, runner.checking(access.check)


def _probe(access: _Access, embedder: Embedder, marker: str) -> tuple[bool, str]:
    """With the embedder, its weights reach the node."""
    access.check()
    return (embedder.cache.folder / marker).exists(), str(inference_dtype())


def _witnesses(sources: Sequence[Collection]) -> tuple[ImageFile, ...]:
    """A file of each source that the driver can read, with its content's hash."""
    witnesses: list[ImageFile] = []
    for source in sources:
        files = (ImageFile(source.root, path) for path in source.images["path"][:_FILES_TRIED].to_pylist())
        hashed = (file._replace(content_hash=current_hash(file)) for file in files)
        witnesses += islice((file for file in hashed if file.content_hash), 1)
    return tuple(witnesses)
