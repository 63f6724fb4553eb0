"""`evaluate`."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any

from typer import Option

import mining
from ray_jobs.cli import choices, options
from ray_jobs.cli.output import print_json, printable


def evaluate(
    catalog: options.CatalogPath,
    method: Annotated[str | None, Option(help="Only this method's runs.")] = None,
    section: Annotated[list[str] | None, Option(help="Only this section, such as classification. Repeatable.")] = None,
    images: choices.Images = None,
    as_json: options.Json = False,
    device: options.Device = "auto",
    engine: options.EngineName = None,
    address: options.Address = None,
) -> None:
    """Measure a catalog's patterns on held-out images by the papers' metrics, beside baselines."""
    from mining.progress import ConsoleProgress
    from ray_jobs.connect import open_engine

    opened = mining.Catalog.open(catalog)
    with open_engine(engine, address) as chosen:
        runs = mining.evaluate(
            opened,
            method=method,
            section=section or (),
            images=images,
            device=device,
            engine=chosen,
            progress=ConsoleProgress(),
        )
    if as_json:
        print_json(runs)
    else:
        print("\n\n".join("\n".join(map(printable, _lines(run))) for run in runs))


def _lines(figures: Mapping[str, Any], indent: str = "") -> Iterator[str]:
    for name, value in figures.items():
        if isinstance(value, Mapping):
            yield f"{indent}{name}:"
            yield from _lines(value, indent + "  ")
        elif value is not None:
            yield f"{indent}{name}: {value:.3f}" if isinstance(value, float) else f"{indent}{name}: {value}"
