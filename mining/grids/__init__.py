"""Exact mining of frequent patterns in labelled 2-D grids: the problem of GriMA (Deville et al., 2016)."""

from mining.grids.holes import cut_holes
from mining.grids.inputs import HOLE, Grid, load_grids
from mining.grids.limits import Limits
from mining.grids.matching import Matcher, Occurrences
from mining.grids.mine import MinedGrids, mine_grids
from mining.grids.patterns import Pattern, Patterns, merge_patterns

__all__ = [
    "HOLE",
    "Grid",
    "Limits",
    "Matcher",
    "MinedGrids",
    "Occurrences",
    "Pattern",
    "Patterns",
    "cut_holes",
    "load_grids",
    "merge_patterns",
    "mine_grids",
]
