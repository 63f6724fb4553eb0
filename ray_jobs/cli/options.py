"""Arguments and options that several commands take."""

from typing import Annotated, Literal

from typer import Argument, Option

Source = Annotated[
    str, Argument(help="A folder or archive of images, an annotation file or a table.", show_default=False)
]
CatalogPath = Annotated[str, Argument(metavar="CATALOG", help="A catalog's folder.", show_default=False)]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Csv = Annotated[bool, Option("--csv", help="Print CSV.")]

EngineName = Annotated[
    Literal["local", "ray"] | None,
    Option("--engine", case_sensitive=False, help="Where work runs.  [default: ray inside a Ray job, else local]"),
]
Device = Annotated[
    Literal["auto", "cpu", "cuda", "mps"],
    Option(case_sensitive=False, help="What runs the backbone. auto takes a GPU if there is one."),
]
Address = Annotated[str | None, Option(help="The Ray cluster to run on, as HOST:PORT or auto.")]

Format = Annotated[str | None, Option("--format", help="The source's layout, if it is not recognised.")]
PathColumn = Annotated[str | None, Option(help="A table's column of image paths.")]
CategoryColumn = Annotated[
    str | None, Option(help="A table's column of categories, or its columns of 0 and 1 as A,B,C.")
]
SplitColumn = Annotated[str | None, Option(help="A table's column of splits.")]
GroupColumn = Annotated[str | None, Option(help="A table's column of groups that must stay in one split.")]
CategorySeparator = Annotated[
    str | None, Option(help="What separates several labels in a cell: any text, space or none.")
]
CategoryLevel = Annotated[str | None, Option(help="Which folders name the category: 2, 2-3, 2-, last or none.")]
CategoryPattern = Annotated[
    str | None, Option(help="A regular expression whose first group is a file name's category.")
]

_SOURCE_KEYS = (
    *("format", "path_column", "category_column", "split_column", "group_column"),
    *("category_separator", "category_level", "category_pattern"),
)


def source_options(*values: str | None) -> dict[str, str | None]:
    """From the eight options above, in their order."""
    return dict(zip(_SOURCE_KEYS, values, strict=True))
