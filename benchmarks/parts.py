"""The command line of a benchmark that has several parts, each of which prints its own table."""

import argparse
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path


def run_parts(description: str | None, parts: Mapping[str, Callable[[Path, Path], None]]) -> None:
    """A part is given the data folder and a scratch folder."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.parts:
            parts[name](arguments.data, Path(scratch))
            print(flush=True)
