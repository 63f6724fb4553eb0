"""Mine image collections for the visual patterns that set a category apart."""

from typing import TYPE_CHECKING, Any

from mining.execution.importing import resolve_name

if TYPE_CHECKING:
    from mining.api import mine as mine
    from mining.catalog import Catalog as Catalog
    from mining.catalog.merging import merge as merge
    from mining.catalog.reviewing import review as review
    from mining.detection.matching import match as match
    from mining.detection.similarity import similar as similar
    from mining.detection.transformer import PatternScores as PatternScores
    from mining.errors import CategoriesFailed as CategoriesFailed
    from mining.errors import InputError as InputError
    from mining.evaluation.evaluate import evaluate as evaluate
    from mining.exports import export as export
    from mining.grids import mine_grids as mine_grids
    from mining.report import write_report as write_report
    from mining.report import write_sheet as write_sheet
    from mining.updating import update as update

# Imported on first use, so that reading a catalog does not wait for what mining needs.
_MODULES = {
    "Catalog": "mining.catalog",
    "CategoriesFailed": "mining.errors",
    "InputError": "mining.errors",
    "PatternScores": "mining.detection.transformer",
    "evaluate": "mining.evaluation.evaluate",
    "export": "mining.exports",
    "match": "mining.detection.matching",
    "merge": "mining.catalog.merging",
    "mine": "mining.api",
    "mine_grids": "mining.grids",
    "review": "mining.catalog.reviewing",
    "similar": "mining.detection.similarity",
    "update": "mining.updating",
    "write_report": "mining.report",
    "write_sheet": "mining.report",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name == "progress":
        return resolve_name("mining.progress")
    if name not in _MODULES:
        raise AttributeError(f"module 'mining' has no attribute {name!r}")
    return resolve_name(f"{_MODULES[name]}:{name}")
