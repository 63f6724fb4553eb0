"""The images' attributes: stored as one JSON object an image, and read as columns."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec
import pyarrow as pa

from mining.collection.tables.table import text_of


def attribute_columns(images: pa.Table) -> dict[str, pa.Array]:
    """`path`, `category`, `categories`, `split`, `group` and each attribute, which replaces one of the same name."""
    records = [msgspec.json.decode(text or "{}") for text in images["attributes"].to_pylist()]
    first = pa.array([names[0] if names else None for names in images["categories"].to_pylist()], pa.string())
    columns = {"category": first} | {name: images[name] for name in ("path", "categories", "split", "group")}
    for name in {name: None for record in records for name in record}:
        columns[name] = as_column([record.get(name) for record in records])
    return dict({name.lower(): (name, column) for name, column in columns.items()}.values())  # as SQL compares names


def as_column(cells: Sequence[Any]) -> pa.Array:
    """Of the cells' own type if they share one, and otherwise as text."""
    try:
        column = pa.array(cells, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        return pa.array(map(text_of, cells), pa.string())
    return column.cast(pa.string()) if pa.types.is_null(column.type) else column


def with_attributes(images: pa.Table, added: Iterable[Mapping[str, Any]]) -> pa.Table:
    """The images with further attributes, a mapping for each. A column that the source has stays as it is."""

    def joined(text: str | None, new: Mapping[str, Any]) -> str | None:
        if not new:
            return text
        own = msgspec.json.decode(text or "{}")
        taken = set(map(str.lower, own))
        return msgspec.json.encode(own | {name: value for name, value in new.items() if name not in taken}).decode()

    texts = pa.array(map(joined, images["attributes"].to_pylist(), added), pa.string())
    return images.set_column(images.schema.get_field_index("attributes"), "attributes", texts)
