"""What is contrasted with what. Miners and the scorer see only targets."""

from mining.targets.categories import category_targets, collection_target
from mining.targets.population import Population, choose_population, rows_by_category
from mining.targets.target import WHOLE_COLLECTION, Target, names_by_row

__all__ = [
    "WHOLE_COLLECTION",
    "Population",
    "Target",
    "category_targets",
    "choose_population",
    "collection_target",
    "names_by_row",
    "rows_by_category",
]
