"""Labels in a small file for each image: WebDataset's .cls, LabelMe's .json, KITTI's .txt."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from mining.collection.files import is_image_name
from mining.collection.listing import SourceOptions, split_of_file
from mining.collection.locating import Locator, sidecars
from mining.collection.masks import shared_name
from mining.collection.pairing import ImagesByName
from mining.collection.source import Source
from mining.collection.tables.cells import MOST_WORDS, short_names
from mining.collection.tables.columns import by_name, find_columns
from mining.collection.tables.documents import flat, parse_json
from mining.collection.tables.table import Table, from_records
from mining.errors import InputError, Outage

_ONE_LABEL = (".cls", ".label", ".class")
_READ = (*_ONE_LABEL, ".json", ".txt")
_ONLY_NOTICED = (".xml", ".yaml", ".yml", ".csv", ".tsv", ".mat", ".ann")
_SAMPLE_SIZE = 20
_NUMBER = re.compile(r"[-+]?\d*\.?\d+(?:e[-+]?\d+)?", re.IGNORECASE)
_SIGN_OF_LABELS = re.compile(r"""(?:label|categor|class|annotat|object)\w*["']?[ ]*[:=>,;/\r\n]""", re.IGNORECASE)

ByImage = dict[str, str]  # each image's file


@dataclass
class Sidecars:
    files: set[str] = field(default_factory=set)  # all that are named after an image
    table: Table | None = None  # a row for each image, if some of them hold labels
    not_understood: list[str] = field(default_factory=list)  # those that seem to hold labels in another form


def find_sidecars(locator: Locator, options: SourceOptions) -> Sidecars:
    source, found, with_labels = locator.source, Sidecars(), {}
    for ending in (*_READ, *_ONLY_NOTICED):
        if not (files := sidecars(source, ending) or _named_as_annotations(source, ending)):
            continue
        sample = {image: files[image] for image in list(files)[:: 1 + len(files) // _SAMPLE_SIZE]}
        if ending in _READ:  # A table may share its name with one image by chance, and must still be found.
            found.files.update(files.values())
        if ending in _READ and _hold_labels(locator, ending, sample, options):
            with_labels[ending] = files
        elif 2 * sum(_may_hold_labels(source, file) for file in sample.values()) > len(sample):
            found.not_understood += files.values()
    if with_labels:
        records = [dict(_fields(source, image, with_labels)) for image in source.images]
        found.table = from_records(f"the {' and '.join(with_labels)} files named after the images", records, True)
    return found


def _named_as_annotations(source: Source, ending: str) -> ByImage:
    """Files such as 1_labels.json and gt_1.txt, if most images have one."""
    names = source.candidates(ending)
    if 2 * len(names) <= max(len(source.images), 2):
        return {}
    images = ImagesByName(source.images, shared_name)
    files = {image: name for name in names if (image := images.nearest(name))}
    return files if 2 * len(files) > len(source.images) else {}


def _hold_labels(locator: Locator, ending: str, sample: ByImage, options: SourceOptions) -> bool:
    source = locator.source
    try:
        table = from_records("", [dict(_fields(source, image, {ending: sample})) for image in sample], True)
    except Outage:
        raise
    except InputError:
        if ending == ".json" and any('"shapes"' in source.read_text(file) for file in sample.values()):
            raise
        return False
    columns = find_columns(locator, table, options)
    return bool(columns.has_categories or columns.possible or by_name(table.header[2:], options))


def _may_hold_labels(source: Source, file: str) -> bool:
    """Unlike a caption or a camera's settings, it speaks of labels or starts with the numbers of a box."""
    text = source.read_bytes(file, 4096).decode(errors="ignore")
    first_line = _cells(text.partition("\n")[0])
    is_box = len(first_line) > 4 and all(map(_NUMBER.fullmatch, first_line))
    return is_box or bool(_SIGN_OF_LABELS.search(file if file.endswith(".txt") else f"{file} {text}"))


def _fields(source: Source, image: str, by_ending: dict[str, ByImage]) -> Iterator[tuple[str, object]]:
    yield "path", image
    yield "split", split_of_file(image.rpartition("/")[0])
    for ending, files in by_ending.items():
        if image not in files:
            continue
        text = source.read_text(files[image]).strip()
        if ending == ".json":
            content = parse_json(source, files[image], text)
            fields = flat(content) if isinstance(content, dict) else {"json": content}
            yield from (
                (key, value) for key, value in fields.items() if key != "path" and not is_image_name(str(value)[-8:])
            )
        elif ending in _ONE_LABEL:
            yield ending[1:], text
        elif names := list(_names_of_boxes(text)):
            yield "labels", names
        elif tags := short_names(text):
            yield "txt", tags if len(tags) > 1 else text


def _names_of_boxes(text: str) -> Iterator[str]:
    """From the lines that hold a name and at least four numbers, as KITTI's and DOTA's do."""
    for cells in map(_cells, text.splitlines()):
        name = [cell for cell in cells if not _NUMBER.fullmatch(cell)]
        if 0 < len(name) <= MOST_WORDS and len(cells) - len(name) >= 4 and ":" not in "".join(name):
            yield " ".join(name)


def _cells(text: str) -> list[str]:
    return text.replace(",", " ").split()
