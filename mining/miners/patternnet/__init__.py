"""PatternNet: a pattern is a few convolutional filters that all fire in one place."""

from mining.miners.patternnet.miner import PatternNet

__all__ = ["PatternNet"]
