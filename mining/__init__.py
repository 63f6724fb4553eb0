"""Mine image collections for the visual patterns that set a category apart."""

import pkgutil
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mining.catalog import Catalog as Catalog
    from mining.errors import InputError as InputError
    from mining.evaluation.evaluate import evaluate as evaluate
    from mining.grids import mine_grids as mine_grids
    from mining.job import mine as mine

# Imported on first use, so that reading a catalog does not wait for what mining needs.
_MODULES = {
    "Catalog": "mining.catalog",
    "InputError": "mining.errors",
    "evaluate": "mining.evaluation.evaluate",
    "mine": "mining.job",
    "mine_grids": "mining.grids",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'mining' has no attribute {name!r}")
    return pkgutil.resolve_name(f"{_MODULES[name]}:{name}")
