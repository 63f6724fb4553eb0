"""One call of a stage's work, in a Ray worker."""

import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
import ray
from ray import cloudpickle

from mining.errors import InputError
from mining.execution.devices import Device
from mining.execution.engine import run_call, single_threaded_maths
from mining.execution.importing import collector_paused
from mining.io.storage import storage_errors

ATTEMPTS = 4  # at one item, before it is taken to be what ends its workers


@dataclass(frozen=True)
class SharedWork:
    """Unpickled once in each worker. What the work loads, such as the reference sample, so stays loaded between items.

    It travels as an argument. A task that waits in `ray.get` lends out its CPU, and Ray starts a process too many.
    """

    pickled: np.ndarray = field(compare=False)  # of bytes; Ray passes an array without copying it
    device: Device
    name: uuid.UUID = field(default_factory=uuid.uuid4)

    def __call__(self, item: Any) -> Any:
        try:
            work = _unpickled(self)
            with single_threaded_maths():
                return run_call(self.device, work, item)
        except storage_errors() as error:
            if isinstance(error, OSError):
                raise
            raise OSError(str(error)) from None  # not all of botocore's errors can be pickled

    def on_pickled(self, item: bytes) -> Any:
        return self(cloudpickle.loads(item))


@lru_cache(maxsize=1)
def _unpickled(work: SharedWork) -> Callable[[Any], Any]:
    with collector_paused():
        return cloudpickle.loads(work.pickled.data)


@contextmanager
def plain_errors() -> Iterator[None]:
    """Raise what is the user's to fix as the worker raised it. Ray wraps its message in a traceback."""
    try:
        yield
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, InputError | OSError):
            error.cause.__notes__ = []  # Ray Data adds advice on its own settings
            raise error.cause from None
        raise


def is_loss(error: BaseException) -> bool:
    """Whether a process or node went away, and not the work itself raised."""
    return isinstance(error, ray.exceptions.RayError) and not isinstance(error, ray.exceptions.RayTaskError)
