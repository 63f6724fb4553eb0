"""Telling the user how far a job is, on standard error."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

import rich.progress
from rich.console import Console

from mining.execution.progress import Progress

_SECONDS_BETWEEN_LOG_LINES = 30


class ConsoleProgress(Progress):
    """Bars with rate and time left on a terminal, and plain lines in a log."""

    def __init__(self) -> None:
        self.console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)

    @contextmanager
    def stage(self, title: str, total: int, unit: str) -> Iterator[Callable[[int], None]]:
        started = logged = time.monotonic()
        done = 0
        bar = rich.progress.Progress(
            rich.progress.TextColumn(title, markup=False),
            rich.progress.BarColumn(),
            rich.progress.MofNCompleteColumn(),
            rich.progress.TextColumn("{task.description}"),
            rich.progress.TimeRemainingColumn(),
            console=self.console,
            transient=True,
        )
        task = bar.add_task("", total=total)

        def advance(count: int) -> None:
            nonlocal done, logged
            done += count
            rate = done / max(time.monotonic() - started, 1e-6)
            bar.update(task, completed=done, description=f"{rate:.1f} {unit}/s")
            if not self.console.is_terminal and time.monotonic() - logged > _SECONDS_BETWEEN_LOG_LINES:
                logged = time.monotonic()
                self.note(f"{title}: {done:,} of {total:,} {unit}, {rate:.1f}/s, {(total - done) / rate:.0f} s left")

        with bar if self.console.is_terminal else nullcontext():
            yield advance
        seconds = max(time.monotonic() - started, 1e-6)
        figures = f"{total:,} {unit} in {seconds:.1f} s ({total / seconds:.1f}/s)"
        self.note(f"{title}: {figures if total > 1 else f'done in {seconds:.1f} s'}")

    def note(self, text: str) -> None:
        self.console.print(text)
