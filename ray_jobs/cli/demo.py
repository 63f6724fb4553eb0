"""`demo`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import mining
from ray_jobs.cli.options import Device


def demo(
    out: Annotated[Path, Option(help="Where the images, catalog and report go.")] = Path("fieldmark-demo"),
    device: Device = "auto",
) -> None:
    """Draw a small collection with known marks, mine it, and write the report."""
    from mining.demo import draw_demo
    from mining.progress import ConsoleProgress
    from mining.report import write_report
    from ray_jobs.cli.summary import print_summary

    progress = ConsoleProgress()
    catalog = mining.mine(draw_demo(out), out / "catalog", device=device, progress=progress)
    print_summary(catalog)
    print(f"\nOpen {write_report(catalog, out / 'report', progress=progress)}")
