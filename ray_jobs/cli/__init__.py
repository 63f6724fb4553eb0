"""The `fieldmark` command. Each command imports what it needs when it runs, so that the rest start quickly."""

import atexit
import gc
import io
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from mining.errors import InputError
from ray_jobs.cli import applying, demo, evaluate, grids, inspect, mine, pictures, sharing, tables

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
    sharing.export,
    sharing.merge,
    evaluate.evaluate,
    grids.grids,
    demo.demo,
):
    app.command()(command)


@app.callback(invoke_without_command=True)
def _fieldmark(show_version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False) -> None:
    """Mine image collections for the visual patterns that recur in a category and set it apart."""
    if show_version:
        print(version("fieldmark"))
        raise typer.Exit


def main() -> None:
    atexit.register(gc.freeze)  # or Python spends its last second on scanning the libraries' objects
    if isinstance(sys.stdout, io.TextIOWrapper):  # names come in any script, and a pipe's default encoding may not
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        app(prog_name="fieldmark")
    except (InputError, OSError) as error:
        sys.exit(f"Error: {error}")
    except Exception as error:
        from mining.io.storage import storage_errors

        if not isinstance(error, storage_errors()):
            raise
        sys.exit(f"Error: {error}")
