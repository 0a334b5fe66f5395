"""What a report says, as plain text and tables. The terminal and the HTML page both show this."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from hlosim.hlo.units import bytes_text, flops_text, seconds_text
from hlosim.reports.text import short_key, value_text
from hlosim.scenarios.sweeps import Point, Sweep
from hlosim.sim.result import Result


@dataclass(frozen=True)
class Table:
    headers: list[str]
    rows: list[list[str]]
    numeric: range = range(0)
    """The columns to align on the right."""
    highlighted: int | None = None
    caption: str = ""


@dataclass(frozen=True)
class Summary:
    title: str
    verdict: list[str]
    tables: list[Table]
    assumptions: list[str] = field(default_factory=list)


def summarise_run(result: Result) -> Summary:
    exposed = result.exposed_communication_seconds
    elsewhere = {k: v for k, v in result.memory.peak_bytes_by_space.items() if v and k != "hbm"}
    share = exposed / result.step_seconds if result.step_seconds else 0
    verdict = [
        f"A step takes {seconds_text(result.step_seconds)}: {seconds_text(result.compute_seconds)} "
        f"of compute and {seconds_text(exposed)} ({share:.0%}) of exposed communication.",
        f"Known errors allow {' to '.join(map(seconds_text, result.step_seconds_range))}.",
        *_unevenness(result),
        f"Peak memory is {memory_verdict(result)}.",
        f"At the peak: {amounts(result.memory.peak_bytes_by_kind)}."
        + f" Outside HBM: {amounts(elsewhere)}." * bool(elsewhere),
        f"Each device does {flops_text(result.flops)}.",
    ]
    rows = [
        [
            kind,
            f"{totals.count:,}",
            bytes_text(totals.bytes),
            seconds_text(totals.seconds),
            seconds_text(totals.exposed_seconds),
            ", ".join(totals.algorithms),
        ]
        for kind, totals in sorted(result.collectives.items(), key=lambda i: -i[1].exposed_seconds)
    ]
    table = Table(
        ["Collective", "Count", "Bytes", "Time", "Exposed", "Algorithm"], rows, range(1, 5)
    )
    buffers = [
        [each.name, each.shape, each.kind, bytes_text(each.bytes), each.source]
        for each in result.memory.peak_buffers[:3]
    ]
    largest = Table(
        ["Largest at the peak", "Shape", "Kind", "Bytes", "Source"], buffers, range(3, 4)
    )
    devices = f"{result.devices:,} device{'s' * (result.devices > 1)}"
    title = f"{result.module} on {result.hardware} ({devices}, {result.schedule} schedule)"
    return Summary(
        title, verdict, [each for each in (table, largest) if each.rows], result.assumptions
    )


def summarise_sweep(sweep: Sweep) -> Summary:
    keys, recommended = sweep.keys, sweep.recommended if sweep.compares_like_with_like else None
    headers = [short_key(key, keys) for key in keys]
    headers += ["Step", "Comm.", "Exposed", "Gathers", "Peak memory", "Fit", ""]
    rows = [_point_row(point, n == recommended) for n, point in enumerate(sweep.points)]
    caption = (
        "* on the Pareto front; > recommended. Comm. is the time in transfers, hidden or not; "
        "Exposed is the time spent waiting for them."
    )
    table = Table(headers, rows, range(len(keys) + 5), recommended, caption)
    hardware = {point.result.hardware for point in sweep.points}
    title = f"{sweep.name} ({hardware.pop()})" if len(hardware) == 1 else sweep.name
    return Summary(
        title,
        [
            *_sweep_verdict(sweep),
            *_budget_verdict(sweep),
            *sweep.notes,
            *failure_lines(sweep.failures),
        ],
        [table],
        shared_assumptions(sweep.points, "points"),
    )


def shared_assumptions(points: list[Point], noun: str) -> list[str]:
    counts = Counter(text for point in points for text in point.result.assumptions)
    return [
        text if count >= len(points) else f"{text} ({count} of {len(points)} {noun})"
        for text, count in counts.items()
    ]


def _unevenness(result: Result) -> list[str]:
    lines = []
    if percentiles := result.step_seconds_percentiles:
        listed = (f"{name} {seconds_text(seconds)}" for name, seconds in percentiles.items())
        lines.append(f"With jitter: {', '.join(listed)}.")
    if worst := result.straggler:
        state = f"at {worst.speed:.0%} of its speed" if worst.speed else "which is dead"
        lines.append(
            f"The straggler is {worst.name}, {state}: it costs {seconds_text(worst.cost_seconds)}."
        )
        if worst.all_faults_cost_seconds != worst.cost_seconds:
            lines.append(f"All faults together cost {seconds_text(worst.all_faults_cost_seconds)}.")
    return lines


def amounts(sizes: dict[str, int]) -> str:
    ranked = sorted(sizes, key=lambda name: -sizes[name])
    return ", ".join(f"{name} {bytes_text(sizes[name])}" for name in ranked) or "nothing"


def memory_verdict(result: Result) -> str:
    usable = bytes_text(result.usable_memory_bytes)
    outcome = {
        "fits": "it fits",
        "tight": f"tight, as the allocator may need more above {usable}",
        "does not fit": "it does not fit",
    }
    peak, capacity = bytes_text(result.peak_memory_bytes), bytes_text(result.memory_capacity_bytes)
    return f"{peak} of {capacity}: {outcome[result.fit]}"


def settings_text(settings: dict[str, Any]) -> str:
    return ", ".join(f"{key}={value_text(value)}" for key, value in settings.items())


def _sweep_verdict(sweep: Sweep) -> list[str]:
    if not sweep.compares_like_with_like:
        return ["Flattening leaves work out, so these points are different programs."]
    if sweep.recommended is None:
        nearest = min(
            sweep.points, key=lambda p: p.result.peak_memory_bytes / p.result.memory_capacity_bytes
        )
        return [
            f"No point fits. The nearest is {settings_text(nearest.settings)}.",
            f"Its peak memory is {memory_verdict(nearest.result)}.",
        ]
    best, first = sweep.points[sweep.recommended], sweep.points[0]
    verdict = [
        f"Recommended: {settings_text(best.settings)}",
        f"A step takes {seconds_text(best.result.step_seconds)}. "
        f"Peak memory is {memory_verdict(best.result)}.",
    ]
    if best is not first and first.result.step_seconds and first.result.peak_memory_bytes:
        time = best.result.step_seconds / first.result.step_seconds - 1
        memory = best.result.peak_memory_bytes / first.result.peak_memory_bytes - 1
        verdict.append(
            f"Against the first point: {time:+.1%} step time, {memory:+.1%} peak memory."
        )
    return verdict


def failure_lines(failures: list[tuple[dict[str, Any], str]]) -> list[str]:
    by_message: dict[str, list[dict[str, Any]]] = {}
    for settings, message in failures:
        by_message.setdefault(message, []).append(settings)
    return [
        f"Failed: {settings_text(first)}{f' and {len(more)} more' * bool(more)}: {message}"
        for message, (first, *more) in by_message.items()
    ]


def _budget_verdict(sweep: Sweep) -> list[str]:
    if sweep.recommended is None or not sweep.points[sweep.recommended].over_budget:
        return []
    verdict = sweep.points[sweep.recommended].over_budget
    if (number := sweep.fastest(lambda point: not point.over_budget)) is not None:
        best = sweep.points[number]
        time = seconds_text(best.result.step_seconds)
        return [
            *verdict,
            f"The fastest within the budget, at {time}: {settings_text(best.settings)}",
        ]
    return verdict


def _point_row(point: Point, is_recommended: bool) -> list[str]:
    result = point.result
    gathers = result.collectives.get("all-gather")
    return [
        *map(value_text, point.settings.values()),
        seconds_text(result.step_seconds),
        seconds_text(sum(totals.seconds for totals in result.collectives.values())),
        seconds_text(result.exposed_communication_seconds),
        f"{gathers.count if gathers else 0:,}",
        bytes_text(result.peak_memory_bytes),
        result.fit + ", over budget" * bool(point.over_budget),
        "*" * point.pareto + ">" * is_recommended,
    ]
