"""YOLO as Ultralytics, Roboflow and Darknet write it: a text file of boxes or outlines for each image."""

import posixpath
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import yaml

from mining.collection.files import Source, stem, without_suffix
from mining.collection.listing import Box, Listing, Row, SourceOptions, split_in
from mining.collection.locating import locate
from mining.io.names import folded

_UNIT_FRAME = (1.0, 1.0)


@dataclass(frozen=True)
class _Config:
    file: str
    names: dict[str, str]  # By class number. Without any, the numbers are the names.
    settings: dict[str, Any]


def read(source: Source, options: SourceOptions) -> Listing | None:
    config = _config(source)
    if config is None and source.named:
        return None
    files = _files_by_image(source)
    # Text files beside images may be captions, so there the class names must be given too.
    in_label_folders = any("labels" in name.lower().split("/") for name in files.values())
    if not files or not (config or in_label_folders or options.format):
        return None
    config = config or _Config("", {}, {})
    category_ids = {name: number for number, name in config.names.items()}
    return Listing(_rows(source, config, files), partial(_boxes, source, config, files), category_ids=category_ids)


def _config(source: Source) -> _Config | None:
    for name in sorted(source.candidates(".yaml", ".yml"), key=lambda name: (name.count("/"), stem(name) != "data")):
        text = source.read_text(name)
        try:
            # The base loader keeps every value as text, so a class may be called `007` or `no`.
            settings = yaml.load(text, yaml.BaseLoader) if "names" in text else None
        except (yaml.YAMLError, RecursionError) as error:
            raise source.error(name, f"not valid YAML ({' '.join(str(error).split())[:200]}).") from error
        if isinstance(settings, dict) and isinstance(names := settings.get("names"), dict | list):
            pairs = list(names.items() if isinstance(names, dict) else enumerate(names))
            if all(isinstance(category, str) for _, category in pairs):
                return _Config(name, {str(number): category for number, category in pairs}, settings)
    for name in source.candidates("classes.txt", ".names", "_darknet.labels"):
        return _Config(name, {str(number): line for number, line in enumerate(source.read_lines(name))}, {})
    return None


def _files_by_image(source: Source) -> dict[str, str]:
    texts = {folded(without_suffix(name)): name for name in source.files if name.lower().endswith(".txt")}
    files = {}
    for image in source.images if texts else []:
        key = folded(without_suffix(image))
        before, _, after = f"/{key}".rpartition("/images/")
        if name := texts.get(f"{before}/labels/{after}"[1:]) or texts.get(key):
            files[image] = name
    return files


def _rows(source: Source, config: _Config, files: dict[str, str]) -> Iterator[Row]:
    stated_splits = _stated_splits(source, config)
    labelled_folders = set(map(posixpath.dirname, files))
    for path in source.images:
        folder = posixpath.dirname(path)
        folders = folder.split("/")
        parents = ("/".join(folders[:depth]) for depth in range(len(folders), 0, -1))
        stated = next(filter(None, map(stated_splits.get, (path, *parents))), None)
        # Leave out other pictures, such as the plots of a training run.
        if stated or folder in labelled_folders or "images" in folders:
            # In a labelled folder, an image without a label file shows no object.
            yield Row(path, None, stated or split_in(folders), annotated=folder in labelled_folders)
        if path in files:
            yield from (Row(path, category) for category, _ in _objects(source, config, files[path]))


def _stated_splits(source: Source, config: _Config) -> dict[str, str]:
    """The split of each folder or image that the settings, or Darknet's train.txt and the like, name."""
    base = posixpath.dirname(config.file)
    files = set(source.files)
    splits = {}
    for split in ("test", "valid", "val", "train"):
        entries = config.settings.get(split) or f"{split}.txt"
        for entry in entries if isinstance(entries, list) else [entries]:
            if not isinstance(entry, str):
                raise source.error(config.file, f"`{split}` must be a path or a list of paths.")
            # Roboflow writes ../train/images for a folder beside the settings.
            entry = posixpath.normpath(entry.replace("\\", "/")).removeprefix("../")
            place = posixpath.join(base, entry)
            if place in files:
                listed = [Row(line) for line in source.read_lines(place)]
                splits.update(dict.fromkeys(locate(source, place, listed), split))
            else:
                splits[place] = split
    return splits


def _objects(source: Source, config: _Config, name: str) -> Iterator[tuple[str, list[float]]]:
    for line in source.read_lines(name):
        try:
            first, *numbers = map(float, line.replace(",", " ").split())
            number = str(int(first))
            if len(numbers) < 4:
                raise ValueError(line)
        except (ValueError, OverflowError) as error:
            problem = f"{line[:80]!r} is not a class number and a box. Mend it, or choose another --format."
            raise source.error(name, problem) from error
        if config.names and number not in config.names:
            raise source.error(name, f"the class {number} has no name in {config.file}. Add it there.")
        yield config.names.get(number, number), numbers


def _boxes(source: Source, config: _Config, files: dict[str, str]) -> Iterator[Box]:
    for path, name in files.items():
        for category, numbers in _objects(source, config, name):
            if len(numbers) < 6 or "kpt_shape" in config.settings:
                centre_x, centre_y, width, height = numbers[:4]
                x, y = centre_x - width / 2, centre_y - height / 2
            else:  # An outline, or the four corners of a turned box.
                xs, ys = numbers[0 : len(numbers) - 1 : 2], numbers[1::2]
                x, y, width, height = min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)
            yield Box(path, category, x, y, width, height, frame=_UNIT_FRAME)
