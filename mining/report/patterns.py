"""Patterns as the report presents them: named, tagged, and gathered into the distinct things of each category."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from typing import Any

from mining.catalog.layout import StoredRun
from mining.catalog.pictures import Row
from mining.catalog.superseding import labelling, question


class Standing(IntEnum):
    """In the order in which a category lists its patterns."""

    FEATURE = 0
    SHORTCUT = 1
    NOISE = 2


@dataclass(eq=False)
class Pattern:
    number: int  # its place among the report's patterns
    row: Row  # of the patterns table, with `own_files`, `other_files` and `own_images`
    run_tags: list[str]
    links: dict["Pattern", float] = field(default_factory=dict)  # the same thing by other methods, with the overlap
    # Other methods' patterns whose boxes hold its own or lie in them, with the share of its images in which they do.
    nested: dict["Pattern", float] = field(default_factory=dict)

    @cached_property
    def details(self) -> dict[str, Any]:
        return json.loads(self.row["details"] or "{}")

    @property
    def name(self) -> str:
        return self.row["name"] or plain_name(self.row)

    @property
    def standing(self) -> Standing:
        """A person's verdict overrules the role."""
        verdict = self.row["verdict"] or ("shortcut" if self.row["likely_shortcut"] else "genuine")
        return {"genuine": Standing.FEATURE, "shortcut": Standing.SHORTCUT, "noise": Standing.NOISE}[verdict]

    @property
    def warnings(self) -> list[str]:
        is_flagged = self.row["likely_shortcut"] and self.row["verdict"] != "genuine"
        return ["unconfirmed"] * (not self.row["confirmed"]) + [f"likely shortcut: {self.row['role']}"] * bool(
            is_flagged
        )

    @property
    def count(self) -> str:
        return f"In {self.row['own_files']:,} of {self.row['own_images']:,} images"

    @property
    def errors(self) -> str | None:
        """For a pattern of a model's errors, how often the model is wrong with and without it."""
        return f"The model is {self.details['errors']['summary']}." if "errors" in self.details else None

    def may_repeat(self, other: "Pattern") -> bool:
        """A style's box is the whole image, so agreeing boxes say nothing unless the measure is the same."""
        return self.details.get("measure") == other.details.get("measure")


@dataclass
class Category:
    name: str | None  # None holds the collection-wide patterns
    images: int
    patterns: list[Pattern] = field(default_factory=list)  # best first
    notes: list[tuple[str, str]] = field(default_factory=list)  # method and note

    @property
    def title(self) -> str:
        return "Whole collection" if self.name is None else self.name

    @cached_property
    def things(self) -> list[list[Pattern]]:
        """A pattern joins a better one by another method that stands alike: a linked one, or else a nested one."""
        things: dict[Pattern, list[Pattern]] = {}
        for pattern in self.patterns:
            near = [*pattern.links, *sorted(pattern.nested, key=lambda other: (-pattern.nested[other], other.number))]
            alike = (first for first in near if first in things and first.standing == pattern.standing)
            things.setdefault(next(alike, pattern), []).append(pattern)
        return list(things.values())

    def by_method(self) -> dict[str, list[Pattern]]:
        """Under "" the best pattern of each thing, and under each method its own patterns."""
        found = {"": [thing[0] for thing in self.things]}
        for pattern in self.patterns:
            found.setdefault(pattern.row["method"], []).append(pattern)
        return found


def best_first(pattern: Pattern) -> tuple[Standing, int, float]:
    """Each method's first before any method's second."""
    return pattern.standing, pattern.row["rank"], -(pattern.row["f1"] or 0)


def plain_name(row: Row) -> str:
    """What a pattern is called until a person names it. The object has rank 1, so its first part has rank 2."""
    if row["kind"] == "object":
        return "Object"
    return f"{row['kind'].capitalize()} {row['rank'] - (row['kind'] == 'part')}"


def run_tags(runs: Sequence[StoredRun]) -> dict[str, list[str]]:
    """By run id, what tells each run from the others."""
    several_sources = len({run.row["source"] for run in runs}) > 1
    return {run.run_id: list(_tags_of(run, several_sources)) for run in runs}


def _tags_of(run: StoredRun, several_sources: bool) -> Iterator[str]:
    row = run.row
    yield row["method"]
    if several_sources:
        yield f"in {_last_name(row['source'])}"
    if labelling(run) and row["categories"]:
        yield f"by {', '.join(labelling(run).values())}"
    if row["reference"] and row["categories"]:
        yield f"against {_last_name(row['reference']) if row['reference_root'] else row['reference']}"
    for option, value in question(run).items():
        if option != "groups":
            yield f"{option} {_last_name(str(value)) if option == 'predictions' else value}"


def _last_name(path: str) -> str:
    return path.rpartition("/")[2]
