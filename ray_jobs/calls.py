"""One call of a stage's work, in a Ray worker."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import ray
from ray import cloudpickle

from mining.engine import single_threaded_maths
from mining.errors import InputError
from mining.storage import storage_errors

ATTEMPTS = 4  # at one item, before it is taken to be what ends its workers
Outcome = tuple[int, Any]


@dataclass(frozen=True)
class SharedWork:
    """Goes to each worker once. What the work loads, such as the reference sample, so stays loaded between items."""

    pickled: "ray.ObjectRef[bytes]"

    @staticmethod
    def of(work: Callable[[Any], Any]) -> "SharedWork":
        return SharedWork(ray.put(cloudpickle.dumps(work)))

    def __call__(self, index: int, item: Any) -> Outcome:
        """What is the user's to fix comes back as a value, so that Ray does not wrap its message in a traceback."""
        try:
            work = _unpickled(self.pickled)
            with single_threaded_maths():
                return index, work(item)
        except (InputError, OSError) as error:
            return index, error
        except storage_errors() as error:
            return index, OSError(str(error))


@lru_cache(maxsize=1)
def _unpickled(pickled: "ray.ObjectRef[bytes]") -> Callable[[Any], Any]:
    return cloudpickle.loads(ray.get(pickled))


def is_loss(error: BaseException) -> bool:
    """Whether a process or node went away, and not the work itself raised."""
    return isinstance(error, ray.exceptions.RayError) and not isinstance(error, ray.exceptions.RayTaskError)
