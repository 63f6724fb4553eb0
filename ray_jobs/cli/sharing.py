"""`export` and `merge`."""

from contextlib import nullcontext
from typing import Annotated, Literal

from typer import Argument, Option

import mining
from ray_jobs.cli import choices
from ray_jobs.cli.options import Address, CatalogPath, Device, EngineName
from ray_jobs.cli.output import printable


def export(
    catalog: CatalogPath,
    export_format: Annotated[
        Literal["coco", "yolo", "csv", "crops", "matrix", "keep"],
        Option(
            "--format",
            case_sensitive=False,
            help="Boxes (coco, yolo), occurrences, cut-out boxes, all images' scores, or each image with keep or drop.",
        ),
    ],
    out: Annotated[str, Option(help="The file to write; for yolo and crops, a folder.", show_default=False)],
    category: choices.Category = None,
    method: choices.Method = None,
    top: choices.Top = None,
    pattern: choices.Pattern = None,
    unconfirmed: choices.Unconfirmed = False,
    everywhere: Annotated[
        bool, Option("--everywhere", help="For labels: also boxes in images outside the box's category.")
    ] = False,
    objects: choices.Objects = False,
    min_score: choices.MinScore = None,
    drop: Annotated[
        list[str] | None, Option(help="For keep: also drop styles, backgrounds or suspects. Repeatable.")
    ] = None,
    keep: Annotated[
        list[str] | None, Option(help="For keep: do not drop copies, marks or shortcuts. Repeatable.")
    ] = None,
    max_drop: Annotated[float, Option(help="For keep: the largest share of a category to drop.")] = 0.5,
    images: choices.Images = None,
    weights: choices.Weights = None,
    device: Device = "auto",
    engine: EngineName = None,
    address: Address = None,
) -> None:
    """Write a catalog's findings for other tools."""
    from mining.progress import ConsoleProgress
    from ray_jobs.connect import open_engine

    with open_engine(engine, address) if objects or engine or address else nullcontext() as chosen:
        written = mining.export(
            catalog,
            export_format,
            out,
            category=category,
            method=method,
            top=top,
            pattern=pattern or (),
            unconfirmed=unconfirmed,
            everywhere=everywhere,
            objects=objects,
            min_score=min_score,
            drop=drop or (),
            keep=keep or (),
            max_drop=max_drop,
            images=images,
            weights=weights,
            device=device,
            engine=chosen,
            progress=ConsoleProgress(),
        )
    print(written)


def merge(
    catalogs: Annotated[list[str], Argument(help="The catalogs to take runs from.", show_default=False)],
    out: Annotated[str, Option(help="The catalog to create or add to.", show_default=False)],
) -> None:
    """Make one catalog from several."""
    merged = mining.merge(catalogs, out)
    print(printable(f"Added {len(merged.added):,} of the {len(merged.all_runs):,} runs now in {merged.location}."))
    if older := len(merged.all_runs) - len(merged.runs):
        print(f"Listings leave out {older:,} that newer runs supersede; all_runs has every one.")
