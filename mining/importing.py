"""Importing large libraries without waiting for the garbage collector."""

import gc
import pkgutil
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def collector_paused() -> Iterator[None]:
    """torch, timm and scikit-learn make a million lasting objects, and scanning them is a quarter of their import."""
    if not gc.isenabled() or gc.get_freeze_count():  # the program manages the collector itself
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.unfreeze()  # into the oldest generation, unscanned
        gc.enable()


def resolve_name(name: str) -> Any:
    """Of the form "module:attribute"."""
    with collector_paused():
        return pkgutil.resolve_name(name)
