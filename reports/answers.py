"""The summary, the page and the files of each kind of answer."""

from pathlib import Path

from hlosim.hlo.support.errors import SettingError
from hlosim.reports import files
from hlosim.reports.capture import Captured, summarise_capture, write_capture
from hlosim.reports.folders import OutFolder, hardware_file
from hlosim.reports.html.page import page
from hlosim.reports.runs import Run
from hlosim.reports.summaries.calibration import hardware_text, summarise_calibration
from hlosim.reports.summaries.differences import summarise_difference
from hlosim.reports.summaries.inspection import summarise_inspection
from hlosim.reports.summaries.plans import summarise_plan
from hlosim.reports.summaries.runs import RunReport
from hlosim.reports.summaries.summary import Summary
from hlosim.reports.summaries.sweeps import summarise_sweep
from hlosim.reports.summaries.tuning import summarise_tuning
from hlosim.reports.summaries.validation import summarise_validation
from hlosim.scenarios.compilers.records import MANIFEST
from hlosim.scenarios.studies.differences import Difference
from hlosim.scenarios.studies.inspection import Inspection
from hlosim.scenarios.studies.planning.plans import Plan
from hlosim.scenarios.studies.sweeps import Sweep
from hlosim.scenarios.studies.tuning.answer import Tuning
from hlosim.scenarios.studies.validation import Validation
from hlosim.sim.answers import Answer
from hlosim.sim.calibration import Calibrated
from hlosim.sim.result import Result


def summary_and_page(answer: Answer) -> tuple[Summary, bytes]:
    """Give the summary with which an answer's page opens, and that page."""
    match answer:
        case Result():
            run = answer.report if isinstance(answer, Run) else RunReport(answer, [])
            return run.summary(in_full=True), files.page_of_run(run)
        case Difference():
            return summarise_difference(answer, in_full=True), files.page_of_difference(answer)
        case Tuning():
            return summarise_tuning(answer), files.tuning_files(answer)[files.PAGE]
        case Sweep():
            return summarise_sweep(answer), files.sweep_files(answer)[files.PAGE]
        case Plan():
            return summarise_plan(answer), files.plan_files(answer)[files.PAGE]
        case Validation():
            summary = summarise_validation(answer, in_full=True)
            return summary, files.validation_files(answer)[files.PAGE]
        case Inspection():
            summary = summarise_inspection(answer)
        case Calibrated():
            summary = summarise_calibration(answer)
        case Captured():
            summary = summarise_capture(answer)
        case _:
            raise _no_answer(answer)
    return summary, page(summary)


def write_answer(answer: Answer, out: Path) -> list[Path]:
    """Write what `--out` does for an answer, and list the files."""
    folder = OutFolder(out, answer.inputs)
    match answer:
        case Run():
            names = files.write_run(answer.report, answer.program, folder)
        case Result():
            names = files.write_run(RunReport(answer, []), None, folder)
        case Difference():
            names = folder.write_with_record(
                answer.to_dict(), {files.PAGE: files.page_of_difference(answer)}
            )
        case Tuning():
            profiles = files.tuned_profiles(answer, out)
            names = folder.write_with_record(
                answer.to_dict(), files.tuning_files(answer) | profiles
            )
        case Sweep():
            names = folder.write_with_record(answer.to_dict(), files.sweep_files(answer))
        case Plan():
            names = folder.write_with_record(answer.to_dict(), files.plan_files(answer))
        case Validation():
            names = folder.write_with_record(answer.to_dict(), files.validation_files(answer))
        case Inspection():
            names = folder.write_with_record(answer.to_dict(), files.inspection_files(answer))
        case Calibrated():
            file = hardware_file(out)
            text = hardware_text(answer, file)
            OutFolder(file.parent, answer.inputs, file.name).write({file.name: text.encode()})
            return [file]
        case Captured():
            copy = write_capture(answer, out)
            return [*filter(None, [copy.scheduled, copy.before_cse]), out / MANIFEST]
        case _:
            raise _no_answer(answer)
    return [out / name for name in names]


def _no_answer(answer: Answer) -> SettingError:
    return SettingError(f"a {type(answer).__name__} has no report.")
