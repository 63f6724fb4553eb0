"""Folders for work in progress, and the removal of those that killed jobs left.

A scratch folder has a signed name, which proves that it is Fieldmark's. Its job holds a lock, which the operating
system releases however the job ends.
"""

import contextlib
import socket
import tempfile
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock
from upath import UPath

from mining.io.digests import digest, is_signed, signed_name
from mining.io.storage import is_local, last_modified, remove_folder, write_whole

# For a folder whose job cannot be asked: it ran on another machine, or it left the folder for a later job.
_ABANDONED_SECONDS = 7 * 24 * 3600
_STARTED = "started"


@contextlib.contextmanager
def scratch_folder(parent: UPath, prefix: str = "") -> Iterator[UPath]:
    """A new folder in `parent`, removed at the end. Abandoned scratch folders in `parent` are removed first."""
    folder = parent / signed_name(prefix, uuid.uuid4().hex)
    lock = FileLock(_lock_file(folder), thread_local=False)
    try:
        with contextlib.suppress(OSError, NotImplementedError):  # some network file systems have no locks
            lock.acquire()
        write_whole(folder / _STARTED, b"locked" if lock.is_locked else b"")
        _remove_abandoned(parent)
        yield folder
    finally:
        lock.release()
        _remove(folder)


def _remove_abandoned(parent: UPath) -> None:
    for folder in parent.iterdir():
        with contextlib.suppress(OSError, NotImplementedError):  # another job may be removing it too
            if is_signed(folder.name) and _is_abandoned(folder):
                _remove(folder)


def _is_abandoned(folder: UPath) -> bool:
    """Raises filelock's `Timeout`, an OSError, if the folder's job is alive on this machine."""
    if _lock_file(folder).exists() and (folder / _STARTED).read_bytes():
        with FileLock(_lock_file(folder), timeout=0):
            return True
    changes = map(last_modified, folder.fs.find(folder.path, detail=True).values())
    return time.time() - max(changes, default=time.time()) > _ABANDONED_SECONDS


def _lock_file(folder: UPath) -> Path:
    """Named after this machine, because a network file system may not show one machine's locks to another."""
    name = f"{digest(socket.gethostname())}.lock"
    if is_local(folder):
        return Path(folder.path, name)
    return Path(tempfile.gettempdir(), f"fieldmark-{folder.name}-{name}")


def _remove(folder: UPath) -> None:
    remove_folder(folder)
    with contextlib.suppress(OSError):
        _lock_file(folder).unlink()
