"""Errors that are the user's to fix, or to be told of."""

import traceback
from collections.abc import Mapping
from typing import Any, NamedTuple

_MOST_NAMED = 50


class InputError(ValueError):
    """Bad input. The message names the cause, and the command line prints it without a traceback."""


class Outage(InputError):
    """Storage that should be readable is not, for now. The job stops with the catalog as it was, and can resume."""


class Failure(NamedTuple):
    """Why a category could not be fitted, in a form that can leave its worker."""

    reason: str
    traceback: str

    @staticmethod
    def of(error: Exception) -> "Failure":
        reason = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        return Failure(reason.strip().partition("\n")[0], "".join(traceback.format_exception(error)))


class CategoriesFailed(InputError):
    """Raised after the other categories are published. `catalog` is the `Catalog` with those, or None."""

    def __init__(self, failures: Mapping[tuple[str, str | None], Failure], catalog: Any) -> None:
        lines = [
            f"  {method}, {'the collection' if category is None else repr(category)}: {failure.reason}"
            for (method, category), failure in failures.items()
        ]
        more = [f"  and {len(lines) - _MOST_NAMED:,} more"] if len(lines) > _MOST_NAMED else []
        rest = ["The others are published. The same command again fits only these."] if catalog else []
        super().__init__("\n".join(["These could not be mined:", *lines[:_MOST_NAMED], *more, *rest]))
        self.add_note(f"The first of them:\n{next(iter(failures.values())).traceback}")
        self.failures, self.catalog = failures, catalog
