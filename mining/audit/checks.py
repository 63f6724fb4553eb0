"""The audit's patterns as detectors: stored with a run, and applied to what `look` saw."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mining.audit.looking import Seen
from mining.audit.overlay import Overlay
from mining.audit.styles import Style
from mining.geometry.instances import Instances

Check = int | Style  # the number of an overlay, or a style
_WHOLE_IMAGE = np.array([0, 0, 1, 1], np.float32)


@dataclass(frozen=True)
class Checks:
    overlays: Sequence[Overlay] = ()
    checks: Sequence[Check] = ()  # one a pattern

    def __len__(self) -> int:
        return len(self.checks)

    def scores(self, seen: Seen) -> np.ndarray:
        """[images, patterns]"""
        columns = [
            each.scores(seen.measures) if isinstance(each, Style) else seen.scores[:, each] for each in self.checks
        ]
        return np.column_stack(columns)

    def instances(self, seen: Seen, pattern: int) -> Instances:
        """A style's box is the whole image."""
        if isinstance(check := self.checks[pattern], Style):
            images = np.flatnonzero((scores := check.scores(seen.measures)) >= 0)
            found = Instances(images, images, scores[images], np.tile(_WHOLE_IMAGE, (len(images), 1)))
        else:
            found = seen.overlays.take(seen.overlays.pattern == check)
        return found._replace(pattern=np.full(len(found.image), pattern))

    def threshold(self, pattern: int) -> float:
        return 0.0 if isinstance(check := self.checks[pattern], Style) else self.overlays[check].threshold


def as_details(check: Check) -> dict[str, Any]:
    """For the patterns table, whose JSON has no infinity."""
    if not isinstance(check, Style):
        return {"overlay": check}
    return {name: value for name, value in check._asdict().items() if value not in (-np.inf, np.inf)}


def from_details(details: Mapping[str, Any]) -> Check:
    if "overlay" in details:
        return details["overlay"]
    return Style(details["measure"], details.get("low", -np.inf), details.get("high", np.inf))
