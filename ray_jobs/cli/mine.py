"""`mine`."""

import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

from typer import Exit, Option

import mining
from mining.errors import CategoriesFailed
from mining.miners import REGISTRY
from mining.settings import DEFAULT_BACKBONE, DEFAULT_METHOD
from ray_jobs.cli import options

PARTLY_PUBLISHED = 3  # the exit status; 1 is an error and 2 a wrong command line


def mine(
    source: options.Source,
    out: Annotated[str, Option(help="The catalog to create or add to.", show_default=False)],
    method: Annotated[
        list[str] | None, Option(help=f"{', '.join(REGISTRY)} or all. Repeatable.  [default: {DEFAULT_METHOD}]")
    ] = None,
    category: Annotated[list[str] | None, Option(help="Mine only this category. Repeatable.")] = None,
    against: Annotated[str | None, Option(help="A category or another source to compare with, instead of all.")] = None,
    where: Annotated[
        str | None, Option(help="Only the images whose columns or EXIF fields satisfy this SQL condition.")
    ] = None,
    within: Annotated[str | None, Option(help="Compare only images that share this column's value.")] = None,
    predictions: Annotated[
        str | None, Option(help="A table of path and prediction. Finds what the model's errors have in common.")
    ] = None,
    backbone: Annotated[
        str | None, Option(help=f"A timm model or torchvision/NAME.  [default: {DEFAULT_BACKBONE}]")
    ] = None,
    layer: Annotated[str | None, Option(help="The backbone's module to read, such as layer3 or blocks.9.")] = None,
    weights: Annotated[str | None, Option(help="A local weights file for the backbone.")] = None,
    image_size: Annotated[
        int | None,
        Option(
            help="The side of a square with the area at which images are seen.  [default: 224, and finer if that pays]"
        ),
    ] = None,
    finetune: Annotated[
        bool, Option("--finetune", help="First train the backbone's last blocks on the fit images.")
    ] = False,
    seed: Annotated[int | None, Option(help="The same seed gives the same catalog.  [default: 0]")] = None,
    config: Annotated[str | None, Option(help="A TOML file of settings. Options override it.")] = None,
    device: options.Device = "auto",
    engine: options.EngineName = None,
    address: options.Address = None,
    source_format: options.Format = None,
    path_column: options.PathColumn = None,
    category_column: options.CategoryColumn = None,
    split_column: options.SplitColumn = None,
    group_column: options.GroupColumn = None,
    category_separator: options.CategorySeparator = None,
    category_level: options.CategoryLevel = None,
    category_pattern: options.CategoryPattern = None,
) -> None:
    """Mine a collection of images into a catalog of patterns."""
    from mining.progress import ConsoleProgress
    from ray_jobs.cli.summary import print_summary
    from ray_jobs.connect import open_engine

    with _summary_of_a_partial_job(), open_engine(engine, address) as chosen:
        catalog = mining.mine(
            source,
            out,
            method=method or DEFAULT_METHOD,
            category=category or (),
            against=against,
            where=where,
            within=within,
            predictions=predictions,
            backbone=backbone,
            layer=layer,
            weights=weights,
            image_size=image_size,
            finetune=finetune,
            seed=seed,
            source_options=options.source_options(
                *(source_format, path_column, category_column, split_column, group_column),
                *(category_separator, category_level, category_pattern),
            ),
            config=config,
            device=device,
            engine=chosen,
            progress=ConsoleProgress(),
        )
    has_findings = print_summary(catalog)
    quoted = shlex.quote(out)
    print(f"\nNext:\n  fieldmark report {quoted} --out {shlex.quote(out.rstrip('/') + '-report')}")
    print(f"  fieldmark patterns {quoted} --top 3")
    if has_findings:
        print(f"  fieldmark export {quoted} --format keep --out keep.csv")


@contextmanager
def _summary_of_a_partial_job() -> Iterator[None]:
    from ray_jobs.cli.summary import print_summary

    try:
        yield
    except CategoriesFailed as failed:
        if failed.catalog is None:
            raise
        print_summary(failed.catalog)
        print(f"Error: {failed}", file=sys.stderr)
        raise Exit(PARTLY_PUBLISHED) from None
