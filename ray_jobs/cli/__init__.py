"""The `fieldmark` command. Each command imports what it needs when it runs, so that the rest start quickly."""

import atexit
import gc
import io
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from typing import Annotated, Any

import typer

from mining.errors import InputError
from ray_jobs.cli import applying, demo, evaluate, grids, inspect, mine, pictures, review, sharing, tables, update
from ray_jobs.cli.output import printable

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)

for command in (
    mine.mine,
    inspect.inspect,
    tables.patterns,
    tables.query,
    pictures.show,
    pictures.report,
    applying.match,
    applying.similar,
    update.update,
    review.review,
    sharing.export,
    sharing.merge,
    evaluate.evaluate,
    grids.grids,
    demo.demo,
):
    app.command()(command)


@contextmanager
def _warnings_as_notes() -> Iterator[None]:
    """Fieldmark's own warnings print once each, and without Python's file name and line."""
    usual, said = warnings.showwarning, set()

    def show(message: Warning | str, category: type[Warning], *place: Any) -> None:
        if not category.__module__.startswith("mining."):
            usual(message, category, *place)
        elif str(message) not in said:
            said.add(str(message))
            print(f"Note: {printable(str(message))}", file=sys.stderr)

    with warnings.catch_warnings():
        warnings.showwarning = show  # type: ignore[assignment]
        yield


@app.callback(invoke_without_command=True)
def _fieldmark(
    context: typer.Context, show_version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False
) -> None:
    """Mine image collections for the visual patterns that recur in a category and set it apart."""
    context.with_resource(_warnings_as_notes())
    if show_version:
        print(version("fieldmark"))
        raise typer.Exit


def main() -> None:
    atexit.register(gc.freeze)  # or Python spends its last second on scanning the libraries' objects
    for name in "stdout", "stderr":
        if getattr(sys, name) is None:  # the caller has closed it
            setattr(sys, name, open(os.devnull, "w"))  # noqa: PTH123, SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):  # names come in any script, and a pipe's default encoding may not
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        try:
            app(prog_name="fieldmark")
        finally:
            _flush_output()
    except (InputError, OSError) as error:
        sys.exit(f"Error: {error}")
    except Exception as error:
        from mining.io.storage import storage_errors

        if not isinstance(error, storage_errors()):
            raise
        sys.exit(f"Error: {error}")


def _flush_output() -> None:
    """Left to Python's exit, a failure would print as an ignored exception."""
    try:
        sys.stdout.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):  # the reader has all that it wants, as `head` does
            sys.exit(1)
        raise InputError(f"Cannot write to standard output: {error.strerror}.") from None
