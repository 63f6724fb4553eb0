"""`report` and `show`."""

from typing import Annotated

from typer import Argument, Option

import mining
from ray_jobs.cli.options import CatalogPath
from ray_jobs.cli.tables import Unconfirmed

Images = Annotated[str | None, Option(help="The folder that the images are in now, if they have moved.")]


def report(
    catalog: CatalogPath,
    out: Annotated[str, Option(help="A new folder, or an earlier report.", show_default=False)],
    unconfirmed: Unconfirmed = False,
    images: Images = None,
) -> None:
    """Write a catalog's HTML report, which opens from disk."""
    from mining.progress import ConsoleProgress
    from mining.report import write_report

    print(
        write_report(
            mining.Catalog.open(catalog), out, unconfirmed=unconfirmed, images=images, progress=ConsoleProgress()
        )
    )


def show(
    catalog: CatalogPath,
    pattern: Annotated[str, Argument(help="A pattern's id, or the start of it.", show_default=False)],
    out: Annotated[str, Option(help="The PNG file to write.", show_default=False)],
    count: Annotated[int, Option(help="How many examples.")] = 12,
    images: Images = None,
) -> None:
    """Draw a contact sheet of one pattern."""
    from mining.report import write_sheet

    print(write_sheet(mining.Catalog.open(catalog), pattern, out, count=count, images=images))
