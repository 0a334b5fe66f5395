"""Shows on standard error that a command is still at work, once it has made the user wait.

A terminal gets one bar, which is redrawn and then erased. Anything else gets one line.
"""

import logging
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress

_QUIET_SECONDS = 1.0
_REDRAW_SECONDS = 0.1
_WIDEST_TEXT = 88
_FIRST_LOG_SECONDS = 2.0
_compiles = logging.getLogger("hlosim.compiler")


class _Activity(logging.Handler):
    """A piece of work, which follows what batches and the real compiler log while it lasts."""

    def __init__(self, title: str) -> None:
        super().__init__()
        self.title, self.done, self.total, self.news = title, 0, 0, ""
        self.began, self.ended = time.monotonic(), threading.Event()
        self.process, self.is_drawn, self.has_spoken = os.getpid(), _is_terminal(), False

    def emit(self, record: logging.LogRecord) -> None:
        self.total += getattr(record, "queued", 0)
        self.done += getattr(record, "completed", 0)
        if record.levelno < logging.INFO or record.process != self.process:
            return
        if getattr(record, "is_notice", False):  # of what the work will cost, so it must be seen
            self._say(record.getMessage())
        elif self.is_drawn:
            self.news = record.getMessage()
        elif not self.has_spoken:
            self._say(record.getMessage())

    @property
    def text(self) -> str:
        points = f"{self.done} of {self.total} simulations, " if self.total else ""
        return f"{self.title}: {points}{time.monotonic() - self.began:.0f} s"

    def _say(self, line: str) -> None:
        self.has_spoken = True
        if sys.stderr:
            with suppress(OSError):  # the work goes on though nobody reads of it
                print(line, file=sys.stderr, flush=True)

    def log(self) -> None:
        if not self.ended.wait(_FIRST_LOG_SECONDS) and not self.has_spoken:
            self._say(f"{self.text} so far.")

    def draw(self) -> None:
        if self.ended.wait(_QUIET_SECONDS):
            return
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TextColumn
        from rich.table import Column

        # The console keeps this stream, while messages go through the display, to land above it.
        console = Console(file=sys.stderr)
        with Progress(
            BarColumn(10),
            TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True)),
            console=console,
            transient=True,
            redirect_stdout=False,
        ) as bar:
            task = bar.add_task(self.text, total=None)
            while not self.ended.wait(_REDRAW_SECONDS):
                text = f"{self.text}. {self.news}"[:_WIDEST_TEXT]
                bar.update(task, description=text, completed=self.done, total=self.total or None)


def follow_the_compiler() -> None:
    """Have the real compiler log its progress, which a program that calls hlosim may not want."""
    _compiles.setLevel(logging.INFO)


@contextmanager
def working(title: str) -> Iterator[None]:
    """Show the block's time and its simulations: as a bar on a terminal, or else as a line."""
    activity = _Activity(title)
    counts = logging.getLogger("hlosim.simulations")
    counts.setLevel(logging.DEBUG)
    counts.propagate = False  # a record for each point would flood the user's own log
    counts.addHandler(activity)
    _compiles.addHandler(activity)
    display = threading.Thread(
        target=activity.draw if activity.is_drawn else activity.log, daemon=True
    )
    display.start()
    try:
        yield
    finally:
        activity.ended.set()
        display.join()
        counts.removeHandler(activity)
        _compiles.removeHandler(activity)


@contextmanager
def working_if_watched(title: str) -> Iterator[None]:
    """The same for a function, which shows nothing unless it is on a terminal or in a notebook."""
    is_watched = _is_terminal() or "ipykernel" in sys.modules
    with working(title) if is_watched else nullcontext():
        yield


def _is_terminal() -> bool:
    return bool(sys.stderr and sys.stderr.isatty())
