"""What `[methods.upm]` in a config file can set."""

from typing import Literal

from pydantic import Field

from mining.settings import Options


class UpmOptions(Options):
    parts: int = Field(4, ge=1, le=32)
    transactions: Literal["channels", "tokens"] | None = None  # channels if no feature is negative
    min_support: float | None = Field(None, gt=0, lt=1)  # the paper's beta; Otsu's threshold if None
    kept_maps: float = Field(0.75, gt=0, le=1)  # the share of feature maps that are transactions; the paper keeps all
    parts_by: Literal["position", "appearance"] | None = None  # position with channels, appearance with tokens
    part_side: float = Field(0.25, gt=0, le=1)  # the paper's lambda, for parts by position
