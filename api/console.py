"""What every command does with the terminal: answers, messages and exit status."""

import json
import logging
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from hlosim.activity import working

if TYPE_CHECKING:
    from hlosim.reports.answers import AnswerType
    from hlosim.reports.summaries.summary import Summary
    from hlosim.scenarios.running.batches import Batch
    from hlosim.sim.answers import Answer

OVER_BUDGET = 1
BAD_INPUT = 2
INTERRUPTED = 130


class _ToStandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tell(record.getMessage())


@contextmanager
def compiler_progress() -> Iterator[None]:
    """Show what the real compiler logs about its progress."""
    logger, handler = logging.getLogger("hlosim.compiler"), _ToStandardError()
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
        cure = "The same command will resume." if out else "With --out, it could have resumed."
        tell(f"Stopped. {cure}")
        raise typer.Exit(INTERRUPTED) from None


@dataclass(frozen=True)
class Output:
    """Where a command's answer goes: to the terminal, and to a folder if there is one."""

    as_json: bool
    folder: Path | None = None

    def check(self, answer_type: "AnswerType", inputs: Sequence[Path]) -> None:
        from hlosim.reports.answers import report_for

        if self.folder:
            report_for(answer_type).check(self.folder, inputs)

    def present(
        self, answer: "Answer", summarise: "Callable[[Any], Summary] | None" = None
    ) -> None:
        """Write the answer's files, and then print it, since printing may fail."""
        from hlosim.reports.answers import report_of, write_answer

        written = []
        if self.folder:
            with working("Writing the files"):
                written = [file.name for file in write_answer(answer, self.folder)]
        summarise = summarise or report_of(answer).summarise
        show(answer.to_dict() if self.as_json else summarise(answer))
        if written:
            tell(f"Wrote {', '.join(written)} in {self.folder}")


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


def fail_if(complaints: list[str]) -> None:
    for complaint in complaints:
        tell(complaint)
    if complaints:
        raise typer.Exit(OVER_BUDGET)
