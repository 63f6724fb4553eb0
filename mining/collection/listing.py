"""What a format's reader is given, and what it hands back."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from pydantic import BaseModel, ConfigDict

from mining.errors import InputError

NONE = "none"  # as the value of an option: there is no such column, level or separator

_SPLIT_NAME = re.compile(
    r"(?:seg_)?(?:(?P<train>train|training|trainval|fit)"
    r"|val|valid|validate|validation|dev|eval|evaluation|test|testing|held[_ -]?out)"
    r"[_ -]?(?:\d*|set|data|images)",
    re.IGNORECASE,
)
_HELD_OUT_WORD = re.compile(r"(?!.*train).*(?:test|val|h[eo]ld[_ -]?out)", re.IGNORECASE)


class SourceOptions(BaseModel):
    """Overrides for what is otherwise recognised: the format, a table's columns, and where in a path a category is."""

    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)

    format: str | None = None
    path_column: str | None = None
    category_column: str | None = None
    split_column: str | None = None
    group_column: str | None = None
    category_separator: str | None = None
    category_level: str | None = None
    category_pattern: str | None = None

    @property
    def are_about_tables(self) -> bool:
        columns = self.path_column, self.category_column, self.split_column, self.group_column
        return any((*columns, self.category_separator))

    @property
    def are_about_paths(self) -> bool:
        return bool(self.category_level or self.category_pattern)


class UnclearLabels(InputError):
    """The source can be read in more than one way. The message names the option that decides."""


class Row(NamedTuple):
    """One thing the source says about an image. An image may have several rows."""

    path: str
    category: str | None = None
    split: str | None = None
    group: str | None = None
    source_id: str | None = None
    annotated: bool = False  # The source has looked at this image, so having no category means showing none.
    uncertain: bool = False  # The image may or may not show `category`.
    attributes: str | None = None  # The source's other columns, as a JSON object.


class Box(NamedTuple):
    """A box in a frame of the size that the source states; without one, in pixels of the upright image."""

    path: str
    category: str
    x: float
    y: float
    width: float
    height: float
    ignore: bool = False
    frame: tuple[float, float] | None = None


class Keypoint(NamedTuple):
    """A visible keypoint, with a frame as for `Box`."""

    path: str
    name: str
    x: float
    y: float
    frame: tuple[float, float] | None = None


@dataclass(frozen=True)
class Listing:
    """`origin` ends the sentence "The categories come from ...". `used` are the files of labels that were read, where
    the source may hold others of their kind that were not.
    """

    rows: Iterable[Row]
    origin: str
    boxes: Callable[[], Iterable[Box]] | None = None  # Without them, masks give the boxes.
    keypoints: Callable[[], Iterable[Keypoint]] = tuple
    category_ids: dict[str, str] = field(default_factory=dict)
    used: frozenset[str] | None = None
    notes: tuple[str, ...] = ()
    format: str | None = None  # if it is not that of the reader


def tidy_name(text: str) -> str:
    """Names that differ only in the kind or number of their spaces, or of NULs that pad them, are the same name."""
    return " ".join(text.replace("\0", " ").split())


def is_split_name(name: str) -> bool:
    return _SPLIT_NAME.fullmatch(name) is not None


def is_split_value(value: str) -> bool:
    """A table's column may also hold such names as PublicTest and ood_val, which as folders could be categories."""
    return is_split_name(value) or _HELD_OUT_WORD.match(value) is not None


def is_training(split: str) -> bool:
    match = _SPLIT_NAME.fullmatch(split)
    return bool(match and match["train"])


def split_in(words: Iterable[str]) -> str | None:
    """The first of these folder names or words that names a split."""
    return next(filter(is_split_name, words), None)


def split_of_file(path: str) -> str | None:
    """The split that an annotation file is named or filed under: instances_val2017.json, train/labels.csv."""
    return split_in(reversed(re.split(r"[/_. -]", path)))
