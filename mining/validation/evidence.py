"""Which held-out images count as evidence."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mining.targets import Population, Target
from mining.validation.families import first_of_each, independent_rows


@dataclass(frozen=True)
class HeldOut:
    """Masks and labels, with an entry for each row of the population."""

    is_held_out: np.ndarray
    in_panel: np.ndarray  # it met every pattern, so it can be a negative
    counted: np.ndarray  # readable, of a family without a fit image, and the first there with its categories
    families: np.ndarray
    distinct: np.ndarray  # like `counted`, but on both sides of the split

    @staticmethod
    def of(
        population: Population,
        families: np.ndarray,
        is_held_out: np.ndarray,
        in_panel: np.ndarray,
        readable: np.ndarray,
    ) -> "HeldOut":
        unseen = np.flatnonzero(readable & ~np.isin(families, families[~is_held_out]))
        unseen = unseen[np.lexsort((population.priority[unseen], ~in_panel[unseen]))]
        counted = np.zeros(len(population), bool)
        counted[first_of_each(unseen, families, population.label_codes)] = True
        return HeldOut(is_held_out, in_panel, counted, families, independent_rows(population, families, readable))

    def independent(self, target: Target) -> Target:
        """The target with each family at most once among its counted positives, and once among its negatives."""
        rows = self._sharing_a_family
        if not len(rows):
            return target
        sides = rows[target.is_positive(rows)], rows[target.is_negative(rows) & self.in_panel[rows]]
        return target.without(
            np.concatenate([np.setdiff1d(side, first_of_each(side, self.families)) for side in sides])
        )

    @cached_property
    def _sharing_a_family(self) -> np.ndarray:
        """Counted rows that are not alone in their family, because its images have different categories."""
        rows = np.flatnonzero(self.counted)
        return rows[np.bincount(self.families[rows])[self.families[rows]] > 1]
