"""UPM: the object and its aligned parts in every image, without labels."""

from mining.miners.upm.miner import Upm

__all__ = ["Upm"]
