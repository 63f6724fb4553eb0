"""The data from which static/pages.js makes the pages of categories, patterns and images."""

import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mining.catalog.boxes import has_box
from mining.execution.progress import Progress
from mining.report import graphics
from mining.report.content import Content, Tile
from mining.report.gallery import Gallery
from mining.report.packs import Packs, write_script
from mining.report.patterns import Category, Pattern, plain_name

# With the pictures and the findings, a report of any size stays under 10,000 files.
_MOST_CATEGORY_FILES, _MOST_LIST_FILES, _LISTS_A_FILE = 2000, 1000, 16
_FIGURES = (
    *("method", "kind", "rank", "frequency", "frequency_low", "frequency_high", "other_rate", "precision", "q_value"),
    *("locality", "held_out_images", "other_images", "own_files", "other_files", "shortcut_reason"),
)

Record = dict[str, Any]


@dataclass(frozen=True)
class Records:
    content: Content
    gallery: Gallery
    masks: Mapping[tuple[str, str], np.ndarray]  # by the ids of a pattern and an image

    def write(self, report: Path, progress: Progress) -> None:
        content = self.content
        categories = Packs.of("categories", len(content.categories), _MOST_CATEGORY_FILES)
        files = Packs.of("files", len(content.patterns), _MOST_LIST_FILES, _LISTS_A_FILE)
        images = Packs.of("images", len(content.images), _MOST_LIST_FILES, _LISTS_A_FILE)
        files.write(map(content.files().of, range(len(content.patterns))), report)
        images.write(self._images(), report)
        categories.write(self._categories(progress), report)
        sizes = {packs.name: packs.size for packs in (categories, files, images, self.gallery.packs)}
        write_script("index", self._index() | {"packs": sizes}, report)

    def _index(self) -> Record:
        """What any page may need of any pattern. A list of values for each, since there may be very many."""
        numbers = {name: number for number, name in enumerate(self.content.categories)}
        runs = {run_id: number for number, run_id in enumerate(self.content.run_tags)}
        patterns = []
        for pattern in self.content.patterns:
            row = pattern.row
            where = [row["pattern_id"], numbers[row["category"]], runs[row["run_id"]]]
            patterns.append([*where, plain_name(row), has_box(row), pattern.warnings, row["name"], row["verdict"]])
        return {
            "categories": list(numbers),
            "runs": list(self.content.run_tags.values()),
            "sources": [shlex.quote(run.row["source"]) for run in self.content.catalog.runs],
            "patterns": patterns,
            "images": len(self.content.images),
        }

    def _images(self) -> Iterator[Record]:
        boxes = self.content.boxes()
        return (self.gallery.describe(n) | {"found": boxes.of(n)} for n in range(len(self.content.images)))

    def _categories(self, progress: Progress) -> Iterator[Record]:
        with progress.stage("report", len(self.content.categories), "categories") as advance:
            for category in self.content.categories.values():
                yield self._category(category)
                advance(1)

    def _category(self, category: Category) -> Record:
        patterns = {pattern.number: self._pattern(pattern) for pattern in category.patterns}
        shown = {tile["image"] for each in patterns.values() for tiles in each["examples"].values() for tile in tiles}
        return {
            "size": category.images,
            "notes": category.notes,
            "things": [[pattern.number for pattern in thing] for thing in category.things],
            "patterns": patterns,
            "images": {number: self.gallery.describe(number) for number in sorted(shown)},
        }

    def _pattern(self, pattern: Pattern) -> Record:
        row, examples = pattern.row, self.content.examples(pattern)
        for tile in (tile for tiles in examples.values() for tile in tiles):
            self._complete(tile, row["pattern_id"])
        return {name: row[name] for name in _FIGURES} | {
            "count": pattern.count,
            "errors": pattern.errors,
            "grid": {name: pattern.details[name] for name in ("cells", "edges")}
            if "cells" in pattern.details
            else None,
            "places": graphics.place_picture(self.content.corners(pattern)) if has_box(row) else None,
            "examples": examples,
            "elsewhere": self.content.elsewhere.of(pattern.number),
            "links": [other.number for other in pattern.links],
        }

    def _complete(self, tile: Tile, pattern_id: str) -> None:
        """Add the `window` that its crop shows, and any `mask`."""
        image = self.content.images[tile["image"]]
        tile["window"] = [round(value, 1) for value in graphics.crop_window(graphics.box_of(tile["box"]), image)]
        if (mask := self.masks.get((pattern_id, image["image_id"]))) is not None:
            tile["mask"] = graphics.mask_picture(mask)
