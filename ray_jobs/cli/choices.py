"""Options that choose among a catalog's patterns, and say where its files are now."""

from typing import Annotated

from typer import Option

Category = Annotated[str | None, Option(help="Only this category's patterns.")]
Method = Annotated[str | None, Option(help="Only this method's patterns.")]
Top = Annotated[int | None, Option(min=1, help="At most this many patterns for each category and method.")]
Pattern = Annotated[list[str] | None, Option(help="Only this pattern, by its id or the start of it. Repeatable.")]
Unconfirmed = Annotated[bool, Option("--unconfirmed", "--all", help="Include unconfirmed patterns.")]
Images = Annotated[str | None, Option(help="The folder that the images are in now, if they have moved or are remote.")]
Weights = Annotated[str | None, Option(help="Where the weights file that was mined with is now, if it has moved.")]
Objects = Annotated[bool, Option("--objects", help="One box for each whole object, instead of patterns' boxes.")]
MinScore = Annotated[float | None, Option(help="With --objects: the lowest score of a box, from 0 to 1.")]
