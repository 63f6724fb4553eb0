"""Importing large libraries without waiting for the garbage collector."""

import gc
import pkgutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_FROZEN_BY_PYTHON = 1000  # version 3.12 starts with a few hundred


@contextmanager
def collector_paused() -> Iterator[None]:
    """torch, timm and scikit-learn make a million lasting objects, and scanning them is a quarter of their import."""
    if not gc.isenabled() or gc.get_freeze_count() > _FROZEN_BY_PYTHON:  # the program manages the collector itself
        yield
        return
    modules = len(sys.modules)
    gc.disable()
    try:
        yield
    finally:
        if len(sys.modules) > modules:  # otherwise this would only put off the caller's garbage
            gc.freeze()
            gc.unfreeze()  # into the oldest generation, unscanned
        gc.enable()


def resolve_name(name: str) -> Any:
    """Of the form "module:attribute"."""
    with collector_paused():
        return pkgutil.resolve_name(name)
