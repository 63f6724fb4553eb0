"""The settings under `[methods.vigmm-parm]`. docs/methods/vigmm-parm.md explains each."""

from pydantic import Field

from mining.miners.marks import MarkOptions
from mining.miners.spots import SpotOptions
from mining.settings import Options


class VigmmParmOptions(Options):
    whitened_directions: int = Field(default=96, ge=1)
    proposing_reference: int = Field(default=128, ge=1)
    clusters: int = Field(default=128, ge=1, le=4096)
    queued_clusters: int = Field(default=40, ge=1)
    queue_quantile: float = Field(default=0.9, ge=0, le=1)
    least_margin: float = Field(default=0.1, ge=0)
    steps: int = Field(default=20, ge=0)
    learning_rate: float = Field(default=0.002, gt=0)
    ridge: float = Field(default=0.3, gt=0)
    marks: MarkOptions = MarkOptions()
    spots: SpotOptions = SpotOptions()
