"""What a cell says: one label or several, as text, a list or nested records, each present, absent or uncertain."""

import json
import re
import unicodedata
from collections.abc import Collection, Iterator
from enum import Enum
from typing import Any

import yaml

from mining.collection.listing import tidy_name
from mining.collection.tables.table import plain, text_of


class Mark(Enum):
    PRESENT = 1
    ABSENT = 0
    UNCERTAIN = -1
    BLANK = None


class UnclearCell(ValueError):
    pass


_MARKS = {
    **dict.fromkeys(("1", "true", "yes", "y", "x", "✓", "✔", "present", "positive"), Mark.PRESENT),
    **dict.fromkeys(("0", "false", "no", "n", "absent", "negative"), Mark.ABSENT),
    **dict.fromkeys(("-1", "?", "uncertain", "unsure", "unknown"), Mark.UNCERTAIN),
    **dict.fromkeys(("", "na", "n/a", "nan", "null"), Mark.BLANK),
}
# In a record, in order of preference: the keys of its label, and those of further records.
_LABEL_KEYS = (
    *("categoryname", "classname", "labelname", "classtitle", "label", "labels", "category", "categories", "class"),
    *("classes", "choices", "rectanglelabels", "polygonlabels", "brushlabels", "ellipselabels", "keypointlabels"),
    *("taxonomy", "name", "names", "tags", "tag", "categoryid", "classid", "labelid"),
)
_INNER_KEYS = ("result", "value", "objects", "detections", "classifications", "annotations", "regionattributes")
PRESENCE_NAMES = ("present", "ispresent", "presence", "exists", "positive", "ispositive", "confidence")
_NOT_LABEL_KEYS = {"text", "fromid", "rating", "number", "datetime"}  # Label Studio's other answers, and relations
_R_VECTOR = re.compile(r'^c\((".*")\)$')
_PAIR = re.compile(r"(?:^|[;|,])\s*([^:=;|,\"'{\[]+)[:=]\s*(-?1|0)(?=[;|,]|$)")  # cat:1;dog:0
_NUMBER = re.compile(r"[-+]?\d(?:[.,]0+)?(?:e[-+]?\d+)?")
_NAMED_BOX = re.compile(r"([^\W\d]\S*)(?: +[\d.]+){4}(?: +|$)")  # cat 10 20 80 90
MOST_WORDS = 3  # of a label, where more would be a caption
_QUOTED = re.compile(r"'([^']*)'")


def mark_of(cell: Any) -> Mark | None:
    """None for a cell that is no mark."""
    text = unicodedata.normalize("NFKC", text_of(cell) or "").lower().replace("\N{MINUS SIGN}", "-")
    if _NUMBER.fullmatch(text):  # as 1.0, 1,0 and 1.00E+00
        text = f"{float(text.replace(',', '.')) + 0:.17g}"
    return _MARKS.get(text)


def parsed(cell: Any) -> Any:
    """A list or record that was written into a text cell, by JSON, Python, NumPy or R. Other cells stay as they are."""
    if not isinstance(cell, str):
        return cell
    text = _R_VECTOR.sub(r"[\1]", cell.strip())
    if text.count(":") + text.count("=") > 1 and not _PAIR.sub("", text):
        return dict(_PAIR.findall(text))
    if _NAMED_BOX.match(text) and not _NAMED_BOX.sub("", text):
        return _NAMED_BOX.findall(text)
    if text[:1] + text[-1:] not in ("[]", "{}", "()"):
        return cell
    inner = text[1:-1]
    if text[0] == "{" and inner and ":" not in inner:  # a set, or an array of PostgreSQL
        text = f"[{inner}]"
    if re.fullmatch(r"(?:\s*'[^']*',?)+\s*", inner):
        return _QUOTED.findall(inner)
    if text[0] == "[" and re.fullmatch(r"[\d.\s]+", inner):
        return [number.removesuffix(".") for number in inner.split()]
    try:
        return json.loads(text)
    except ValueError:
        try:
            return cell if text[0] == "(" or "*" in text else yaml.load(text, yaml.BaseLoader)  # * is YAML's alias
        except yaml.YAMLError:
            return cell


def short_names(text: str) -> list[str]:
    """The tags in "cat, red collar", or the one label in a text. None in a sentence, or in a list of numbers."""
    names = [name.strip() for name in re.split(r"[,;|\n]", text) if name.strip()]
    is_prose = re.search(r"^(?:an?|the) |\.$", text) or any(len(name.split()) > MOST_WORDS for name in names)
    return [] if is_prose or (len(names) > MOST_WORDS and not any(map(str.isalpha, text))) else names


def labels_in(value: Any) -> Iterator[tuple[str, Mark]]:
    """Each label in a parsed cell, with its mark. Raises `UnclearCell` for a record of an unknown shape."""
    if isinstance(value, list):
        for item in value:
            yield from labels_in(item)
    elif isinstance(value, dict):
        yield from _labels_in_record(value)
    elif name := tidy_name(text_of(value) or ""):
        yield name, Mark.PRESENT


def _labels_in_record(record: dict[str, Any]) -> Iterator[tuple[str, Mark]]:
    fields = {plain(str(key)): value for key, value in record.items()}
    if fields.get("wascancelled") is True:  # Label Studio: the image was skipped.
        return
    key = next((key for key in (*_LABEL_KEYS, *_INNER_KEYS) if key in fields), None)
    marks = {name: mark_of(value) for name, value in record.items()}
    if key is not None:
        stated = (mark_of(fields[name]) for name in (*PRESENCE_NAMES, "value", "score") if fields.get(name) is not None)
        presence = next(stated, None)
        yield from ((name, presence or mark) for name, mark in labels_in(fields[key]))
    elif not _NOT_LABEL_KEYS.isdisjoint(fields) and (len(record) == 1 or None in marks.values()):
        return
    elif None not in marks.values():
        yield from ((tidy_name(str(name)), mark) for name, mark in marks.items() if mark)
    elif len(record) == 1:
        yield from labels_in(*record.values())
    else:
        raise UnclearCell(f"a record with the fields {', '.join(map(str, record))[:100]} has no `label`")


def with_class_names(value: Any, feature: Any) -> Any:
    """A cell with its class numbers replaced by names. `feature` describes it, as Hugging Face does."""
    if isinstance(feature, list) and feature:
        feature = feature[0]
    if not isinstance(feature, dict):
        return value
    if "feature" in feature and "_type" in feature:
        return with_class_names(value, feature["feature"])
    if isinstance(value, list):
        return [with_class_names(item, feature) for item in value]
    if isinstance(value, dict):
        return {key: with_class_names(item, feature.get(key)) for key, item in value.items()}
    if isinstance(names := feature.get("names"), list) and re.fullmatch(r"-?\d+", text := text_of(value) or ""):
        is_name = int(text) >= len(names) or (isinstance(value, str) and value in names)
        return value if is_name else None if int(text) < 0 else names[int(text)]  # -1 is an unlabelled image.
    return value


def find_separator(cells: Collection[str], is_plural: bool) -> tuple[str | None, bool]:
    """What separates several labels in a column's distinct cells, if anything; and whether that is beyond doubt.

    Commas and spaces also occur within names, as in "tench, Tinca tinca" and "hot dog". They separate labels if the
    parts occur alone too, and may do so if there are more combinations than parts.
    """
    for separator in "|;":
        if any(separator in cell for cell in cells):
            return separator, True
    for separator in "\n+/":  # within names too, as in "arena/hockey", but then the parts do not occur alone
        parts = {part.strip() for cell in cells if separator in cell for part in cell.split(separator)}
        if parts and parts.issubset(cells):
            return separator, separator == "\n"
    for separator in ", ":
        split = [[part.strip() for part in cell.split(separator) if part.strip()] for cell in cells]
        if not (several := [parts for parts in split if len(parts) > 1]):
            continue
        vocabulary = {part for parts in split for part in parts}
        alone = {parts[0] for parts in split if len(parts) == 1}
        share_known = sum(alone.issuperset(parts) for parts in several) / len(several)
        recombined = len(cells) > len(vocabulary) * (1 if is_plural else 1.5) and len(set(map(len, split))) > 1
        recur = len(vocabulary) < sum(map(len, split))
        if separator == ",":
            if share_known >= 0.5 or recombined or (recur and (is_plural or not any(", " in cell for cell in cells))):
                return separator, True
        elif share_known == 1 or (recombined and is_plural) or all(map(str.isdigit, vocabulary)):
            return separator, True
        elif share_known >= 0.5 or recombined or (recur and is_plural and _look_like_tags(several, alone)):
            return separator, False
    return None, True


def _look_like_tags(several: list[list[str]], alone: set[str]) -> bool:
    """Whether words are joined by underscores, or at least half of the cells hold a word that is also a label."""
    has_underscores = any("_" in word for word in alone.union(*several))
    return has_underscores or 2 * sum(not alone.isdisjoint(parts) for parts in several) >= len(several)
