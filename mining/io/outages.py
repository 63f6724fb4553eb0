"""Telling storage that is down from a file that is at fault, and retrying what may pass."""

import errno
import time
from collections.abc import Callable
from typing import TypeVar

from mining.errors import InputError, Outage
from mining.io.s3 import lacks_credentials

Result = TypeVar("Result")

_WAITS = (0.2, 1, 4, 10, 15, 15, 15)  # seconds before each retry: long enough for a server to restart
# botocore and s3fs make up to 25 attempts of their own. If those have taken this long, more are no use.
_RETRY_WITHIN = 60
_TRANSIENT_ERRNOS = {errno.EAGAIN, errno.EBUSY, errno.ESTALE, errno.ENETUNREACH, errno.EHOSTUNREACH}
_ERRNOS_OF_ONE_FILE = {errno.ELOOP, errno.ENAMETOOLONG}


class MissingRoot(Outage):
    """The folder or archive that held the images is gone or empty, as when a drive is unplugged."""


class FileFault(OSError):
    """One file cannot be used, though the others may be. The text is the short reason."""


def with_retries(action: Callable[[], Result], location: str, verb: str = "read") -> Result:
    """The result of an action that reads `location`, or does what `verb` says and is harmless to repeat.

    A fault of that one file is raised as it is, as an OSError. Any other failure of storage becomes an `Outage`.
    """
    started, waits = time.monotonic(), iter(_WAITS)
    while True:
        try:
            return action()
        except InputError:
            raise
        except ImportError as error:  # fsspec names the package that a URI needs.
            raise InputError(f"Cannot {verb} {location}: {error}") from error
        except Exception as error:
            remote = "://" in location
            # Each object store's client has errors of its own, which share no base class.
            if _is_fault_of_file(error, remote) or not (remote or isinstance(error, OSError)):
                raise
            wait = next(waits, None)
            if wait is None or not _is_transient(error) or time.monotonic() - started > _RETRY_WITHIN:
                reason = str(getattr(error, "strerror", None) or error).rstrip(".") or type(error).__name__
                if isinstance(error, PermissionError) and location.startswith("s3") and lacks_credentials():
                    reason += ", and no AWS credentials were found"
                advice = "Run the command again once that is mended."
                raise Outage(f"Cannot {verb} {location}: {reason}. {advice}") from error
            time.sleep(wait)


def _is_fault_of_file(error: Exception, remote: bool) -> bool:
    if isinstance(error, PermissionError):
        return not remote  # s3fs reports an expired token or a wrong key so too.
    is_unusable = isinstance(error, FileFault | FileNotFoundError | NotADirectoryError | IsADirectoryError)
    return is_unusable or getattr(error, "errno", None) in _ERRNOS_OF_ONE_FILE


def _is_transient(error: Exception) -> bool:
    from botocore import exceptions

    # s3fs raises an OSError whose cause holds the server's answer.
    answer = getattr(error.__cause__, "response", None) or getattr(error, "response", None)
    status = answer.get("ResponseMetadata", {}).get("HTTPStatusCode", 0) if isinstance(answer, dict) else 0
    broken = TimeoutError, ConnectionError, exceptions.ConnectionError, exceptions.HTTPClientError
    return (
        status >= 500 or status == 429 or isinstance(error, broken) or getattr(error, "errno", 0) in _TRANSIENT_ERRNOS
    )
