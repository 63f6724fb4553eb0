"""The methods. A new one is a folder here and a line in `REGISTRY`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from mining.errors import InputError
from mining.execution.importing import resolve_name
from mining.settings import parse_options

if TYPE_CHECKING:
    from mining.miners.base import Miner

# By name, so that listing the methods imports none of them.
REGISTRY = {
    "vigmm-parm": "mining.miners.vigmm_parm:VigmmParm",
    "patternnet": "mining.miners.patternnet:PatternNet",
    "upm": "mining.miners.upm:Upm",
    "grima": "mining.miners.grima:Grima",
}
LABEL_FREE = frozenset({"upm"})  # their one target is the whole collection, so they get no negatives


def method_name(typed: str) -> str:
    name = typed.strip().lower().replace("_", "-")
    if name not in REGISTRY:
        raise InputError(f"Unknown method {typed!r}. Choose from {', '.join(REGISTRY)} or all.")
    return name


def create_miner(method: str, options: Mapping[str, Any] | None = None) -> "Miner[Any]":
    miner_type = resolve_name(REGISTRY[method_name(method)])
    return miner_type(parse_options(miner_type.options_type, options or {}, method))
