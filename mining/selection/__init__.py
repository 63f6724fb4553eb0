"""From a miner's candidates to a category's patterns, on fit images only and in the same way for every method."""

from mining.selection.choice import Selection, select

__all__ = ["Selection", "select"]
