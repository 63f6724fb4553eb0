"""`inspect`."""

from mining.io.names import some
from ray_jobs.cli import options
from ray_jobs.cli.output import print_json, printable


def inspect(
    source: options.Source,
    as_json: options.Json = False,
    source_format: options.Format = None,
    path_column: options.PathColumn = None,
    category_column: options.CategoryColumn = None,
    split_column: options.SplitColumn = None,
    group_column: options.GroupColumn = None,
    category_separator: options.CategorySeparator = None,
    category_level: options.CategoryLevel = None,
    category_pattern: options.CategoryPattern = None,
) -> None:
    """Show how a source is understood. Decodes every image and loads no model."""
    from mining.collection import SourceOptions, inspect_collection, read_collection
    from mining.progress import ConsoleProgress
    from mining.settings import parse_options

    stated = options.source_options(
        *(source_format, path_column, category_column, split_column, group_column),
        *(category_separator, category_level, category_pattern),
    )
    collection = read_collection(source, parse_options(SourceOptions, stated, "source"))
    with ConsoleProgress().stage("decode", len(collection.images), "images") as advance:
        found = inspect_collection(collection, advance)
    if as_json:
        print_json(found)
        return
    lines = [
        *found.description.splitlines(),
        f"Format: {found.format}",
        f"Images: {found.images:,} readable ({found.splits['fit']:,} fit, {found.splits['held_out']:,} held out)",
        f"Categories: {len(found.categories):,}",
        *(f"{count:>9,}  {name}" for name, count in found.categories.items()),
    ]
    if found.without_category:
        lines.append(f"Without a category: {found.without_category:,}")
    if found.tiny_categories:
        lines.append(f"Probably too small to confirm a pattern: {some(found.tiny_categories)}")
    lines += [f"Skipped: {len(found.skipped):,}", *(f"  {file['path']}: {file['reason']}" for file in found.skipped)]
    print("\n".join(map(printable, [*lines, *found.notes])))
