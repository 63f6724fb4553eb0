"""CVAT's own XML, for images or for the frames of a video."""

from collections.abc import Iterator
from functools import partial
from xml.etree import ElementTree

from mining.collection.formats.voc import parse_xml
from mining.collection.listing import Box, Listing, Row, SourceOptions, is_split_value, split_of_file, tidy_name
from mining.collection.locating import Locator
from mining.collection.source import Source
from mining.io.names import some

_FILES_TRIED = 50
_Image = tuple[Row, tuple[float, float], list[tuple[str, ElementTree.Element]]]  # with its frame and labelled shapes


def read(source: Source, options: SourceOptions) -> Listing | None:
    names = sorted(source.candidates(".xml"), key=lambda name: "annotations" not in name.lower().rpartition("/")[2])
    if not any(_is_cvat(source, name) for name in names[:_FILES_TRIED]):
        return None
    locator = Locator(source)
    files = [name for name in names if _is_cvat(source, name)]
    images = [image for name in files for image in _images(locator, name)]
    if not images:
        return None
    rows = [row._replace(category=label) for row, _, shapes in images for label in {None, *dict(shapes)}]
    return Listing(rows, f"the tags and shapes in {some(files, 2)}", partial(_boxes, images))


def _is_cvat(source: Source, name: str) -> bool:
    return "<annotations" in source.read_text(name, 4096)


def _images(locator: Locator, name: str) -> list[_Image]:
    root = parse_xml(locator.source, name)
    rows, frames, shapes = [], [], []
    for image in root.findall("image"):
        subset = image.get("subset", "")
        rows.append(Row(image.get("name", ""), None, subset if is_split_value(subset) else split_of_file(name)))
        frames.append(_frame(image))
        shapes.append([(tidy_name(shape.get("label", "")), shape) for shape in image if shape.get("label")])
    for track in root.findall("track"):
        for shape in track.findall("*[@frame]"):
            if shape.get("outside") != "1":
                rows.append(Row(f"frame_{shape.get('frame', '').zfill(6)}", None, split_of_file(name)))
                frames.append(_frame(shape))
                shapes.append([(tidy_name(track.get("label", "")), shape)])
    paths = locator.locate(name, rows)
    rows = [row._replace(path=path, annotated=True) for row, path in zip(rows, paths, strict=True)]
    return list(zip(rows, frames, shapes, strict=True))


def _frame(image: ElementTree.Element) -> tuple[float, float]:
    width, height = image.get("width", ""), image.get("height", "")
    return (int(width), int(height)) if width.isdigit() and height.isdigit() else (0, 0)


def _boxes(images: list[_Image]) -> Iterator[Box]:
    for row, frame, shapes in images:
        for label, shape in shapes:
            corners = f"{shape.get('xtl')},{shape.get('ytl')};{shape.get('xbr')},{shape.get('ybr')}"
            try:
                points = [tuple(map(float, point.split(","))) for point in shape.get("points", corners).split(";")]
                xs, ys = zip(*points, strict=True)
            except ValueError:  # A tag, or a shape without corners.
                continue
            if shape.tag in ("box", "polygon"):
                yield Box(row.path, label, min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys), frame=frame)
