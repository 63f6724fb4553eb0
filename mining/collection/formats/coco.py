"""COCO JSON: one annotation file, or one for each split."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import cast

import msgspec

from mining.collection.files import is_image_name, stem, without_suffix
from mining.collection.folder_names import look_like_categories
from mining.collection.formats import folders
from mining.collection.listing import Box, Keypoint, Listing, Row, SourceOptions, split_of_file, tidy_name
from mining.collection.locating import Locator
from mining.collection.source import Source
from mining.io.names import some

_SEARCHED_BYTES = 2**20
_Id = int | str | float
_COCO_KEY = re.compile(r'"(images|annotations|categories)"\s*:\s*\[')
_OWN_EXPORT = re.compile(r'"description"\s*:\s*"[^"]*Fieldmark')


# Fields that are not declared here, above all the outlines, are skipped without being built.
class _Image(msgspec.Struct, gc=False):
    id: _Id
    file_name: str = ""
    coco_url: str | None = None  # LVIS has only this.
    width: float | None = None
    height: float | None = None


class _Annotation(msgspec.Struct, gc=False):
    image_id: _Id | None = None
    category_id: _Id | None = None
    iscrowd: bool | int | None = None
    bbox: msgspec.Raw = msgspec.Raw(b"null")
    keypoints: msgspec.Raw = msgspec.Raw(b"null")
    segments_info: "list[_Annotation] | None" = None  # A panoptic file has one annotation for each image.


class _Category(msgspec.Struct):
    id: _Id
    name: str | int
    keypoints: list[str | int] | None = None

    @property
    def label(self) -> str:
        return tidy_name(str(self.name)) or _key(self.id)


class _Content(msgspec.Struct):
    images: list[_Image]
    annotations: list[_Annotation] | None = None
    categories: list[_Category] | None = None

    def __post_init__(self) -> None:
        for annotation in list(self.annotations or []):
            for segment in annotation.segments_info or ():
                segment.image_id = annotation.image_id
                cast(list, self.annotations).append(segment)


_DECODER = msgspec.json.Decoder(_Content, strict=False)


@dataclass
class _File:
    name: str
    paths: dict[str, str]  # By image id.
    rows: list[Row]
    category_ids: dict[str, str]


def read(source: Source, options: SourceOptions) -> Listing | None:
    names = _annotation_files(source)
    # COCO's own download has files for several tasks; the objects are the labels.
    instances = [name for name in names if stem(name).lower().startswith("instances")]
    locator = Locator(source)
    files = [_list_file(locator, name) for name in instances or names]
    if not files or (not any(file.category_ids for file in files) and _has_class_folders(source)):  # captions
        return None
    if len(files) > 1:  # That download also covers splits whose images the user may not have fetched.
        present = set(source.files)
        files = [file for file in files if not present.isdisjoint(file.paths.values())] or files
    splits = {split_of_file(file.name) for file in files}
    people = [name for name in names if instances and "keypoints" in stem(name) and split_of_file(name) in splits]
    annotated = {file.name: file.paths for file in files}
    return Listing(
        (row for file in files for row in file.rows),
        f"the objects in {some(annotated, 2)}",
        partial(_boxes, source, annotated),
        partial(_keypoints, source, people or list(annotated)),
        {name: key for file in files for name, key in file.category_ids.items()},
    )


def _has_class_folders(source: Source) -> bool:
    rows = [] if source.named else folders.labelled(source.images, SourceOptions())
    return look_like_categories({row.category for row in rows if row.category})


def _annotation_files(source: Source) -> list[str]:
    names = source.candidates(".json")
    if names and not source.named:  # A JSON file named after an image describes only that image.
        stems = set(map(stem, source.images))
        names = [name for name in names if stem(name) not in stems and not is_image_name(without_suffix(name))]
    return [name for name in names if _holds_labels(source, name)]


def _holds_labels(source: Source, name: str) -> bool:
    text = source.read_text(name, _SEARCHED_BYTES)
    if _OWN_EXPORT.search(text) and not source.named:  # Mined boxes saved among the images are not their labels.
        return False
    if not _COCO_KEY.search(text) or not re.search(r'"(file_name|coco_url|category_id)"', text):
        return False
    # Other programs also write a list called `images`, but without ids and with the labels in it.
    return '"label' not in text or '"image_id"' in text or '"annotations"' in text or '"licenses"' in text


def _parse(source: Source, name: str) -> _Content:
    data = source.read_text(name)
    try:
        try:
            return _DECODER.decode(data)
        except msgspec.ValidationError:
            raise
        except msgspec.DecodeError:  # Python writes NaN into JSON. Its own parser reads that, and names a bad line.
            return _DECODER.decode(msgspec.json.encode(json.loads(data)))
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise source.error(name, f"not valid COCO JSON ({error}). Mend it, or choose another --format.") from error


def _key(value: _Id | None) -> str:
    """The same key for 7, 7.0 and "7"."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _list_file(locator: Locator, name: str) -> _File:
    source = locator.source
    content = _parse(source, name)
    split = split_of_file(name)
    annotated = bool(content.annotations)
    rows = [
        Row(image.file_name or image.coco_url or _key(image.id), None, split, None, _key(image.id), annotated)
        for image in content.images
    ]
    by_id: dict[str, Row] = {}
    for row, path in zip(rows, locator.locate(name, rows), strict=True):
        if (first := by_id.setdefault(str(row.source_id), row._replace(path=path))).path != path:
            raise source.error(name, f"{first.path} and {path} share the id {row.source_id}. Give each its own.")
    categories = {_key(category.id): category.label for category in content.categories or []}
    rows = list(by_id.values())
    for image_id, category_id in {(mark.image_id, mark.category_id) for mark in content.annotations or []}:
        if category_id is not None and (image := by_id.get(_key(image_id))):
            if _key(category_id) not in categories:
                raise source.error(name, f"the category id {category_id} is used, but is not in `categories`. Add it.")
            rows.append(Row(image.path, categories[_key(category_id)]))
    paths = {key: row.path for key, row in by_id.items()}
    return _File(name, paths, rows, {category: key for key, category in categories.items()})


def _marks(
    source: Source, name: str, paths: dict[str, str], field: str
) -> Iterator[tuple[str, tuple[float, float] | None, _Category, _Annotation, list[float]]]:
    """The image's path and frame, the category, the annotation and the numbers in one of its fields."""
    content = _parse(source, name)
    frames = {_key(image.id): (image.width or 0, image.height or 0) for image in content.images}
    categories = {_key(category.id): category for category in content.categories or []}
    decoder = msgspec.json.Decoder(list[float | None] | None, strict=False)
    for mark in content.annotations or []:
        key, category = _key(mark.image_id), categories.get(_key(mark.category_id))
        try:
            numbers = decoder.decode(getattr(mark, field))
        except msgspec.DecodeError as error:
            raise source.error(name, f"a `{field}` of image {key} is not a list of numbers.") from error
        if numbers and None not in numbers and category and key in paths:
            yield paths[key], frames[key], category, mark, cast(list[float], numbers)


def _boxes(source: Source, files: dict[str, dict[str, str]]) -> Iterator[Box]:
    seen_before: set[str] = set()  # train.json and trainval.json hold the same boxes.
    for name, paths in files.items():
        for path, frame, category, mark, numbers in _marks(source, name, paths, "bbox"):
            if len(numbers) >= 4 and path not in seen_before:
                x, y, width, height = numbers[:4]
                yield Box(path, category.label, x, y, width, height, bool(mark.iscrowd), frame)
        seen_before.update(paths.values())


def _keypoints(source: Source, names: list[str]) -> Iterator[Keypoint]:
    for name in names:
        for path, frame, category, _, numbers in _marks(
            source, name, _list_file(Locator(source), name).paths, "keypoints"
        ):
            parts = category.keypoints or range(len(numbers) // 3)
            for part, x, y, visibility in zip(parts, numbers[::3], numbers[1::3], numbers[2::3], strict=False):
                if visibility == 2:  # 1 is labelled but hidden.
                    yield Keypoint(path, str(part), x, y, frame)
