"""`review`."""

from typing import Annotated

from typer import Argument, Option

import mining
from ray_jobs.cli.options import CatalogPath


def review(
    catalog: CatalogPath,
    pattern: Annotated[str | None, Argument(help="A pattern's id, or the start of it.", show_default=False)] = None,
    name: Annotated[str | None, Option(help='What to call the pattern. "" clears its name.')] = None,
    verdict: Annotated[str | None, Option(help='genuine, shortcut or noise. "" clears it.')] = None,
    from_file: Annotated[
        str | None, Option("--from", help="A CSV file of pattern_id, name and verdict, as the report saves it.")
    ] = None,
) -> None:
    """Name and judge patterns."""
    from mining.progress import ConsoleProgress

    stated = {"name": name, "verdict": verdict, "from_file": from_file}
    print(f"Catalog: {mining.review(catalog, pattern, **stated, progress=ConsoleProgress()).location}")
