"""What every command does with the terminal: answers, messages and exit status."""

import json
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from hlosim.activity import working_if_watched

if TYPE_CHECKING:
    from hlosim.reports.answers import AnswerType
    from hlosim.reports.summaries.summary import Summary
    from hlosim.scenarios.running.batches import Batch
    from hlosim.sim.answers import Answer

OVER_BUDGET = 1
BAD_INPUT = 2
INTERRUPTED = 130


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
    in_full: bool
    folder: Path | None = None

    def check(self, answer_type: "AnswerType", inputs: Sequence[Path]) -> None:
        from hlosim.reports.answers import report_for

        if self.folder:
            report_for(answer_type).check(self.folder, inputs)

    def present(self, answer: "Answer") -> None:
        """Write the answer's files, and then print it, since printing may fail."""
        from hlosim.reports.answers import report_of, write_answer

        written = []
        if self.folder:
            with working_if_watched("Writing the files"):
                written = [file.name for file in write_answer(answer, self.folder)]
        if self.as_json:
            show_json(answer.to_dict())
        else:
            report = report_of(answer)
            summary = report.page_summary(answer) if self.in_full else report.summarise(answer)
            show(summary, self.in_full, offers_page=report.has_page and not self.folder)
        if written:
            remark(f"Wrote {', '.join(written)} in {self.folder}")


def show_json(answer: dict[str, Any]) -> None:
    print(json.dumps(answer, indent=2, default=str))


def show(
    summary: "Summary", in_full: bool, offers_page: bool = False, to_error: bool = False
) -> None:
    """Print a summary, which is cut down to one screen unless it is wanted in full."""
    from hlosim.reports.summaries.one_screen import on_one_screen
    from hlosim.reports.summaries.terminal import lines_of, print_lines, screen_columns

    if in_full:
        lines = lines_of(summary, screen_columns(), breaks_commands=False)
    else:
        lines = on_one_screen(summary, screen_columns(), offers_page)
    print_lines(lines, sys.stderr if to_error else sys.stdout)


def show_text(text: str) -> None:
    """Print the text of a file: exactly as it is, unless a terminal would obey parts of it."""
    from hlosim.reports.text import printable

    sys.stdout.buffer.write((printable(text) if sys.stdout.isatty() else text).encode())


def tell(message: str) -> None:
    from hlosim.reports.text import printable

    if sys.stderr:
        with suppress(OSError):  # there is nowhere left to say so, and the status still tells
            print(printable(message), file=sys.stderr)


def remark(sentence: str) -> None:
    """Tell something that goes with an answer, in the same plain lines."""
    from hlosim.reports.summaries.terminal import screen_columns
    from hlosim.reports.summaries.wrapping import wrapped

    tell("\n".join(wrapped(sentence, screen_columns(), "  ")))


def fail_if(complaints: list[str]) -> None:
    for complaint in complaints:
        remark(complaint)
    if complaints:
        raise typer.Exit(OVER_BUDGET)
