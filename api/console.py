"""What every command does with the terminal: answers, messages and exit status."""

import json
import logging
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

if TYPE_CHECKING:
    from hlosim.reports.summaries.summary import Summary
    from hlosim.scenarios.running.batches import Batch
    from hlosim.scenarios.studies.sweeps import Sweep

OVER_BUDGET = 1
BAD_INPUT = 2
INTERRUPTED = 130


class _Teller(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tell(record.getMessage())


@contextmanager
def compiler_progress() -> Iterator[None]:
    """Show what the real compiler logs about its progress."""
    logger, handler = logging.getLogger("hlosim.compiler"), _Teller()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


@contextmanager
def batch_of_points(options: Mapping[str, Any], out: Path | None) -> Iterator["Batch"]:
    """Give a batch that can resume from `out` if it is stopped."""
    from hlosim.scenarios.running.batches import Batch

    try:
        yield Batch.of(options, out)
    except KeyboardInterrupt:
        tell(
            "Stopped. "
            + ("The same command will resume." if out else "With --out, it could have resumed.")
        )
        raise typer.Exit(INTERRUPTED) from None


def conclude(
    found: "Sweep",
    answer: "dict[str, Any] | Summary",
    batch: "Batch",
    written: list[str],
    out: Path | None,
) -> None:
    """Show the answer of a search or a sweep, and only then drop its points from the journal."""
    show(answer)
    if batch.journal and not found.failures:
        batch.journal.discard()
    tell_written(written, out)
    if all(point.over_budget for point in found.points):
        fail_if(["No point is within the budget."])


def show(answer: "dict[str, Any] | Summary") -> None:
    if isinstance(answer, dict):
        print(json.dumps(answer, indent=2, default=str))
    else:
        from hlosim.reports.summaries.terminal import print_summary

        print_summary(answer)


def show_text(text: str) -> None:
    """Print the text of a file: exactly as it is, unless a terminal would obey parts of it."""
    from hlosim.reports.text import printable

    sys.stdout.buffer.write((printable(text) if sys.stdout.isatty() else text).encode())


def tell(message: str) -> None:
    from hlosim.reports.text import printable

    if sys.stderr:
        with suppress(OSError):  # there is nowhere left to say so, and the status still tells
            print(printable(message), file=sys.stderr)


def tell_written(names: list[str], folder: Path | None) -> None:
    if names:
        tell(f"Wrote {', '.join(names)} in {folder}")


def fail_if(complaints: list[str]) -> None:
    for complaint in complaints:
        tell(complaint)
    if complaints:
        raise typer.Exit(OVER_BUDGET)
