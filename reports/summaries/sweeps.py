"""What `hlosim sweep` says, and the words for points that plans and tuning share."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from hlosim.hlo.support.assumptions import Assumption
from hlosim.hlo.support.units import BANDWIDTH, DURATION, FLOP_RATE, SIZE
from hlosim.reports.summaries.cells import Cell, bytes_cell, count_cell, seconds_cell
from hlosim.reports.summaries.summary import (
    Detail,
    Summary,
    Table,
    and_more,
    finished_by,
    lower_bound_lines,
    memory_verdict,
    step_cell,
)
from hlosim.reports.summaries.verdicts import judgement_text
from hlosim.reports.text import short_key, value_text
from hlosim.scenarios.studies.sweeps import Point, Sweep

_MOST_NAMED = 4

_MOST_FAILURES_NAMED = 2


def summarise_sweep(sweep: Sweep) -> Summary:
    keys, recommended = sweep.keys, sweep.recommended
    headers = [short_key(key, keys) for key in keys]
    if sweep.ranks_by_tokens:
        headers.append("Tokens/s")
    headers += ["Step", "Comm.", "Exposed", "Gathers", "Peak memory", "Fit", ""]
    rows = [
        _point_row(point, n == recommended, sweep.ranks_by_tokens)
        for n, point in enumerate(sweep.points)
    ]
    caption = (
        "> recommended; * no other point is both faster and smaller. Comm. is the time in "
        "transfers, hidden or not. Exposed is the time spent waiting for them."
    )
    minor = ["Gathers", "Comm.", "Exposed"]
    table = Table(
        headers, rows, recommended, caption, "Points", foremost=_spread(sweep), minor=minor
    )
    hardware = {point.result.hardware for point in sweep.points}
    compilers = dict.fromkeys(finished_by(point.result) for point in sweep.points)
    facts = [*(hardware if len(hardware) == 1 else ()), *compilers]
    title = f"{sweep.name} ({'; '.join(facts)})"
    return Summary(
        title,
        [
            *_sweep_verdict(sweep),
            *lower_bound_lines(point.result for point in sweep.points),
            *_finished_verdict(sweep),
            *_cost_of_budget(sweep),
            *failure_lines(sweep),
            *sweep.notes,
        ],
        [table, _finished_table(sweep)] if sweep.finished else [table],
        shared_assumptions(sweep.points, lambda some: _by_settings(sweep, some)),
        {"How to get the recommended point": sweep.route.text} if sweep.route else {},
    )


def _spread(sweep: Sweep) -> list[int]:
    """Order the points so that the first few span the trade-off: its ends, middle, quarters..."""
    front = [number for number, point in enumerate(sweep.points) if point.pareto]
    nearest = [] if sweep.nearest_to_budget is None else [sweep.nearest_to_budget]
    shares = [0, 1, *(part / whole for whole in (2, 4, 8, 16) for part in range(1, whole, 2))]
    return [*nearest, 0, *(front[round(share * (len(front) - 1))] for share in shares if front)]


def shared_assumptions(points: Sequence[Point], name: Callable[[list[Point]], str]) -> list[str]:
    """List each assumption once. If only some points make it, `name` says which."""
    # Points often make one guess with different figures, which are in its detail.
    makers: dict[Assumption, dict[str, list[int]]] = {}
    for number, point in enumerate(points):
        for made in map(Assumption.of, dict.fromkeys(point.result.assumptions)):
            makers.setdefault(made.without_detail(), {}).setdefault(made.detail, []).append(number)

    def where(numbers: Sequence[int]) -> str:
        return f"For {name([points[number] for number in numbers])}"

    shared: list[str] = []
    for guess, by_detail in makers.items():
        details = [
            f"{where(numbers)}: {detail}" if len(by_detail) > 1 else detail
            for detail, numbers in by_detail.items()
            if detail
        ]
        whole = Assumption(guess.topic, guess.sentence, " ".join(details), guess.override)
        some = sorted({number for numbers in by_detail.values() for number in numbers})
        shared.append(whole if len(some) == len(points) else whole.holding(where(some)))
    return shared


def _by_settings(sweep: Sweep, some: list[Point]) -> str:
    """Name points by the values of one setting, if those pick out just them."""
    for key in sweep.keys:
        values = dict.fromkeys(value_text(point.settings[key]) for point in some)
        if sum(value_text(point.settings[key]) in values for point in sweep.points) == len(some):
            return f"{short_key(key, sweep.keys)}={' or '.join(values)}"
    named = [settings_text(point.settings) for point in some[:_MOST_NAMED]]
    return and_more("; ".join(named), len(some) - len(named))


def settings_text(settings: dict[str, Any]) -> str:
    return ", ".join(f"{key}={value_text(value)}" for key, value in settings.items())


def _sweep_verdict(sweep: Sweep) -> list[str]:
    if (number := sweep.nearest_to_budget) is not None:
        nearest = sweep.points[number]
        return none_within_budget(nearest, settings_text(nearest.settings))
    if not sweep.compares_like_with_like:
        return ["These points are different programs, so none is recommended."]
    if sweep.recommended is None:
        nearest = min(sweep.points, key=lambda point: point.result.fullness)
        return [
            f"No point fits. The nearest is {settings_text(nearest.settings)}.",
            f"Its peak memory is {memory_verdict(nearest.result)}.",
        ]
    best = sweep.points[sweep.recommended]
    start = sweep.baseline
    first = sweep.points[start]
    verdict = [
        f"Recommended: {settings_text(best.settings)}",
        f"A step takes {step_cell(best.result)}. Peak memory is {memory_verdict(best.result)}.",
    ]
    if best is not first and first.result.step_seconds and first.result.peak_memory_bytes:
        time = best.result.step_seconds / first.result.step_seconds - 1
        memory = best.result.peak_memory_bytes / first.result.peak_memory_bytes - 1
        speed = f"{time:+z.1%} step time"
        if sweep.ranks_by_tokens:
            gain = sweep.work_seconds(start) / sweep.work_seconds(sweep.recommended) - 1
            speed = f"{gain:+z.1%} tokens per second"
        against = "the real compiler's first point" if start else "the first point"
        verdict.append(f"Against {against}: {speed}, {memory:+z.1%} peak memory.")
        verdict.append(f"{judgement_text(sweep.judgement(sweep.recommended))}.")
    return verdict


def _finished_verdict(sweep: Sweep) -> list[str]:
    if len(sweep.finished) < 2:
        return []
    first, last = sweep.finished[0].result, sweep.finished[-1].result
    return [
        *(lower_bound_lines([first, last]) if not sweep.points[0].result.is_lower_bound else []),
        "On modules that the real compiler finished, first to last: "
        f"{last.step_seconds / first.step_seconds - 1:+z.1%} step time, "
        f"{last.peak_memory_bytes / first.peak_memory_bytes - 1:+z.1%} peak memory.",
    ]


def _finished_table(sweep: Sweep) -> Table:
    keys = list(sweep.finished[0].settings)
    headers = [*(short_key(key, keys) for key in keys), "Step", "Exposed", "Peak memory"]
    rows: list[list[str]] = [
        [
            *(_setting_cell(point.settings[key]) for key in keys),
            step_cell(point.result),
            seconds_cell(point.result.exposed_communication_seconds),
            bytes_cell(point.result.peak_memory_bytes),
        ]
        for point in sweep.finished
    ]
    title = "A check: modules that the real compiler finished (their times are still simulated)"
    return Table(headers, rows, section="Points", title=title)


def failure_lines(sweep: Sweep, labels: Sequence[str] = ()) -> list[str]:
    """Give each message once. A point goes by its label, or else by its settings."""
    by_message: dict[str, list[str]] = {}
    for n, (settings, message) in enumerate(sweep.failures):
        by_message.setdefault(message, []).append(labels[n] if labels else settings_text(settings))
    lines = [
        f"Failed: {and_more(first, len(more))}: {message}"
        for message, (first, *more) in by_message.items()
    ]
    if len(lines) <= _MOST_FAILURES_NAMED:
        return lines
    count = f"{len(sweep.failures):,} points failed, for {len(lines):,} different reasons."
    return [count, lines[0], *map(Detail, lines[1:])]


def none_within_budget(nearest: Point, name: str) -> list[str]:
    lines = [f"No point is within the budget. The nearest is {name}.", *nearest.over_budget]
    if nearest.result.fit != "fits":
        lines.append(f"Its peak memory is {memory_verdict(nearest.result)}.")
    return lines


def _cost_of_budget(sweep: Sweep) -> list[str]:
    """Name the fastest point that only its budget keeps from being recommended."""
    if (chosen := sweep.recommended) is None:
        return []
    faster = [
        n
        for n, point in enumerate(sweep.points)
        if point.over_budget
        and point.result.fit in ("fits", sweep.points[chosen].result.fit)
        and not sweep.is_superseded(n)
        and sweep.work_seconds(n) < sweep.work_seconds(chosen)
    ]
    if not faster:
        return []
    point = sweep.points[min(faster, key=sweep.work_seconds)]
    return [
        f"Without the budget, the best is {settings_text(point.settings)}, at "
        f"{step_cell(point.result)}. {' '.join(point.over_budget)}"
    ]


def _point_row(point: Point, is_recommended: bool, shows_tokens: bool) -> list[str]:
    result = point.result
    gathers = result.collectives.get("all-gather")
    return [
        *map(_setting_cell, point.settings.values()),
        *([count_cell(point.tokens_per_second or 0)] if shows_tokens else []),
        step_cell(result),
        seconds_cell(sum(totals.seconds for totals in result.collectives.values())),
        seconds_cell(result.exposed_communication_seconds),
        count_cell(gathers.count if gathers else 0),
        bytes_cell(result.peak_memory_bytes),
        fit_text(point),
        marks(point, is_recommended),
    ]


def _setting_cell(value: Any) -> Cell:
    """Show a swept value as the user wrote it, which may be with a unit."""
    for dimension in (SIZE, DURATION, BANDWIDTH, FLOP_RATE):
        with suppress(ValueError):
            return Cell(value_text(value), dimension.parse(value))
    return Cell(value_text(value), value if isinstance(value, int | float) else None)


def fit_text(point: Point) -> str:
    fit = "does not fit the host" if point.result.is_short_of_host_memory else point.result.fit
    return f"{fit}, over budget" if point.over_budget else fit


def marks(point: Point, is_recommended: bool) -> str:
    """Mark a point with `*` if it is on the Pareto front, and with `>` if it is recommended."""
    return ("*" if point.pareto else "") + (">" if is_recommended else "")
