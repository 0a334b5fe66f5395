"""What `hlosim reorder` says."""

from dataclasses import replace

from hlosim.hlo.support.units import bytes_text, seconds_text
from hlosim.reports.summaries.cells import Cell, bytes_cell, seconds_cell
from hlosim.reports.summaries.summary import (
    Summary,
    Table,
    finished_by,
    lower_bound_lines,
    memory_verdict,
    step_cell,
)
from hlosim.reports.summaries.sweeps import fit_text, shared_assumptions
from hlosim.reports.summaries.verdicts import judgement_text
from hlosim.scenarios.studies.reordering.answer import LIMIT, UNROLLED, Reordering
from hlosim.scenarios.studies.reordering.gains import OrderGain
from hlosim.scenarios.studies.sweeps import Point

_HEADERS = ["", "Order", "Step", "Speed-up", "Verdict", "Exposed", "Peak memory", "Fit"]


def summarise_reordering(found: Reordering) -> Summary:
    """The page and `--full` add the speed-ups under other costs."""
    own, recommended = found.points[0].result, found.recommended
    rows = [
        [">" if number == recommended else "", *_row(point, gain)]
        for number, (point, gain) in enumerate(zip(found.points, found.gains, strict=True))
    ]
    return Summary(
        f"{found.name} ({own.hardware}; {finished_by(own)})",
        [*_verdict(found), _bound_line(found), *lower_bound_lines([own]), *found.notes],
        [Table(_HEADERS, rows, recommended, section="Orders")],
        shared_assumptions(found.points, lambda some: f"the order {' or '.join(map(_name, some))}"),
        _how(found),
    )


def reordering_in_full(found: Reordering) -> Summary:
    summary = summarise_reordering(found)
    gains = {_name(x): gain for x, gain in zip(found.points, found.gains, strict=True) if gain}
    rows = [[name, *map(_times, gain.perturbed_speedups.values())] for name, gain in gains.items()]
    tables = [
        Table(
            ["Order", *gain.perturbed_speedups],
            rows,
            None,
            "Speed-ups under other costs.",
            "Orders",
        )
        for gain in list(gains.values())[:1]
    ]
    return replace(summary, tables=[*summary.tables, *tables])


def _verdict(found: Reordering) -> list[str]:
    own = found.points[0].result
    first = f"The compiler's order takes {step_cell(own)} and {bytes_text(own.peak_memory_bytes)}."
    if found.recommended is None:
        return [f"{first} No order is within the budget."]
    if all(point.result.fit == "does not fit" for point in found.points):
        leanest = min((point.result for point in found.points), key=lambda result: result.fullness)
        first = f"No order fits. The leanest has {memory_verdict(leanest)}. {first}"
    if not found.gain:
        return [first if found.not_searched else f"{first} None within the budget was faster."]
    best, judgement = found.points[found.recommended].result, found.gain.judgement
    perturbed = found.gain.perturbed_speedups.values()
    return [
        f"{first} Recommended: {step_cell(best)} and {bytes_text(best.peak_memory_bytes)}.",
        f"{judgement_text(judgement, 'steps a second')}.",
        f"With links 30% off, noisy kernels or free overlap it is {_times(min(perturbed))} to "
        f"{_times(max(perturbed))}.",
        *(
            []
            if found.how
            else ["`hlosim.reordering` needs a sure gain, so it would keep XLA's order."]
        ),
    ]


def _bound_line(found: Reordering) -> str:
    bound = found.lower_bound_seconds
    line = f"Lower bound: {seconds_text(bound)}."
    if not bound:
        return line
    own, best = (
        found.points[n].result.step_seconds / bound - 1 for n in (0, found.recommended or 0)
    )
    ours = f", and the recommended one {best:z.1%}" if found.gain else ""
    return f"{line} The compiler's order is {own:z.1%} above that{ours}."


def _how(found: Reordering) -> dict[str, str]:
    return {"To get such an order in a JAX job, compile it inside": found.how} if found.how else {}


def _name(point: Point) -> str:
    limit = point.settings[LIMIT]
    unrolled = ", unrolled" if point.settings["order"] == UNROLLED else ""
    return f"within {bytes_text(limit)}{unrolled}" if limit else "the compiler's"


def _times(speedup: float) -> Cell:
    return Cell(f"{speedup:.2f}x", speedup)


def _row(point: Point, gain: OrderGain | None) -> list[str]:
    result = point.result
    return [
        _name(point),
        step_cell(result),
        _times(gain.judgement.speedup if gain else 1),
        gain.judgement.verdict if gain else "",
        seconds_cell(result.exposed_communication_seconds),
        bytes_cell(result.peak_memory_bytes),
        fit_text(point),
    ]
