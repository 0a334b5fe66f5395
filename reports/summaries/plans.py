"""What a capacity plan says: its answers, and the fastest point of each cluster."""

from typing import Any

from hlosim.hlo.units import bytes_text, seconds_text
from hlosim.reports.summaries.summary import (
    Summary,
    Table,
    amounts,
    failure_lines,
    finished_by,
    fit_text,
    marks,
    memory_verdict,
    shared_assumptions,
)
from hlosim.reports.text import short_key, value_text
from hlosim.scenarios.settings.transformer import mesh_text
from hlosim.scenarios.studies.plans import DAY_SECONDS, Plan

_OWN_KEYS = ("hardware", "chips", "mesh", "remat", "accumulation")


def summarise_plan(plan: Plan, every_point: bool = False) -> Summary:
    answers = [plan.recommended, plan.fewest_chips, plan.cheapest]
    shown = sorted({*plan.best_of_each_cluster, *(n for n in answers if n is not None)})
    counts = f"Points simulated: {len(plan.points):,}; pruned as too large: {plan.pruned:,}."
    tables = [
        _table(
            plan,
            shown,
            f"The best on each cluster, with the cost of {plan.work}. {counts} * on the Pareto "
            "front of time and cost; > "
            "fastest.",
        )
    ]
    if every_point:
        tables.append(
            _table(plan, list(range(len(plan.points))), "Every point that was simulated.")
        )
    verdict = [*_verdict(plan), *plan.sweep.notes, *failure_lines(plan.sweep.failures)]
    named = [n for n in (*answers, plan.nearest) if n is not None]
    assumptions = shared_assumptions([plan.points[n] for n in dict.fromkeys(named)], "answers")
    if plan.settings.tokens:
        assumptions.append(
            "Time to train is steps alone: no start-up, checkpoints, input stalls or failures."
        )
    compilers = "; ".join(dict.fromkeys(finished_by(point.result) for point in plan.points))
    title = f"{plan.sweep.name} ({compilers})" if compilers else plan.sweep.name
    return Summary(title, verdict, tables, assumptions)


def _configuration(settings: dict[str, Any]) -> str:
    parts = [mesh_text(settings["mesh"])] if "mesh" in settings else []
    parts += [f"remat {value_text(settings['remat'])}"] if "remat" in settings else []
    if (turns := settings.get("accumulation", 1)) > 1:
        parts.append(f"accumulation {turns}")
    swept = [key for key in settings if key not in _OWN_KEYS]
    return ", ".join(
        [*parts, *(f"{short_key(key, swept)}={value_text(settings[key])}" for key in swept)]
    )


def _described(plan: Plan, number: int) -> str:
    settings = plan.points[number].settings
    configuration = _configuration(settings)
    cluster = f"{settings['chips']:,} {settings['hardware']}"
    return f"{cluster} ({configuration})" if configuration else cluster


def _answer(plan: Plan, question: str, number: int) -> str:
    result, economics = plan.points[number].result, plan.economics[number]
    facts = [f"{seconds_text(result.step_seconds)} a step"]
    if economics.train_seconds:
        facts.append(f"{_duration(economics.train_seconds)} in all")
    if economics.cost is not None:
        work = "" if economics.train_seconds else f" for {plan.work}"
        facts.append(f"costing {_money(economics.cost)}{work}")
    if plan.points[number].over_budget:
        facts.append("over the budget")
    if result.fit == "tight":
        facts.append("memory is tight")
    return f"{question}: {_described(plan, number)}: {', '.join(facts)}."


def _verdict(plan: Plan) -> list[str]:
    if plan.recommended is None or plan.fewest_chips is None:
        result = plan.points[nearest := plan.nearest or 0].result
        return [
            f"Nothing fits. The nearest is {_described(plan, nearest)}.",
            f"Its peak memory is {memory_verdict(result)}. At the peak: "
            f"{amounts(result.memory.peak_bytes_by_kind)}.",
            "Try more chips, or chips with more memory.",
        ]
    result = plan.points[plan.recommended].result
    low, high = (each / result.step_seconds - 1 for each in result.step_seconds_range)
    return [
        _answer(plan, "Fastest", plan.recommended),
        _answer(plan, "Fewest chips that fit", plan.fewest_chips),
        *_cheapest(plan),
        f"Known errors allow times and costs from {low:+.0%} to {high:+.0%}. Published runs are "
        "mostly slower than predicted.",
    ]


def _cheapest(plan: Plan) -> list[str]:
    within = f" within {plan.settings.days:g} days" if plan.settings.days else ""
    unpriced = dict.fromkeys(
        p.settings["hardware"]
        for p, e in zip(plan.points, plan.economics, strict=True)
        if e.cost is None
    )
    cure = (
        [f"No cost for {', '.join(unpriced)}: give `plan.price_per_chip_hour`."] if unpriced else []
    )
    if plan.cheapest is not None:
        return [_answer(plan, f"Cheapest{within}", plan.cheapest), *cure]
    if (frugal := plan.fewest_chip_hours) is None:
        return [f"Nothing finishes{within}. The fastest is nearest: try more chips.", *cure]
    return [
        _answer(plan, f"Fewest chip-hours{within}", frugal),
        *cure,
    ]


def _duration(seconds: float) -> str:
    if seconds < 3600:
        return seconds_text(seconds)
    return (
        f"{seconds / DAY_SECONDS:,.1f} days"
        if seconds >= DAY_SECONDS
        else f"{seconds / 3600:.1f} h"
    )


def _money(amount: float) -> str:
    return f"{amount:,.0f}" if amount >= 100 else f"{amount:.3g}"


def _table(plan: Plan, numbers: list[int], caption: str) -> Table:
    headers = [
        "Hardware",
        "Configuration",
        "Chips",
        "Step",
        "Tokens/s",
        "MFU",
        "Memory",
        "To train",
        "Cost",
        "Fit",
        "",
    ]
    rows, fastest = [], plan.recommended
    for number in numbers:
        point, economics = plan.points[number], plan.economics[number]
        rows.append(
            [
                point.settings["hardware"],
                _configuration(point.settings),
                f"{economics.chips:,}",
                seconds_text(point.result.step_seconds),
                f"{economics.tokens_per_second:,.0f}" if economics.tokens_per_second else "",
                f"{economics.mfu:.0%}",
                bytes_text(point.result.peak_memory_bytes),
                _duration(economics.train_seconds) if economics.train_seconds else "",
                "" if economics.cost is None else _money(economics.cost),
                fit_text(point),
                marks(point, number == fastest),
            ]
        )
    return Table(
        headers, rows, range(2, 9), numbers.index(fastest) if fastest in numbers else None, caption
    )
