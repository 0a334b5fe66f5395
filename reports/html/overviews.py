"""What each kind of page opens with: a few large figures, where the time goes, and its cause."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal, NamedTuple

from hlosim.hlo.support.assumptions import Assumption
from hlosim.hlo.support.units import bytes_text, seconds_text
from hlosim.reports.html.causes import TopCause, top_causes
from hlosim.reports.summaries.summary import lower_bound_lines, step_cell
from hlosim.reports.summaries.time_parts import time_parts
from hlosim.scenarios.studies.runs import Run
from hlosim.sim.result import Fit, Result
from hlosim.sim.verdicts import Judgement

if TYPE_CHECKING:
    from hlosim.scenarios.studies.differences import Difference
    from hlosim.scenarios.studies.planning.plans import Plan
    from hlosim.scenarios.studies.reordering.answer import Reordering
    from hlosim.scenarios.studies.sweeps import Sweep
    from hlosim.scenarios.studies.validation import Validation

Tone = Literal["", "good", "doubtful", "bad"]
_FIT_TONES: dict[Fit, Tone] = {"fits": "", "tight": "doubtful", "does not fit": "bad"}
_VERDICT_TONES: dict[str, Tone] = {"faster": "good", "unsure": "doubtful", "slower": "bad"}
_GRAVE_TOPICS = ("wrong chip", "long loop")
"""Assumptions of these topics put every figure in doubt, so they stand above the figures."""


class KeyFigure(NamedTuple):
    label: str
    value: str
    note: str
    tone: Tone = ""


class TimeBar(NamedTuple):
    name: str
    total: str
    seconds_by_part: dict[str, float]


@dataclass(frozen=True)
class Overview:
    """The top of a page. Without a headline of its own, it has the summary's first line."""

    figures: Sequence[KeyFigure] = ()
    bars: Sequence[TimeBar] = ()
    causes: Sequence[TopCause] = ()
    causes_of: str = ""
    """Whose causes they are, on a page of several results."""
    alerts: Sequence[str] = ()
    """The lines without which the figures would mislead."""
    headline: str = ""
    covers_findings: bool = False


def run_overview(result: Result) -> Overview:
    figures = [_step(result), _exposed(result), _memory(result), *_utilisation(result)]
    alerts = [*result.over_budget, *result.notes] if isinstance(result, Run) else []
    fit = {"fits": "fits in memory", "tight": "is tight on memory"}.get(result.fit, result.fit)
    headline = f"A step takes {step_cell(result)}, and {fit}."
    overview = _about({"": result}, figures)
    causes = list(overview.causes)
    advice = result.advice if isinstance(result, Run) else None
    if causes and advice and advice.suggestions:
        causes[0] = causes[0]._replace(cure=advice.suggestions[0].how)  # it was simulated
    alerts += overview.alerts
    return Overview(figures, overview.bars, causes, "", alerts, headline, not advice)


def difference_overview(found: "Difference") -> Overview:
    old, new = found.before, found.after
    figures = [_speedup(found.judgement), _step(new, old), _exposed(new, old), _memory(new, old)]
    overview = _about({"A": old, "B": new}, figures)
    return replace(overview, alerts=[*found.over_budget, *overview.alerts])


def sweep_overview(
    sweep: "Sweep", first_name: str = "The first point", judgement: Judgement | None = None
) -> Overview:
    """Show the recommended point beside the first, or else the one that comes nearest."""
    if sweep.recommended is None:
        return _nearest(sweep)
    best = sweep.points[sweep.recommended].result
    first = sweep.points[sweep.baseline].result
    before = None if first is best else first
    figures = [_step(best, before), _exposed(best, before), _memory(best, before)]
    if before:
        figures.insert(0, _speedup(judgement or sweep.judgement(sweep.recommended)))
    if sweep.ranks_by_tokens:
        rate = sweep.points[sweep.recommended].tokens_per_second
        figures.insert(0, KeyFigure("Tokens a second", f"{rate:,.0f}", "on all devices"))
    return _about({first_name: before, "The recommended point": best}, figures)


def reordering_overview(found: "Reordering") -> Overview:
    return sweep_overview(
        found, "The compiler's order", found.gain.judgement if found.gain else None
    )


def plan_overview(plan: "Plan") -> Overview:
    from hlosim.reports.summaries.plans import duration_cell, money_cell

    if plan.recommended is None or plan.fewest_chips is None:
        return _nearest(plan.sweep)

    def cluster(number: int) -> str:
        return f"{plan.economics[number].chips:,} {plan.points[number].settings['hardware']}"

    def pace(number: int) -> str:
        if seconds := plan.economics[number].train_seconds:
            return f"{duration_cell(seconds)} in all"
        return f"{step_cell(plan.points[number].result)} a step"

    best = plan.points[plan.recommended].result
    figures = [KeyFigure("Fastest", cluster(plan.recommended), pace(plan.recommended))]
    if plan.cheapest is not None:
        cost = money_cell(plan.economics[plan.cheapest].cost or 0)
        label = f"Cheapest{' in time' if plan.settings.days else ''}"
        figures.append(KeyFigure(label, cluster(plan.cheapest), f"{cost} for {plan.work}"))
    fewest = KeyFigure("Fewest chips that fit", cluster(plan.fewest_chips), pace(plan.fewest_chips))
    step = _step(best)._replace(label="The fastest's step")
    overview = _about({"The fastest point": best}, [*figures, fewest, step])
    tried = "The search has already weighed the settings that this plan lets it vary."
    return replace(overview, causes=[x._replace(cure=f"{x.cure} {tried}") for x in overview.causes])


def validation_overview(found: "Validation") -> Overview:
    result, measured = found.result, found.measured_step_seconds
    low, high = result.step_seconds_range
    is_inside = low <= measured <= high
    place = f"measured {'inside' if is_inside else 'outside'} the predicted range"
    steps = len(found.measurement.steps_seconds)
    basis = f"the median of {steps:,} steps" if steps > 1 else "one step"
    figures = [
        KeyFigure("Error", f"{found.error:+z.1%}", place, "" if is_inside else "bad"),
        _step(result)._replace(label="Predicted"),
        KeyFigure("Measured", seconds_text(measured), basis),
    ]
    overview = _about({"Predicted": result}, figures)
    bar = TimeBar("Measured", seconds_text(measured), {"Measured": measured})
    return replace(overview, bars=[*overview.bars, bar], causes=_gap(found), causes_of="")


def _gap(found: "Validation") -> list[TopCause]:
    from hlosim.reports.summaries.validation import gap_text

    if found.cause == "none" or not found.instructions:
        return []
    worst = found.instructions[0]
    evidence = (
        f"The largest miss is `{worst.name}`: predicted at {seconds_text(worst.predicted_seconds)} "
        f"a step, and measured at {seconds_text(worst.measured_seconds)}."
    )
    return [TopCause(f"The gap: {found.cause}", evidence, gap_text(found), "Misses")]


def _nearest(sweep: "Sweep") -> Overview:
    if not sweep.points or not sweep.compares_like_with_like:
        return Overview()
    nearest = min((point.result for point in sweep.points), key=lambda result: result.fullness)
    if sweep.nearest_to_budget is not None:
        nearest = sweep.points[sweep.nearest_to_budget].result
    none = KeyFigure("Recommended", "None", "these figures are the nearest point's", "bad")
    return _about({"The nearest point": nearest}, [none, _step(nearest), _memory(nearest)])


def _about(named: dict[str, Result | None], figures: list[KeyFigure]) -> Overview:
    """Give each result a bar, and explain the last."""
    results = {name: result for name, result in named.items() if result}
    bars = [
        TimeBar(name, step_cell(result), {str(k): v for k, v in parts.items()})
        for name, result in results.items()
        if (parts := time_parts(result))
    ]
    *_, last = results
    causes = top_causes(results[last])
    made = (Assumption.of(text) for result in results.values() for text in result.assumptions)
    grave = dict.fromkeys(each for each in made if each.topic in _GRAVE_TOPICS)
    return Overview(figures, bars, causes, last, [*lower_bound_lines(results.values()), *grave])


def _against(new: float, old: float, old_text: str) -> str:
    return f"{new / old - 1:+z.1%}, from {old_text}" if old else f"from {old_text}"


def _step(result: Result, before: Result | None = None) -> KeyFigure:
    low, high = map(seconds_text, result.step_seconds_range)
    note = "a lower bound" if result.is_lower_bound else f"its range is {low} to {high}"
    if before:
        note = _against(result.step_seconds, before.step_seconds, step_cell(before))
    tone: Tone = "doubtful" if result.is_lower_bound else ""
    return KeyFigure("Step time", step_cell(result), note, tone)


def _exposed(result: Result, before: Result | None = None) -> KeyFigure:
    seconds = result.exposed_communication_seconds
    note = f"{seconds_text(seconds)} of waiting for transfers"
    if before:
        note = f"{seconds_text(seconds)}, from {seconds_text(before.exposed_communication_seconds)}"
    return KeyFigure("Exposed communication", f"{seconds / (result.step_seconds or 1):.0%}", note)


def _memory(result: Result, before: Result | None = None) -> KeyFigure:
    peak, note = result.peak_memory_bytes, f"of {bytes_text(result.memory_capacity_bytes)}"
    if before:
        note = _against(peak, before.peak_memory_bytes, bytes_text(before.peak_memory_bytes))
    fit = "does not fit the host" if result.is_short_of_host_memory else result.fit
    return KeyFigure("Peak memory", bytes_text(peak), f"{note}: {fit}", _FIT_TONES[result.fit])


def _utilisation(result: Result) -> list[KeyFigure]:
    if result.mfu is None or result.is_lower_bound:  # since some FLOPs are then unknown
        return []
    name = "MFU" if result.model_flops else "Hardware utilisation"
    return [KeyFigure(name, f"{result.mfu:.1%}", "of the peak bf16 rate")]


def _speedup(judgement: Judgement) -> KeyFigure:
    low, high = judgement.speedup_range
    note, tone = f"{judgement.verdict}: {low:.2f}x to {high:.2f}x", judgement.verdict
    return KeyFigure("Speed-up", f"{judgement.speedup:.2f}x", note, _VERDICT_TONES[tone])
