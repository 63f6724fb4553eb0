"""The audit of a job: overlays are found before miners fit, and become patterns, with styles, after the scan."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pyarrow as pa

from mining.audit.checks import Check, Checks, as_details
from mining.audit.detail import WORKING_SIDE, Picture
from mining.audit.looking import Seen, look, pictures_of
from mining.audit.measures import MEASURES
from mining.audit.merging import Sighting, merged
from mining.audit.overlay import Overlay
from mining.audit.search import find_overlays
from mining.audit.styles import BORDER, KINDS, Style, find_styles
from mining.collection import ImageFile
from mining.detection.finding import HITS, audit_hits
from mining.errors import Outage
from mining.execution.engine import Runner
from mining.features.maps import grouped_arrays, ungrouped_arrays
from mining.geometry.boxes import are_scattered, centres
from mining.geometry.instances import Instances
from mining.pipeline.resuming import Checkpoints, Result
from mining.pipeline.sampling import Samples
from mining.settings import AuditSettings
from mining.targets import Target
from mining.targets.target import count_sides
from mining.validation.carriers import find_carriers
from mining.validation.statistics import FALSE_DISCOVERY_RATE
from mining.validation.thresholds import standing_out

MOST_EVERYWHERE = 256  # likely shortcuts of each origin that meet all images; more would cost images x categories
_PLACES = ("top left", "top", "top right"), ("left", "centre", "right"), ("bottom left", "bottom", "bottom right")
_SMALLEST_MARK = 10  # pixels of a picture as the audit sees it; docs/audit.md has the measurement


@dataclass(frozen=True)
class Findings:
    """The audit's patterns, which a run lists after the mined ones."""

    checks: Checks = field(default_factory=Checks)
    targets: Sequence[str] = ()
    columns: Sequence[dict[str, Any]] = ()  # of the patterns table
    p_values: Sequence[float] = ()  # NaN for a style, which is tested on held-out images as a mined pattern is
    hits: pa.Table = field(default_factory=HITS.empty_table)
    scope: dict[str, Any] | None = None  # what was looked for


@dataclass(frozen=True)
class Audit:
    samples: Samples
    settings: AuditSettings
    overlays: list[Overlay]
    seen: Seen  # in all rows of the population

    def boxes_in(self, rows: np.ndarray) -> list[np.ndarray]:
        """For each of these images, boxes that cover its overlays. Empty if none has any."""
        found = self.seen.overlays
        spans = list(zip(*(np.searchsorted(found.image, rows, side) for side in ("left", "right")), strict=True))
        if all(start == stop for start, stop in spans):
            return []

        def strips(instance: int) -> np.ndarray:
            corner, size = found.box[instance, :2], found.box[instance, 2:] - found.box[instance, :2]
            return np.tile(corner, 2) + np.tile(size, 2) * self.overlays[found.pattern[instance]].template.strips

        return [np.concatenate([np.zeros((0, 4)), *map(strips, range(*span))]) for span in spans]

    def overlay_f1(self, target: Target, share: float) -> float:
        """Of the overlay that best tells the target's sample from its negatives; or zero."""
        thresholds = np.array([overlay.threshold for overlay in self.overlays])
        own, others = ((self.seen.scores[rows] >= thresholds).mean(axis=0) for rows in self._sides(target))
        return float(standing_out(own, others, share).max(initial=0))

    def findings(self, targets: Sequence[Target], independent: np.ndarray, in_panel: np.ndarray) -> Findings:
        """Marks first. `independent` masks one readable image of each family."""
        marks: list[Check] = [*range(len(self.overlays)), *[BORDER] * self.settings.overlays]
        found = [each for check in marks for each in self._carriers(check, targets, independent)]
        found += [(target, style, np.nan) for target in targets for style in self._styles(target)]
        checks, columns, instances = Checks(self.overlays, [check for _, check, _ in found]), [], []
        for pattern, (target, _, _) in enumerate(found):
            each, is_partial = checks.instances(self.seen, pattern), pattern >= MOST_EVERYWHERE
            own = target.is_positive(each.image)
            instances.append(each.take(own | in_panel[each.image]) if is_partial else each)
            columns.append(self.columns(checks, pattern, each, own))
            columns[-1]["details"] |= {"partial": True} if is_partial else {}
        hits, names = audit_hits(Instances.joined(instances), self.seen), [target.name for target, _, _ in found]
        return Findings(checks, names, columns, [p for _, _, p in found], hits, self._scope())

    def columns(self, checks: Checks, pattern: int, found: Instances, own: np.ndarray) -> dict[str, Any]:
        """Of the patterns table, for a check with these instances. A style is described by the `own` ones."""
        if isinstance(check := checks.checks[pattern], Style):
            kind, words = "style", check.words(self.seen.measures[found.image[own]])
        else:
            kind, words = "overlay", _words(found.box)
        return {
            "kind": kind,
            "threshold": checks.threshold(pattern),
            "details": as_details(check),
            "role": "style" if kind == "style" and check != BORDER else "mark",
            "likely_shortcut": True,
            "shortcut_reason": words,
        }

    def _carriers(
        self, mark: Check, targets: Sequence[Target], independent: np.ndarray
    ) -> list[tuple[Target, Check, float]]:
        marked = np.isin(np.arange(len(independent)), Checks(self.overlays, [mark]).instances(self.seen, 0).image)
        carriers = find_carriers(targets, marked, independent, self.settings.fewest_images)
        if mark == BORDER:  # which many photos have
            carriers = {index: p for index, p in carriers.items() if p <= FALSE_DISCOVERY_RATE}
        elif not carriers:  # it is tied to no target, but still there to be seen
            carriers = {int(count_sides(targets, marked)[0].argmax()): 1.0}
        return [(targets[index], mark, p) for index, p in carriers.items()]

    def _sides(self, target: Target) -> tuple[np.ndarray, np.ndarray]:
        """The rows of the target's sample, and of its negatives."""
        rows = self.samples.rows
        return rows.positives[target.name], rows.reference[target.is_negative(rows.reference)]

    def _styles(self, target: Target) -> list[Style]:
        own, reference = self._sides(target)
        return (
            find_styles(self.seen.measures[own], self.seen.measures[reference], self.settings)
            if self.settings.styles
            else []
        )

    def _scope(self) -> dict[str, Any]:
        searched = np.unique(np.concatenate(list(self.samples.rows.positives.values())))
        sides = np.minimum(self.seen.measures[searched, MEASURES.index("side")], WORKING_SIDE)
        return {
            "images": len(searched) * self.settings.overlays,
            "smallest_mark": round(min(_SMALLEST_MARK / float(np.nanmedian(sides)), 1), 3),
            "fewest_marked": self.settings.fewest_images,
            "styles": list(KINDS) * self.settings.styles,
        }


def _words(boxes: np.ndarray) -> str:
    """Of an overlay with these instances."""
    low, high = np.quantile(centres(boxes), [0.1, 0.9], axis=0)
    column, row = (1.5 * (low + high)).astype(int).clip(0, 2)
    place = "in varying places" if are_scattered(boxes) else f"at the {_PLACES[row][column]}"
    return f"a mark that is nearly identical in every image, {place}"


def audit(samples: Samples, targets: Sequence[Target], settings: AuditSettings, runner: Runner) -> Audit:
    """Search each target's sample for overlays, and then look for them all in every image."""
    rows, units = samples.rows, []
    for target in targets if settings.overlays else []:
        negatives = rows.reference[target.is_negative(rows.reference)][: settings.reference]
        units.append((samples.sample(rows.positives[target.name]).files, samples.sample(negatives).files))
    checkpoints = Checkpoints.in_cache(samples.embedder.cache, "overlays").also_from(settings.model_dump_json())
    found = runner.map("find marks", partial(_sightings, settings, checkpoints), units, "tasks", "categories")
    overlays = merged([sighting for each in found for sighting in each], settings.most_overlays)
    files = samples.population.files(np.arange(len(samples.population)))
    return Audit(samples, settings, overlays, look(files, overlays, runner))


def _sightings(
    settings: AuditSettings, checkpoints: Checkpoints, unit: tuple[Sequence[ImageFile], Sequence[ImageFile]]
) -> list[Sighting]:
    """The feature cache spares a second job the same search."""

    def search() -> Result:
        own, reference = _pictures(unit[0]), list(map(_reference_picture, unit[1]))
        sightings = [Sighting.of(found, own) for found in find_overlays(own, reference, settings)]
        return ungrouped_arrays([sighting.as_arrays() for sighting in sightings]), None

    stored, _ = checkpoints.also_from([[file.content_hash for file in side] for side in unit]).load_or_make(search)
    return list(map(Sighting.from_arrays, grouped_arrays(stored)))


@lru_cache(maxsize=64)
def _reference_picture(file: ImageFile) -> Picture:
    """Targets share most of their references. The file is named with its content's hash."""
    return _pictures([file])[0]


def _pictures(files: Sequence[ImageFile]) -> list[Picture]:
    pictures = []
    for file, (facts, picture) in zip(files, pictures_of(files), strict=True):
        if picture is None:
            raise Outage(
                f"{file.path} can no longer be read from {file.root} ({facts.status}). Run the same command again."
            )
        pictures.append(picture)
    return pictures
