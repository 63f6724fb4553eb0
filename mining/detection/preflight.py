"""Before any work: every node reads the same source, sees the same cache, and writes where the driver reads."""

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
from mining.features.cache import FeatureCache
from mining.features.embedder import Embedder, current_hash
from mining.io.outages import MissingRoot
from mining.io.storage import is_local, read_if_present, write_whole

_FILES_TRIED = 20
_ADVICE = "Use a path that every node mounts, or an object store's URI with its credentials on every node."
_CACHE_ADVICE = "Set FIELDMARK_CACHE to a place that all nodes share"


@dataclass(frozen=True)
class _Access:
    """What the driver has, and a node must have too."""

    version: str
    files: tuple[ImageFile, ...]
    in_catalog: UPath | None = None
    in_cache: UPath | None = None

    @cache  # noqa: B019 (once a process and job)
    def check(self) -> None:
        node = f"The node {socket.gethostname()}"
        if version("fieldmark") != self.version:
            raise InputError(f"{node} has Fieldmark {version('fieldmark')}, and the driver has {self.version}.")
        for file in self.files:
            if not _reads(file):
                raise InputError(f"{node} cannot read {file.path} in {file.root}, or has another file there. {_ADVICE}")
        if self.in_catalog is not None and not _can_write_beside(self.in_catalog):
            raise InputError(f"{node} does not share the catalog {self.in_catalog.parents[2]}. {_ADVICE}")
        if self.in_cache is not None and not _sees(self.in_cache):
            raise InputError(
                f"{node} does not see the cache {self.in_cache.parent}, which the job's first nodes share. "
                f"{_CACHE_ADVICE}, and run the command again."
            )


def check_nodes(sources: Sequence[Collection], runner: Runner) -> Runner:
    """For a job that only reads. Without this, a node would report the images that it cannot see as unreadable."""
    if not runner.engine.distributed:
        return runner
    feature_cache = FeatureCache.from_environment()
    access = _checked(_Access(version("fieldmark"), _witnesses(sources)), feature_cache, runner)
    if access.in_cache is None:
        runner.progress.note(
            f"The nodes do not share the cache {feature_cache.folder}, so each fills its own. "
            f"{_CACHE_ADVICE} to embed each image once."
        )
    return runner.checking(access.check)


def preflight(
    sources: Sequence[Collection], embedder: Embedder, staging: UPath, spare_cache: UPath, runner: Runner
) -> tuple[Embedder, Runner]:
    """An embedder whose cache every node reaches, and a runner that checks the nodes that join later."""
    if not runner.engine.distributed:
        return embedder, runner
    write_whole(staging / "driver", b"")
    access = _checked(_Access(version("fieldmark"), _witnesses(sources), staging / "driver"), embedder.cache, runner)
    shared = replace(embedder.cache, writers=runner.engine.workers)
    if access.in_cache is None:
        runner.progress.note(
            f"The nodes do not share the cache {shared.folder}, so this job keeps one of its own in the catalog. "
            f"{_CACHE_ADVICE} to keep features between jobs."
        )
        shared = replace(shared, folder=spare_cache)
    return replace(embedder, cache=shared, precision=runner.engine.device.precision), runner.checking(access.check)


def _checked(access: _Access, feature_cache: FeatureCache, runner: Runner) -> _Access:
    """Check the nodes that are there. Gives what later nodes must have: the cache too, if all of these see it."""
    marker = feature_cache.marker()
    sees_cache = runner.engine.on_every_node(partial(_probe, access, marker))
    runner.progress.note(f"check: {len(sees_cache):,} node(s) can reach the job's files")
    return replace(access, in_cache=marker) if all(sees_cache) else access


def _probe(access: _Access, in_cache: UPath) -> bool:
    access.check()
    return _sees(in_cache)


def _reads(file: ImageFile) -> bool:
    with contextlib.suppress(MissingRoot):
        return current_hash(file) == file.content_hash
    return False


def _sees(file: UPath) -> bool:
    """An outage of an object store raises: it is no sign of another disk."""
    with contextlib.suppress(OSError):
        return file.is_file() if is_local(file) else read_if_present(file) is not None
    return False


def _can_write_beside(file: UPath) -> bool:
    with contextlib.suppress(OSError):
        if _sees(file):
            write_whole(file.with_name(uuid.uuid4().hex), b"")
            return True
    return False


def _witnesses(sources: Sequence[Collection]) -> tuple[ImageFile, ...]:
    """A file of each source that the driver can read, with its content's hash."""
    witnesses: list[ImageFile] = []
    for source in sources:
        files = (ImageFile(source.root, path) for path in source.images["path"][:_FILES_TRIED].to_pylist())
        hashed = (file._replace(content_hash=current_hash(file)) for file in files)
        witnesses += islice((file for file in hashed if file.content_hash), 1)
    return tuple(witnesses)
