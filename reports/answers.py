"""The one table from an answer's type to its summary and its files."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal, get_args

from hlosim.reports import files
from hlosim.reports.folders import RESULT, OutFolder
from hlosim.reports.summaries.summary import Summary
from hlosim.sim.answers import Answer

AnswerType = Literal[
    "Calibrated",
    "Captured",
    "Difference",
    "Inspection",
    "Plan",
    "Reordering",
    "Result",
    "Sweep",
    "Tuning",
    "Validation",
]
"""Types are named and not imported, so that no command waits for another's code to load."""


@dataclass(frozen=True)
class Report:
    """How one type of answer is shown and written."""

    summarise: Callable[[Any], Summary]
    render: Callable[[Any, Summary, Path], files.Files] = files.page_alone
    names: Sequence[str] = ()
    """The files that it may write besides the record and the page."""
    summarise_for_page: Callable[[Any], Summary] | None = None
    """If the page and `--full` do not share the summary that is cut down to one screen."""
    write: Callable[[Any, Path], list[Path]] | None = None
    """If `--out` writes something other than a page and its record."""

    @property
    def has_page(self) -> bool:
        """Whether `--out` writes one."""
        return self.render is not files.page_alone

    def check(self, out: Path, inputs: Sequence[Path]) -> None:
        """Refuse, before the work, a folder in which these files would harm any of the user's."""
        OutFolder(out, inputs).check([RESULT, files.PAGE, *self.names])

    def page_summary(self, answer: Answer) -> Summary:
        return (self.summarise_for_page or self.summarise)(answer)


def report_for(answer_type: AnswerType) -> Report:
    match answer_type:
        case "Result":
            from hlosim.reports.summaries.runs import page_summary, summarise_run

            names = ["trace.json", "profile.pbtxt", "roofline.svg"]
            return Report(summarise_run, files.run_files, names, page_summary)
        case "Difference":
            from hlosim.reports.summaries.differences import summarise_difference

            return Report(summarise_difference, files.difference_files)
        case "Sweep":
            from hlosim.reports.summaries.sweeps import summarise_sweep

            return Report(summarise_sweep, files.sweep_files, [files.POINTS, *_plots("trade-off")])
        case "Tuning":
            from hlosim.reports.summaries.tuning import summarise_tuning

            names = [files.POINTS, *_plots("trade-off", "search")]
            return Report(summarise_tuning, files.tuning_files, names)
        case "Reordering":
            from hlosim.reports.summaries.reordering import reordering_in_full, summarise_reordering

            names = [files.POINTS, files.REORDERED, *_plots("trade-off")]
            return Report(summarise_reordering, files.reordering_files, names, reordering_in_full)
        case "Plan":
            from hlosim.reports.summaries.plans import summarise_plan

            names = [files.POINTS, *_plots("cost", "scaling", "memory", "bandwidth", "meshes")]
            in_full = partial(summarise_plan, every_point=True)
            return Report(summarise_plan, files.plan_files, names, in_full)
        case "Validation":
            from hlosim.reports.summaries.validation import summarise_validation

            return Report(summarise_validation, files.validation_files, _plots("scatter"))
        case "Inspection":
            from hlosim.reports.summaries.inspection import summarise_inspection

            return Report(summarise_inspection)
        case "Calibrated":
            from hlosim.reports.calibration import write_hardware
            from hlosim.reports.summaries.calibration import summarise_calibration

            return Report(summarise_calibration, write=write_hardware)
        case "Captured":
            from hlosim.reports.capture import summarise_capture, write_capture

            return Report(summarise_capture, write=write_capture)


def report_of(answer: Answer) -> Report:
    """Find the report of an answer's type, or else of the nearest type that it extends."""
    names: list[Any] = [base.__name__ for base in type(answer).__mro__]
    return report_for(next(name for name in names if name in get_args(AnswerType)))


def write_answer(answer: Answer, out: Path) -> list[Path]:
    """Write what `--out` does for an answer, and list the files."""
    report = report_of(answer)
    if report.write:
        return report.write(answer, out)
    # All is rendered first, so that a failure leaves an earlier report whole.
    contents = dict(report.render(answer, report.page_summary(answer), out))
    names = OutFolder(out, answer.inputs).write_with_record(answer.to_dict(), contents)
    return [out / name for name in names]


def _plots(*names: str) -> list[str]:
    return [f"{name}.{suffix}" for name in names for suffix in ("png", "svg")]
