"""Pascal VOC XML: one file an image, beside it or in a folder such as Annotations."""

import posixpath
import re
from collections.abc import Iterator
from functools import partial
from xml.etree import ElementTree

from mining.collection.files import stem
from mining.collection.listing import Box, Listing, Row, SourceOptions, split_in
from mining.collection.locating import sidecars
from mining.collection.source import Source


def read(source: Source, options: SourceOptions) -> Listing | None:
    files = {} if source.named else sidecars(source, ".xml")
    # Photo libraries also keep an XML file beside each image.
    if not any(re.search(r"<annotation\b", source.read_text(name, 4096)) for name in list(files.values())[:20]):
        return None
    return Listing(_rows(source, files), "the objects in the XML files", partial(_boxes, source, files))


def _rows(source: Source, files: dict[str, str]) -> Iterator[Row]:
    listed_splits = _image_sets(source)
    folders = set(map(posixpath.dirname, files))
    for path in source.images:
        folder = posixpath.dirname(path)
        if folder not in folders:
            continue
        split = listed_splits.get((posixpath.dirname(folder), stem(path))) or split_in(folder.split("/"))
        yield Row(path, None, split, annotated=path in files)
        if path in files:
            yield from (Row(path, name) for name, _ in _objects(parse_xml(source, files[path])))


def _image_sets(source: Source) -> dict[tuple[str, str], str]:
    """The split of each (data set folder, image name). Later lists win, so `val` is held out of `trainval`."""
    splits = {}
    lists = [name for name in source.candidates(".txt") if "ImageSets/" in name]
    for split in ("trainval", "train", "val", "test"):
        for name in lists:
            folder, _, rest = name.partition("ImageSets/")
            if rest in (f"Main/{split}.txt", f"{split}.txt"):
                splits.update({(folder.rstrip("/"), line): split for line in source.read_lines(name)})
    return splits


def parse_xml(source: Source, name: str) -> ElementTree.Element:
    try:
        # Expat refuses entities that expand out of proportion, and ElementTree loads no external ones.
        return ElementTree.fromstring(source.read_text(name).strip())
    except ElementTree.ParseError as error:
        raise source.error(name, f"not valid XML ({error}). Mend or remove the file.") from error


def _objects(annotation: ElementTree.Element) -> Iterator[tuple[str, ElementTree.Element]]:
    for element in annotation.findall("object"):
        # LabelMe's XML keeps the objects that were deleted.
        if (name := element.findtext("name", "").strip()) and element.findtext("deleted", "").strip() != "1":
            yield name, element


def _boxes(source: Source, files: dict[str, str]) -> Iterator[Box]:
    for path, name in files.items():
        annotation = parse_xml(source, name)
        try:
            frame = (float(annotation.findtext("size/width") or 0), float(annotation.findtext("size/height") or 0))
            for category, element in _objects(annotation):
                if (corners := element.find("bndbox")) is not None:
                    x0, y0, x1, y1 = (float(corners.findtext(tag, "")) for tag in ("xmin", "ymin", "xmax", "ymax"))
                    difficult = element.findtext("difficult", "").strip().lower() in ("1", "true")
                    # VOC counts pixels from 1, and includes both ends.
                    yield Box(path, category, x0 - 1, y0 - 1, x1 - x0 + 1, y1 - y0 + 1, difficult, frame)
        except ValueError as error:
            raise source.error(name, f"a size or a box corner is not a number ({error}).") from error
