"""The settings under `[methods.grima]`."""

from pydantic import Field

from mining.settings import Options


class GrimaOptions(Options):
    words: int | None = Field(None, ge=2, le=16_384)  # by default, it grows with the number of categories
    budget: int = Field(4000, ge=1, le=100_000)  # patterns for each category and fold
    folds: int = Field(5, ge=2, le=100)
    most_nodes: int = Field(6, ge=2, le=32)
    candidates: int = Field(100, ge=1, le=1000)  # for each category
