"""Scored boxes as a COCO file."""

import itertools
import os
import posixpath
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import msgspec

from mining.catalog.boxes import without_styles
from mining.catalog.findings import Findings, label
from mining.io.outputs import check_file, output_file

DESCRIPTION = "Patterns found by Fieldmark"  # by which the COCO reader knows that these are not a source's labels


def check_coco_file(out: str | os.PathLike[str]) -> Path:
    return check_file(out, "coco")


def write_coco(findings: Findings, out: str | os.PathLike[str]) -> None:
    """A box's category is its pattern's. Images and categories keep the source's ids, unless sources share them."""
    findings = without_styles(findings)
    images = findings.images.select(["image_id", "source_id", "root", "path", "width", "height"]).to_pylist()
    image_ids = coco_ids({image["image_id"]: image["source_id"] for image in images})
    names = sorted({*findings.category_ids, *map(label, findings.patterns.to_pylist())})
    category_ids = coco_ids({name: findings.category_ids.get(name) for name in names})
    one_root = len({image["root"] for image in images}) == 1
    head = {
        "info": {"description": DESCRIPTION},
        "licenses": [],
        "categories": [{"id": key, "name": name} for name, key in category_ids.items()],
        "images": [
            {
                "id": image_ids[image["image_id"]],
                "file_name": image["path"] if one_root else posixpath.join(image["root"], image["path"]),
                "width": image["width"],
                "height": image["height"],
            }
            for image in images
        ],
    }
    rows = (row for batch in findings.instance_table().to_batches(65_536) for row in batch.to_pylist())
    annotations = (
        {"id": number, "image_id": image_ids[row["image_id"]], "category_id": category_ids[label(row)], **_box(row)}
        for number, row in enumerate(rows, 1)
    )
    with output_file(out, "coco") as file, file.open("wb") as stream:
        _write_json(head, annotations, stream)


def coco_ids(stated: Mapping[str, str | None]) -> dict[str, int | str]:
    """The stated ids, as numbers if all are, and unused numbers for the rest. Ids that clash are all replaced."""
    own: dict[str, Any] = {name: key for name, key in stated.items() if key is not None}
    numeric = all(key.removeprefix("-").isdecimal() for key in own.values())
    own = {name: int(key) if numeric else key for name, key in own.items()}
    if max(Counter(own.values()).values(), default=1) > 1:
        own, numeric = {}, True
    numbers = itertools.count(max(own.values(), default=0) + 1 if numeric else 1)
    taken = set(own.values())
    fresh: Iterator[int | str] = numbers if numeric else (key for key in map(str, numbers) if key not in taken)
    return {name: own[name] if name in own else next(fresh) for name in stated}


def _box(row: Mapping[str, Any]) -> dict[str, Any]:
    left, top = round(row["x"], 2), round(row["y"], 2)
    width, height = round(row["x"] + row["width"] - left, 2), round(row["y"] + row["height"] - top, 2)
    return {
        "bbox": [left, top, width, height],
        "area": round(width * height, 2),
        "iscrowd": 0,
        "score": round(row["score"], 6),
        **{key: row[key] for key in ("pattern_id", "instance") if key in row},
    } | {f"pattern_{opinion}": row[opinion] for opinion in ("name", "verdict") if row.get(opinion)}


def _write_json(head: Mapping[str, Any], annotations: Iterable[Mapping[str, Any]], stream: IO[bytes]) -> None:
    """One annotation at a time, since there may be millions."""
    stream.write(msgspec.json.encode(head).removesuffix(b"}") + b',"annotations":[')
    for number, annotation in enumerate(annotations):
        stream.write((b",\n" if number else b"\n") + msgspec.json.encode(annotation))
    stream.write(b"\n]}\n")
