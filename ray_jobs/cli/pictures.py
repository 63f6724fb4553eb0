"""`report` and `show`."""

from typing import Annotated

from typer import Argument, Option

import mining
from ray_jobs.cli.choices import Images, Unconfirmed
from ray_jobs.cli.options import CatalogPath, Device


def report(
    catalog: CatalogPath,
    out: Annotated[str, Option(help="A new folder, or an earlier report.", show_default=False)],
    unconfirmed: Unconfirmed = False,
    images: Images = None,
    device: Device = "auto",
) -> None:
    """Write a catalog's HTML report, which opens from disk."""
    from mining.progress import ConsoleProgress

    print(
        mining.write_report(
            catalog, out, unconfirmed=unconfirmed, images=images, device=device, progress=ConsoleProgress()
        )
    )


def show(
    catalog: CatalogPath,
    pattern: Annotated[str, Argument(help="A pattern's id, or the start of it.", show_default=False)],
    out: Annotated[str, Option(help="The PNG file to write.", show_default=False)],
    count: Annotated[int, Option(help="How many examples.")] = 12,
    images: Images = None,
    device: Device = "auto",
) -> None:
    """Draw a contact sheet of one pattern."""
    from mining.progress import ConsoleProgress

    print(
        mining.write_sheet(catalog, pattern, out, count=count, images=images, device=device, progress=ConsoleProgress())
    )
