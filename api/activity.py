"""Shows on standard error that a command is still at work, once it has made the user wait."""

import logging
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress

_QUIET_SECONDS = 1.0
_REDRAW_SECONDS = 0.1
_FIRST_LOG_SECONDS, _LOG_SECONDS = 2.0, 10.0


class _Activity(logging.Handler):
    """A piece of work, which counts the simulations that batches log while it lasts."""

    def __init__(self, title: str) -> None:
        super().__init__()
        self.title, self.done, self.total = title, 0, 0
        self.began, self.ended = time.monotonic(), threading.Event()

    def emit(self, record: logging.LogRecord) -> None:
        self.total += getattr(record, "queued", 0)
        self.done += getattr(record, "completed", 0)

    @property
    def text(self) -> str:
        points = f"{self.done} of {self.total} simulations, " if self.total else ""
        return f"{self.title}: {points}{time.monotonic() - self.began:.0f} s"

    def log(self) -> None:
        pause = _FIRST_LOG_SECONDS
        while sys.stderr and not self.ended.wait(pause):
            with suppress(OSError):  # the work goes on though nobody reads of it
                print(f"{self.text}.", file=sys.stderr, flush=True)
            pause = _LOG_SECONDS

    def draw(self) -> None:
        if self.ended.wait(_QUIET_SECONDS):
            return
        from rich.console import Console
        from rich.progress import BarColumn, Progress

        # The console keeps this stream, while messages go through the display, to land above it.
        console = Console(file=sys.stderr)
        with Progress(
            BarColumn(20),
            "{task.description}",
            console=console,
            transient=True,
            redirect_stdout=False,
        ) as bar:
            task = bar.add_task(self.text, total=None)
            while not self.ended.wait(_REDRAW_SECONDS):
                bar.update(
                    task, description=self.text, completed=self.done, total=self.total or None
                )


@contextmanager
def working(title: str) -> Iterator[None]:
    """Show the block's time and its simulations: as a bar on a terminal, or else as lines."""
    activity = _Activity(title)
    counts = logging.getLogger("hlosim.simulations")
    counts.setLevel(logging.DEBUG)
    counts.propagate = False  # a record for each point would flood the user's own log
    counts.addHandler(activity)
    display = threading.Thread(
        target=activity.draw if _is_terminal() else activity.log, daemon=True
    )
    display.start()
    try:
        yield
    finally:
        activity.ended.set()
        display.join()
        counts.removeHandler(activity)


@contextmanager
def working_if_watched(title: str) -> Iterator[None]:
    """The same for a function, which shows nothing unless it is on a terminal or in a notebook."""
    is_watched = _is_terminal() or "ipykernel" in sys.modules
    with working(title) if is_watched else nullcontext():
        yield


def _is_terminal() -> bool:
    return bool(sys.stderr and sys.stderr.isatty())
