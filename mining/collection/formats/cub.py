"""The CUB-200-2011 layout: text files of an id and its values."""

import posixpath
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from mining.collection.listing import Box, Keypoint, Listing, Row, SourceOptions
from mining.collection.source import Source


def read(source: Source, options: SourceOptions) -> Listing | None:
    for path in source.candidates("image_class_labels.txt"):
        cub = _Cub(source, posixpath.dirname(path))
        if cub.has("images.txt") and cub.has("classes.txt"):
            category_ids = {name: class_id for class_id, name in cub.class_names.items()}
            return Listing(cub.rows(), path, cub.boxes, cub.keypoints, category_ids)
    return None


@dataclass
class _Cub:
    source: Source
    folder: str

    @cached_property
    def paths(self) -> dict[str, str]:
        records = self._records("images.txt", str)
        return {key: posixpath.join(self.folder, "images", name.replace("\\", "/")) for key, name in records}

    @cached_property
    def class_names(self) -> dict[str, str]:
        return dict(self._records("classes.txt", str))

    @cached_property
    def categories(self) -> dict[str, str]:
        return dict(self._records("image_class_labels.txt", self.class_names.__getitem__))

    def has(self, name: str) -> bool:
        return self.source.has(posixpath.join(self.folder, name))

    def rows(self) -> Iterator[Row]:
        splits = dict(self._records("train_test_split.txt", {"1": "train", "0": "test"}.__getitem__))
        for key, path in self.paths.items():
            yield Row(path, self.categories.get(key), splits.get(key), source_id=key)

    def boxes(self) -> Iterator[Box]:
        for key, x, y, width, height in self._records("bounding_boxes.txt", float, float, float, float):
            if key in self.paths and key in self.categories:
                yield Box(self.paths[key], self.categories[key], x, y, width, height)

    def keypoints(self) -> Iterator[Keypoint]:
        names = dict(self._records("parts/parts.txt", str))
        for key, part, x, y, visible in self._records("parts/part_locs.txt", str, float, float, float):
            if visible and key in self.paths:
                yield Keypoint(self.paths[key], names.get(part, part), x, y)

    def _records(self, name: str, *parsers: Callable[[str], Any]) -> Iterator[Any]:
        """Each line's id and parsed values; nothing if the file is absent."""
        path = posixpath.join(self.folder, name)
        for line in self.source.read_lines(path) if self.has(name) else []:
            key, *values = line.split(maxsplit=len(parsers))
            try:
                yield key, *(parse(value) for parse, value in zip(parsers, values, strict=True))
            except (KeyError, ValueError) as error:
                raise self.source.error(path, f"the line {line[:80]!r} has a missing or unknown value.") from error
