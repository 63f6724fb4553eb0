"""JSON as a table: lists of records, and the ways in which programs map images to labels."""

import json
from collections.abc import Callable
from itertools import islice
from typing import Any

import msgspec

from mining.collection.files import is_image_name
from mining.collection.listing import is_split_name
from mining.collection.locating import Locator
from mining.collection.source import Source
from mining.collection.tables.cells import with_class_names
from mining.collection.tables.columns import CATEGORY_NAMES, PATH_NAMES
from mining.collection.tables.table import Table, from_records, numbered, plain

_SAMPLE_SIZE = 50
_MAX_DEPTH = 4
_LONGEST_TEXT = 4096  # LabelMe keeps a copy of the image as text.
_WRAPPERS = ("images", "files", "samples", "items", "data", "root", "paths", "filenames")

Record = dict[str, Any]


def parse_json(source: Source, file: str, text: str, place: str = "") -> Any:
    try:
        try:
            return msgspec.json.decode(text)
        except msgspec.DecodeError:  # Python writes NaN into JSON. Its own parser reads that, and names a bad line.
            return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise source.error(file, f"{place}is not valid JSON ({error}).") from error


def read_json_lines(source: Source, file: str, text: str) -> Table:
    records = []
    for number, line in enumerate(text.replace("\r", "\n").split("\n") if "\n" not in text else text.split("\n"), 1):
        if line.strip():
            if not isinstance(record := parse_json(source, file, line, f"line {number} "), dict):
                raise source.error(file, f"line {number} is not a JSON object.")
            records.append(flat(record))
    return from_records(file, records)


def read_json(locator: Locator, file: str) -> Table:
    text = locator.source.read_text(file)
    lines = text.lstrip().split("\n", 2)
    if len(lines) > 1 and lines[0].rstrip().endswith("}") and lines[0].startswith("{") and lines[1].startswith("{"):
        return read_json_lines(locator.source, file, text)

    def names_image(value: Any) -> bool:
        return isinstance(value, str) and (is_image_name(value) or locator.names_image(value))

    return from_records(file, _records(parse_json(locator.source, file, text), names_image))


def flat(record: Record) -> Record:
    """A record about one image, with the fields that labelling tools nest brought to the top."""
    if isinstance(record.get("data"), dict):  # Label Studio
        record = {**record["data"], **{key: value for key, value in record.items() if key != "data"}}
    if "shapes" in record:  # LabelMe
        record = {"imagePath": record.get("imagePath"), "labels": [record["shapes"], record.get("flags") or []]}
    if isinstance(record.get("objects"), list) and isinstance(record.get("tags"), list):  # Supervisely
        record = {**record, "tags": record["tags"] + record["objects"], "objects": None}
    return {key: value for key, value in record.items() if not isinstance(value, str) or len(value) <= _LONGEST_TEXT}


def _records(node: Any, names_image: Callable[[Any], bool], title: str = "", depth: int = 0) -> list[Record]:
    """One record for each image that a part of a document names. `title` is the key that the part stands under."""
    if depth > _MAX_DEPTH or not node or not isinstance(node, list | dict):
        return []
    if isinstance(node, list):
        records = [_record(item) for item in node]
        return records if any(any(map(names_image, record.values())) for record in records[:_SAMPLE_SIZE]) else []
    if records := _from_columns(node, names_image):
        return records
    values = list(islice(node.values(), _SAMPLE_SIZE))
    if any(map(names_image, islice(node, _SAMPLE_SIZE))) and not _records(values[0], names_image, "", _MAX_DEPTH):
        column = "label" if plain(title) in CATEGORY_NAMES else "2"
        return [
            {"path": key, **(flat(value) if isinstance(value, dict) else {column: value})}
            for key, value in node.items()
        ]
    if any(plain(key) in PATH_NAMES and is_image_name(str(value)) for key, value in node.items()):
        return [flat(node)]
    if all(isinstance(value, dict) and any(map(names_image, value.values())) for value in values):
        return [flat(value) for value in node.values()]  # VIA keeps records under keys of its own.
    records = []
    for key, child in node.items():
        for record in _records(child, names_image, key, depth + 1):
            if is_split_name(key):
                record.setdefault("split", key)
            elif list(record) == ["path"] and plain(key) not in _WRAPPERS:
                record["label"] = key
            elif list(record) == ["1", "2"] and plain(key) in CATEGORY_NAMES:
                record = {"path": record["1"], "label": record["2"]}
            records.append(record)
    if names := _class_names(node):
        feature = {"names": names, "label": {"names": names}, "label_id": {"names": names}}
        records = [with_class_names(record, {"label": feature, "annotations": feature}) for record in records]
    return records


def _class_names(document: Record) -> list[Any]:
    """The names that the class numbers in a document stand for."""
    match document:
        case {"classes": list(names)}:  # FiftyOne
            return names
        case {"categories": {"label": {"labels": list(labels)}}}:  # Datumaro
            return [label.get("name") if isinstance(label, dict) else label for label in labels]
    return []


def _record(item: Any) -> Record:
    if isinstance(item, list):
        return dict(zip(numbered(len(item)), item, strict=True))
    return flat(item) if isinstance(item, dict) else {"path": item}


def _from_columns(node: Record, names_image: Callable[[Any], bool]) -> list[Record]:
    """As pandas writes a table: a list or a mapping for each column, or `columns` and `data`."""
    if isinstance(node.get("columns"), list) and isinstance(node.get("data"), list):
        return [
            dict(zip(map(str, node["columns"]), row, strict=False)) for row in node["data"] if isinstance(row, list)
        ]
    if not any(plain(key) in (*PATH_NAMES, *_WRAPPERS) for key in node):
        return []
    columns = {key: list(value.values()) if isinstance(value, dict) else value for key, value in node.items()}
    columns = {key: column for key, column in columns.items() if isinstance(column, list) and column}
    paths = next((column for column in columns.values() if any(map(names_image, column[:_SAMPLE_SIZE]))), None)
    columns = {key: column for key, column in columns.items() if paths and len(column) == len(paths)}
    if len(columns) < 2:
        return []
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
