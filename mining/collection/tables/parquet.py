"""Parquet as a table, with Hugging Face's class names. Images in a column become paths into the file."""

import json
from typing import Any

import pyarrow as pa

from mining.collection import stored
from mining.collection.containers.parquet import ParquetImages, member_name
from mining.collection.decoding import PREFIX_BYTES, parser_for
from mining.collection.listing import SourceOptions
from mining.collection.source import Source
from mining.collection.tables.cells import with_class_names
from mining.collection.tables.columns import CATEGORY_NAMES, PATH_NAMES
from mining.collection.tables.table import Table, plain

_IMAGE_NAMES = (*PATH_NAMES, "imagebytes", "jpg", "jpeg", "png", "webp", "bytes", "content", "data")


def read_parquet(source: Source, file: str, options: SourceOptions) -> Table:
    inside = stored.container_of(source.location(file) + "/")
    if not inside or not isinstance(inside[0], ParquetImages):
        raise source.error(file, "Parquet inside an archive cannot be read. Unpack the archive.")
    parquet = inside[0].open()
    schema = parquet.schema_arrow
    with_bytes = [field.name for field in schema if _holds_bytes(field.type)]
    wanted = (*CATEGORY_NAMES, plain(options.category_column or ""))
    header = [
        field.name
        for field in schema
        if field.name not in with_bytes and (plain(field.name) in wanted or not _is_bulky(field.type))
    ]
    picture = _image_column(inside[0], with_bytes, options)
    has_names = picture and pa.types.is_struct(kind := schema.field(picture).type) and "path" in kind.names
    try:
        read = parquet.read([*header, *([f"{picture}.path"] if has_names else [])], use_threads=False)
    except (pa.ArrowException, OSError) as error:
        raise source.error(file, f"cannot be read as a table ({error}).") from error
    features = _features(schema)
    columns = [with_class_names(read[name].to_pylist(), features.get(name)) for name in header]
    rows = parquet.metadata.num_rows
    for key, equals, value in (folder.partition("=") for folder in file.split("/")[:-1]):
        if equals and key not in header:  # Spark and Arrow keep a column in the names of folders.
            header, columns = [*header, key], [*columns, [value] * rows]
    class_names = {key: feature["names"] for key, feature in features.items() if "names" in feature}
    if picture is None:
        return Table(file, header, columns, class_names=class_names)
    stated = [cell and cell["path"] for cell in read[picture].to_pylist()] if has_names else [None] * rows
    if rows and stated[0] and not _has_content(inside[0], member_name(picture, 0, None)):
        return Table(file, [picture, *header], [stated, *columns], class_names=class_names)
    paths = [f"{file}/{member_name(picture, row, name)}" for row, name in enumerate(stated)]
    return Table(file, [picture, *header], [paths, *columns], True, class_names)


def _has_content(container: ParquetImages, member: str) -> bool:
    """Hugging Face leaves the bytes out where it has the path of a file."""
    try:
        return container.size(member) > 0
    except FileNotFoundError:
        return False


def _image_column(container: ParquetImages, with_bytes: list[str], options: SourceOptions) -> str | None:
    names = {plain(name): name for name in reversed(with_bytes)}
    if options.path_column:
        return names.get(plain(options.path_column))
    usual = (names[name] for name in _IMAGE_NAMES if name in names)
    return next(usual, None) or next((name for name in with_bytes if _starts_with_image(container, name)), None)


def _starts_with_image(container: ParquetImages, column: str) -> bool:
    first = member_name(column, 0, None)
    return _has_content(container, first) and parser_for(container.read(first, PREFIX_BYTES)) is not None


def _holds_bytes(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        return "bytes" in kind.names
    return pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_binary_view(kind)


def _is_bulky(kind: pa.DataType) -> bool:
    """Embeddings, and further pictures."""
    while hasattr(kind, "value_type") and not pa.types.is_dictionary(kind):
        kind = kind.value_type
        if pa.types.is_floating(kind) or _holds_bytes(kind):
            return True
    return False


def _features(schema: pa.Schema) -> dict[str, Any]:
    try:
        features = json.loads((schema.metadata or {})[b"huggingface"])["info"]["features"]
        return {key: feature for key, feature in dict(features).items() if isinstance(feature, dict | list)}
    except (KeyError, TypeError, ValueError):
        return {}
