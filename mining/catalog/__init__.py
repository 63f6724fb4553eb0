"""The stored result of mining: Parquet tables and detector arrays, in immutable runs."""

from mining.catalog.reader import Catalog

__all__ = ["Catalog"]
