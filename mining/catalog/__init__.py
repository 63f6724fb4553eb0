"""The stored result of mining: Parquet tables and detector arrays, in immutable runs."""

from mining.catalog.reader import Catalog
from mining.catalog.superseding import SupersededWarning

__all__ = ["Catalog", "SupersededWarning"]
