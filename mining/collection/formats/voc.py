"""Pascal VOC XML: one file an image, beside it or in a folder such as Annotations."""

import posixpath
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from xml.etree import ElementTree

from mining.collection.files import Source, stem
from mining.collection.listing import Box, Listing, Row, SourceOptions, split_in
from mining.io.names import folded


def read(source: Source, options: SourceOptions) -> Listing | None:
    files = {} if source.named else _files_by_image(source)
    # Photo libraries also keep an XML file beside each image.
    if not any(
        b"<annotation" in source.read_bytes(name, 4096).replace(b"\0", b"") for name in list(files.values())[:20]
    ):
        return None
    return Listing(_rows(source, files), partial(_boxes, source, files))


def _files_by_image(source: Source) -> dict[str, str]:
    names = source.candidates(".xml")
    images: dict[tuple[str, str], list[str]] = defaultdict(list)  # by stem, and by that with each folder's name
    for image in source.images if names else []:
        if not any(folder.startswith("Segmentation") for folder in _folders(image)):  # Masks, not photos.
            for folder in "", *_folders(image):
                images[folded(stem(image)), folder].append(image)
    files = {}
    for name in names:
        # The frames of every video may be numbered alike, so only those in the rarest shared folder are compared.
        folders = _folders(name)
        groups = [group for folder in ("", *sorted(folders)) if (group := images.get((folded(stem(name)), folder)))]
        if groups:
            rarest = min(groups, key=len)
            files[min(rarest, key=lambda image: len(folders ^ _folders(image)))] = name
    return files


def _folders(path: str) -> set[str]:
    return set(path.split("/")[:-1])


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
            yield from (Row(path, name) for name, _ in _objects(_parse(source, files[path])))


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


def _parse(source: Source, name: str) -> ElementTree.Element:
    try:
        # Expat refuses entities that expand out of proportion, and ElementTree loads no external ones.
        return ElementTree.fromstring(source.read_text(name).strip())
    except ElementTree.ParseError as error:
        raise source.error(name, f"not valid XML ({error}). Mend or remove the file.") from error


def _objects(annotation: ElementTree.Element) -> Iterator[tuple[str, ElementTree.Element]]:
    for element in annotation.findall("object"):
        if name := element.findtext("name", "").strip():
            yield name, element


def _boxes(source: Source, files: dict[str, str]) -> Iterator[Box]:
    for path, name in files.items():
        annotation = _parse(source, name)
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
