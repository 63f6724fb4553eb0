"""GriMA: an image is a grid of visual words, and a pattern is a small grid that recurs in a category."""

from mining.miners.grima.miner import Grima

__all__ = ["Grima"]
