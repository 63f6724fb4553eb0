"""Arguments and options that several commands take."""

from typing import Annotated, Literal

from typer import Argument, Option

Source = Annotated[str, Argument(help="A folder of images, an annotation file or a table.", show_default=False)]
CatalogPath = Annotated[str, Argument(metavar="CATALOG", help="A catalog's folder.", show_default=False)]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Csv = Annotated[bool, Option("--csv", help="Print CSV.")]

EngineName = Annotated[
    Literal["local", "ray"] | None,
    Option("--engine", case_sensitive=False, help="Where work runs.  [default: ray inside a Ray job, else local]"),
]
Address = Annotated[str | None, Option(help="The Ray cluster to run on, as HOST:PORT or auto.")]

Format = Annotated[str | None, Option("--format", help="The source's layout, if it is not recognised.")]
PathColumn = Annotated[str | None, Option(help="A table's column of image paths.")]
CategoryColumn = Annotated[str | None, Option(help="A table's column of categories.")]
SplitColumn = Annotated[str | None, Option(help="A table's column of splits.")]
GroupColumn = Annotated[str | None, Option(help="A table's column of groups that must stay in one split.")]


def source_options(*values: str | None) -> dict[str, str | None]:
    """From the five options above, in their order."""
    return dict(zip(("format", "path_column", "category_column", "split_column", "group_column"), values, strict=True))
