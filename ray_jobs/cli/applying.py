"""`match` and `similar`."""

from typing import Annotated

from typer import Argument, Option

import mining
from mining.errors import InputError
from mining.execution.importing import collector_paused
from mining.settings import parse_options
from ray_jobs.cli import choices, options
from ray_jobs.cli.output import check_one_form, print_json, print_table

_COLUMNS_FOR_PEOPLE = ["path", "pattern_id", "category", "rank", "confirmed", "score", "x", "y", "width", "height"]


def match(
    catalog: options.CatalogPath,
    source: Annotated[str, Argument(help="One image, or any source that `mine` reads.", show_default=False)],
    category: choices.Category = None,
    method: choices.Method = None,
    top: choices.Top = None,
    pattern: choices.Pattern = None,
    confirmed: Annotated[bool, Option("--confirmed", help="Leave out unconfirmed patterns.")] = False,
    instances: Annotated[bool, Option("--instances", help="List every box, and not only the best.")] = False,
    objects: choices.Objects = False,
    min_score: choices.MinScore = None,
    draw: Annotated[str | None, Option(help="Draw the boxes into this folder, or for one image this PNG.")] = None,
    coco: Annotated[str | None, Option(help="Write the boxes to this COCO file.")] = None,
    as_json: options.Json = False,
    as_csv: options.Csv = False,
    images: choices.Images = None,
    weights: choices.Weights = None,
    device: options.Device = "auto",
    engine: options.EngineName = None,
    address: options.Address = None,
    source_format: options.Format = None,
    path_column: options.PathColumn = None,
) -> None:
    """Find a catalog's patterns, or whole objects, in an image or a collection."""
    from mining.catalog.findings import Findings, check_object_options
    from mining.catalog.sources import FOLDER, check_outside_sources
    from mining.collection import SourceOptions, read_collection
    from mining.execution.engine import Runner
    from mining.exports.coco import check_coco_file, write_coco
    from mining.progress import ConsoleProgress
    from mining.report.drawing import is_png
    from mining.report.overlays import check_overlays, write_overlays
    from ray_jobs.connect import open_engine

    check_object_options(objects, min_score, bool(top or pattern or confirmed))
    opened = mining.Catalog.open(catalog)
    patterns = opened.patterns(category, method, top, not confirmed, pattern or (), noise=False)
    stated = {"format": source_format, "path_column": path_column}
    collection = read_collection(source, parse_options(SourceOptions, stated, "source"), need_labels=False)
    check_one_form(as_json, as_csv)  # all before a scan that may take hours
    if coco:
        check_outside_sources(coco, "coco", opened, collection)
        check_coco_file(coco)
    if draw:
        check_outside_sources(draw, "picture" if is_png(draw) else FOLDER, opened, collection)
        check_overlays(draw, len(collection.images))

    with collector_paused():
        from mining.detection.matching import find_in, find_objects_in  # imports torch
        from mining.objects.finding import ObjectChoice

    with open_engine(engine, address) as chosen:
        runner = Runner(chosen, ConsoleProgress(), device)
        if objects:
            choice = ObjectChoice(category, method, min_score, images, weights)
            findings: Findings = find_objects_in(opened, collection, choice, runner)
        else:
            findings = find_in(opened, patterns, collection, weights, runner)
    if coco:
        write_coco(findings, coco)
    if draw:
        write_overlays(findings, draw)
    table = findings.instance_table if instances else findings.table
    if as_json or as_csv:
        print_table(table(), as_json, as_csv)
    elif coco or draw:
        print(f"{len(findings.instances):,} boxes in {len(findings.images):,} images: {coco or draw}")
    else:
        rows = table()
        print_table(rows.select([name for name in _COLUMNS_FOR_PEOPLE if name in rows.column_names]))


def similar(
    catalog: options.CatalogPath,
    query: Annotated[str, Argument(help="An image file, or a pattern's id.", show_default=False)],
    box: Annotated[str | None, Option(metavar="X,Y,WIDTH,HEIGHT", help="A region of the image, in pixels.")] = None,
    top: Annotated[int, Option(min=1, help="How many patterns, and how many occurrences.")] = 10,
    unconfirmed: choices.Unconfirmed = False,
    as_json: options.Json = False,
    images: choices.Images = None,
    weights: choices.Weights = None,
    device: options.Device = "auto",
) -> None:
    """List the patterns and occurrences nearest to an image, a region of it, or a pattern."""
    try:
        numbers = None if box is None else [float(number) for number in box.replace(",", " ").split()]
    except ValueError:
        raise InputError(f"--box takes four numbers, such as 40,25,100,80, and not {box!r}.") from None
    opened = mining.Catalog.open(catalog)
    found = mining.similar(
        opened, query, box=numbers, top=top, unconfirmed=unconfirmed, images=images, weights=weights, device=device
    )
    if as_json:
        print_json({name: table.to_pylist() for name, table in found._asdict().items()})
    else:
        print_table(found.patterns)
        print()
        print_table(found.occurrences.drop_columns("image_id"))
