"""YOLO as Ultralytics, Roboflow and Darknet write it: a text file of boxes or outlines for each image."""

import posixpath
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import yaml

from mining.collection import stored
from mining.collection.files import stem, without_suffix
from mining.collection.listing import Box, Listing, Row, SourceOptions, split_in
from mining.collection.locating import Locator
from mining.collection.source import Source
from mining.io.names import folded

_UNIT_FRAME = (1.0, 1.0)
_SPLITS = ("test", "valid", "val", "train")  # Later ones win.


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
    origin = f"the label files, with the names in {config.file}" if config.file else "the label files"
    return Listing(
        _rows(source, config, files), origin, partial(_boxes, source, config, files), category_ids=category_ids
    )


def with_its_data(source: Source) -> Source:
    """If the source's YAML file places the images outside the root, a source whose root holds them."""
    if "://" in source.root or not source.candidates(".yaml", ".yml") or (not source.named and source.images):
        return source
    if not (config := _config(source)):
        return source
    places = [
        place
        for split in _SPLITS
        for entry in _entries(source, config, split)
        if (place := _place(source, config, entry))
    ]
    if not any(place.startswith("../") for place in places):
        return source
    # The labels lie beside the folder `images`, and a list's paths start from its own folder.
    locations = [posixpath.normpath(source.location(place)) for place in places]
    root = posixpath.commonpath(
        [
            posixpath.dirname(place) if place.endswith(".txt") else (place + "/").rpartition("/images/")[0] or place
            for place in locations
        ]
    )
    return Source(root, posixpath.relpath(source.location(config.file), root))


def _config(source: Source) -> _Config | None:
    for name in sorted(source.candidates(".yaml", ".yml"), key=lambda name: (name.count("/"), stem(name) != "data")):
        text = source.read_text(name)
        try:
            # The base loader keeps every value as text, so a class may be called `007` or `no`.
            settings = yaml.load(text, yaml.BaseLoader) if "names" in text or "nc:" in text else None
        except (yaml.YAMLError, RecursionError) as error:
            raise source.error(name, f"not valid YAML ({' '.join(str(error).split())[:200]}).") from error
        if not isinstance(settings, dict):
            continue
        # Ultralytics also takes just the number of classes.
        if isinstance(names := settings.get("names", [] if {"nc", "train"} <= set(settings) else None), dict | list):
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
        if stated_splits and not stated and config.settings.get("path") and _is_outside(path, stated_splits):
            continue
        if stated or folder in labelled_folders or "images" in folders:
            # In a labelled folder, an image without a label file shows no object.
            yield Row(path, None, stated or split_in(folders), annotated=folder in labelled_folders)
        if path in files:
            yield from (Row(path, category) for category, _ in _objects(source, config, files[path]))


def _is_outside(path: str, stated: dict[str, str]) -> bool:
    """Whether an image belongs to another data set that lies beside the stated one."""
    return not path.startswith((next(iter(stated)) + "/").rpartition("images/")[0])


def _stated_splits(source: Source, config: _Config) -> dict[str, str]:
    """The split of each folder or image that the settings, or Darknet's train.txt and the like, name."""
    files, locator = set(source.files), Locator(source)
    splits = {}
    for split in _SPLITS:
        for entry in _entries(source, config, split):
            place = _place(source, config, entry) or _place_by_ending(source, entry)
            if place in files:
                splits.update(dict.fromkeys(locator.locate(place, list(map(Row, source.read_lines(place)))), split))
            elif place:
                splits[place] = split
    return splits


def _entries(source: Source, config: _Config, split: str) -> list[str]:
    entries = config.settings.get(split) or f"{split}.txt"
    entries = entries if isinstance(entries, list) else [entries]
    if not all(isinstance(entry, str) for entry in entries):
        raise source.error(config.file, f"`{split}` must be a path or a list of paths.")
    return [posixpath.normpath(entry.replace("\\", "/")) for entry in entries]


def _place(source: Source, config: _Config, entry: str) -> str | None:
    """The path from the root to a folder or list that the settings name, if it exists."""
    folder = posixpath.dirname(config.file)
    stated = posixpath.expanduser(str(config.settings.get("path") or "").replace("\\", "/"))
    # `path` starts from the settings, from the project around them, or from Ultralytics' folder `datasets`.
    starts = ("", "..", "datasets", "../datasets") if stated else ()
    for base in (*(posixpath.join(folder, start, stated) for start in starts), folder):
        for ending in entry.removeprefix("../"), entry:  # Roboflow writes ../train/images for train/images.
            place = posixpath.normpath(posixpath.join(base, ending))
            if "://" not in source.root:
                place = posixpath.relpath(source.location(place), source.root)
            if stored.names_in(source.location(place)) or (place.endswith(".txt") and source.has(place)):
                return place
    return None


def _place_by_ending(source: Source, entry: str) -> str | None:
    """For a path that was written on another machine: the only folder of images that ends like it."""
    folders = set(map(posixpath.dirname, source.images))
    names = entry.split("/")
    for start in range(len(names)):
        if matches := [folder for folder in folders if f"/{folder}".endswith("/" + "/".join(names[start:]))]:
            return matches[0] if len(matches) == 1 else None
    return None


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
