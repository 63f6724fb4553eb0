"""VIGMM-PARM: a Dirichlet-process mixture proposes a category's patterns, and response maps locate them."""

from mining.miners.vigmm_parm.miner import VigmmParm

__all__ = ["VigmmParm"]
