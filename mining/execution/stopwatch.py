"""The seconds of each stage, which a run records."""

import time


class Stopwatch:
    """A stage that belongs to one method is reported only with that method."""

    def __init__(self) -> None:
        self._last = time.monotonic()
        self._laps: list[tuple[str, str | None, float]] = []

    def lap(self, stage: str, method: str | None = None) -> None:
        now = time.monotonic()
        self._laps.append((stage, method, now - self._last))
        self._last = now

    def seconds(self, method: str) -> dict[str, float]:
        totals: dict[str, float] = {}
        for stage, owner, seconds in self._laps:
            if owner in (None, method):
                totals[stage] = round(totals.get(stage, 0) + seconds, 3)
        return totals
