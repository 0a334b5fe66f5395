"""What `hlosim validate` says."""

from hlosim.hlo.support.units import seconds_text
from hlosim.hlo.support.words import counted
from hlosim.reports.summaries.cells import Cell, count_cell, seconds_cell, share_cell
from hlosim.reports.summaries.summary import Detail, Summary, Table, finished_by, step_cell
from hlosim.reports.text import signed
from hlosim.scenarios.studies.validation import GapCause, Validation
from hlosim.sim.calibration.comparison import CLOSE

_MOST_LISTED = 500
_LEAST_LISTED_SHARE = 1e-6
_COLUMNS = ["Predicted", "Measured", "Miss", "Error"]
_CAUSES: dict[GapCause, str] = {
    "none": f"They agree within {CLOSE:.0%}.",
    "trip counts": "A loop ran more or less often than was assumed. Give its --trip-count.",
    "one instruction": (
        "Most of the gap is one instruction, `{worst}`, so no fit of the hardware would close it. "
        "Give its time with --cost."
    ),
    "idle time": (
        "Most of the gap is time in which the device ran nothing, as when the host launches "
        "kernels late. A fit closes that if it is spread between kernels, but not if it is a stall."
    ),
    "overlap": (
        "The instructions' own times explain less than half of the gap, so they overlap "
        "otherwise than predicted. A fit of kernels and links will not close that part."
    ),
    "hardware": "The gap is in the speed of kernels or links, which hlosim calibrate fits.",
}


def summarise_validation(found: Validation) -> Summary:
    result, steps = found.result, found.measurement.steps_seconds
    low, high = result.step_seconds_range
    spread = f", from {seconds_text(min(steps))} to {seconds_text(max(steps))}" if steps[1:] else ""
    verdict = [
        f"A step is predicted to take {step_cell(result)}, and was measured at "
        f"{seconds_text(found.measured_step_seconds)}: an error of {found.error:+z.1%}.",
        f"The measurement is the median of {counted(len(steps), 'step')} on "
        f"{counted(found.measurement.devices, 'device')}{spread}. It is "
        f"{'inside' if low <= found.measured_step_seconds <= high else 'outside'} the predicted "
        f"range of {seconds_text(low)} to {seconds_text(high)}.",
        gap_text(found),
    ]
    if found.cause == "none" and _misses_cancel(found):
        verdict.append("That is partly luck: the misses of different kinds cancel.")
    tables = [_kinds(found), _instructions(found)]
    title = f"{result.module} on {result.hardware} ({finished_by(result)}), against its profile"
    return Summary(title, verdict, tables, found.assumptions, _commands(found))


def gap_text(found: Validation) -> str:
    worst = next((row.name for row in found.instructions if row.runs and not row.is_wait), "")
    return _CAUSES[found.cause].format(worst=worst)


def _misses_cancel(found: Validation) -> bool:
    misses = [times.predicted_seconds - times.measured_seconds for times in found.by_kind.values()]
    return sum(map(abs, misses)) - abs(sum(misses)) > 2 * CLOSE * found.measured_step_seconds


def _kinds(found: Validation) -> Table:
    kinds = {
        kind: times
        for kind, times in found.by_kind.items()
        if max(times.predicted_seconds, times.measured_seconds)
        > _LEAST_LISTED_SHARE * found.measured_step_seconds
    }
    rows = [[kind, *_cells(t.predicted_seconds, t.measured_seconds)] for kind, t in kinds.items()]
    misses = [times.predicted_seconds - times.measured_seconds for times in kinds.values()]
    caption = "Minus is predicted too fast. Kinds overlap, so they need not add up to the step."
    worst = sorted(range(len(rows)), key=lambda n: -abs(misses[n]))
    return Table(["Kind", *_COLUMNS], rows, caption=caption, section="Misses", foremost=worst)


def _instructions(found: Validation) -> Table:
    rows = [
        [
            row.name,
            f"{row.kind} (wait)" if row.is_wait else row.kind,
            count_cell(row.runs),
            *_cells(row.predicted_seconds, row.measured_seconds),
        ]
        for row in found.instructions[:_MOST_LISTED]
    ]
    caption = "Sums over all runs in a step."
    if left_out := len(found.instructions) - len(rows):
        caption += f" {left_out:,} smaller misses are in --json."
    return Table(["Misses most", "Kind", "Runs", *_COLUMNS], rows, None, caption, "Misses")


def _cells(predicted: float, measured: float) -> list[str]:
    is_measurable = measured > predicted / 1000  # or else the ratio is only noise
    error = share_cell(predicted / measured - 1, "+.0%") if is_measurable else ""
    miss = Cell(signed(predicted - measured, seconds_text), predicted - measured)
    return [seconds_cell(predicted), seconds_cell(measured), miss, error]


def _commands(found: Validation) -> dict[str, str]:
    fit = "To close the gap" if found.cause == "hardware" else "To fit the kernels and the links"
    if found.cause == "one instruction":
        fit = "To fit the other instructions"
    headings = {
        "rerun": "To close the gap" if found.cause != "none" else "To give the trip counts",
        "calibrate": fit,
        "check": Detail("To check the fit, best with a profile that it has not seen"),
    }
    return {headings[name]: command for name, command in found.commands.items()}
