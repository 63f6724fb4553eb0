"""The audit of a job: overlays are found before miners fit, and become patterns, with styles, after the scan."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from mining.audit.checks import Check, Checks, as_details
from mining.audit.detail import WORKING_SIDE, Picture
from mining.audit.looking import Seen, look, pictures_of
from mining.audit.measures import MEASURES
from mining.audit.merging import Sighting, merged
from mining.audit.overlay import Overlay
from mining.audit.search import find_overlays
from mining.audit.styles import BORDER, KINDS, Style, find_styles
from mining.collection import ImageFile
from mining.errors import Outage
from mining.execution.engine import Runner
from mining.features.maps import grouped_arrays, ungrouped_arrays
from mining.pipeline.resuming import Checkpoints, Result
from mining.pipeline.sampling import Samples
from mining.settings import AuditSettings
from mining.targets import Target
from mining.targets.target import count_sides
from mining.validation.carriers import find_carriers

_SMALLEST_MARK = 10  # pixels of a picture as the audit sees it; docs/audit.md has the measurement


class Finding(NamedTuple):
    """One of the audit's patterns."""

    target: str
    check: Check
    words: str
    p_value: float = np.nan  # a style's comes from the held-out images, as a mined pattern's does

    @property
    def columns(self) -> dict[str, Any]:
        """Of the patterns table."""
        is_style = isinstance(self.check, Style)
        kind = {"kind": "style" if is_style else "overlay", "details": as_details(self.check)}
        role = "style" if is_style and self.check != BORDER else "mark"
        return kind | {"role": role, "likely_shortcut": True, "shortcut_reason": self.words}


@dataclass(frozen=True)
class Audit:
    samples: Samples
    settings: AuditSettings
    overlays: list[Overlay]
    seen: Seen  # in all rows of the population

    def boxes_in(self, rows: np.ndarray) -> list[np.ndarray]:
        """For each of these images, the boxes of its overlays. Empty if none has any."""
        found = self.seen.overlays
        spans = list(zip(*(np.searchsorted(found.image, rows, side) for side in ("left", "right")), strict=True))
        return [found.box[start:stop] for start, stop in spans] if any(start < stop for start, stop in spans) else []

    def findings(self, targets: Sequence[Target], independent: np.ndarray) -> list[Finding]:
        """Marks first. `independent` masks one readable image of each family."""
        found = []
        marks: list[Check] = [*range(len(self.overlays)), *[BORDER] * self.settings.overlays]
        for check in marks:
            marked = Checks(self.overlays, [check]).scores(self.seen)[:, 0] >= Checks(self.overlays, [check]).threshold(0)
            carriers = find_carriers(targets, marked, independent, self.settings.fewest_images)
            if not carriers and check != BORDER:  # it is still there to be seen
                carriers = {int(count_sides(targets, marked)[0].argmax()): 1.0}
            elif check == BORDER:  # many photos have one
                carriers = {index: p for index, p in carriers.items() if p < 0.05}
            words = BORDER.words(self.seen.measures) if isinstance(check, Style) else self._words(check)
            found += [Finding(targets[index].name, check, words, p) for index, p in carriers.items()]
        return found + [style for target in targets if self.settings.styles for style in self._styles(target)]

    def checks(self, findings: Sequence[Finding]) -> Checks:
        return Checks(self.overlays, [finding.check for finding in findings])

    @cached_property
    def scope(self) -> dict[str, Any]:
        """What was looked for, for the runs table."""
        searched = np.unique(np.concatenate(list(self.samples.rows.positives.values())))
        sides = np.minimum(self.seen.measures[searched, MEASURES.index("side")], WORKING_SIDE)
        return {
            "images": len(searched) * self.settings.overlays,
            "smallest_mark": round(min(_SMALLEST_MARK / float(np.nanmedian(sides)), 1), 3),
            "fewest_marked": self.settings.fewest_images,
            "styles": list(KINDS) * self.settings.styles,
        }

    def _styles(self, target: Target) -> list[Finding]:
        rows = self.samples.rows
        sides = rows.positives[target.name], rows.reference[target.is_negative(rows.reference)]
        own, reference = (self.seen.measures[side] for side in sides)
        styles = find_styles(own, reference, self.settings)
        return [Finding(target.name, style, style.words(own[style.scores(own) >= 0])) for style in styles]

    def _words(self, overlay: int) -> str:
        boxes = self.seen.overlays.box[self.seen.overlays.pattern == overlay]
        low, high = np.quantile((boxes[:, :2] + boxes[:, 2:]) / 2, [0.1, 0.9], axis=0)
        column, row = (1.5 * (low + high)).astype(int).clip(0, 2)
        place = f"{('top', 'middle', 'bottom')[row]} {('left', 'centre', 'right')[column]}".replace("middle centre", "centre")
        return f"the same pixels in many images, {'in varying places' if (high - low).max() > 0.3 else f'at the {place}'}"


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
        own, reference = map(_pictures, unit)
        sightings = [Sighting.of(found, own) for found in find_overlays(own, reference, settings)]
        return ungrouped_arrays([sighting.as_arrays() for sighting in sightings]), None

    stored, _ = checkpoints.also_from([[file.content_hash for file in side] for side in unit]).load_or_make(search)
    return list(map(Sighting.from_arrays, grouped_arrays(stored)))


def _pictures(files: Sequence[ImageFile]) -> list[Picture]:
    pictures = []
    for file, picture in zip(files, pictures_of(files), strict=True):
        if picture is None:
            raise Outage(f"{file.path} can no longer be read from {file.root}. Run the same command again.")
        pictures.append(picture)
    return pictures
