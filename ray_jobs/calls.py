"""One call of a stage's work, in a Ray worker."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
import ray
from ray import cloudpickle

from mining.errors import InputError
from mining.execution.engine import single_threaded_maths
from mining.execution.importing import collector_paused
from mining.io.storage import storage_errors

ATTEMPTS = 4  # at one item, before it is taken to be what ends its workers
Outcome = tuple[int, Any]


@dataclass(frozen=True)
class SharedWork:
    """Unpickled once in each worker. What the work loads, such as the reference sample, so stays loaded between items.

    It travels as an argument. A task that waits in `ray.get` lends out its CPU, and Ray starts a process too many.
    """

    parcel: np.ndarray = field(compare=False)  # of bytes; Ray passes an array without copying it
    name: uuid.UUID = field(default_factory=uuid.uuid4)

    def __call__(self, index: int, item: bytes) -> Outcome:
        """What is the user's to fix comes back as a value, so that Ray does not wrap its message in a traceback."""
        try:
            work = _unpickled(self)
            with single_threaded_maths():
                return index, work(cloudpickle.loads(item))
        except (InputError, OSError) as error:
            return index, error
        except storage_errors() as error:
            return index, OSError(str(error))


@lru_cache(maxsize=1)
def _unpickled(work: SharedWork) -> Callable[[Any], Any]:
    with collector_paused():
        return cloudpickle.loads(work.parcel.data)


def is_loss(error: BaseException) -> bool:
    """Whether a process or node went away, and not the work itself raised."""
    return isinstance(error, ray.exceptions.RayError) and not isinstance(error, ray.exceptions.RayTaskError)
