"""What a capacity plan says: its answers, and the fastest point of each cluster."""

from collections import defaultdict
from typing import Any

from hlosim.hlo.support.units import bytes_text
from hlosim.reports.summaries.cells import Cell, bytes_cell, count_cell, seconds_cell, share_cell
from hlosim.reports.summaries.summary import (
    Summary,
    Table,
    amounts,
    finished_by,
    host_shortfall,
    lower_bound_lines,
    memory_verdict,
    step_cell,
)
from hlosim.reports.summaries.sweeps import (
    failure_lines,
    fit_text,
    marks,
    none_within_budget,
    shared_assumptions,
)
from hlosim.reports.text import number_text, short_key, value_text, yaml_text
from hlosim.scenarios.models.transformer import mesh_text
from hlosim.scenarios.studies.planning.plans import DAY_SECONDS, NEAR_EQUAL, Plan, RuledOut
from hlosim.scenarios.studies.sweeps import Point

_CHOICES = {
    "accumulation": "accumulation {}",
    "pipeline": "{}",
    "virtual_stages": "{} virtual stages",
    "pad_layers": "padded layers",
    "microbatches": "{} microbatches",
    "context": "{} context",
    "sequence_parallel": "sequence parallel",
    "shard_optimizer": "sharded optimiser",
    "loss_chunks": "loss in {} chunks",
}
"""The label of each setting that the planner searches. One that is off, or is 1, is omitted."""
_OWN_KEYS = ("hardware", "chips", "mesh", "remat", *_CHOICES)


def summarise_plan(plan: Plan, every_point: bool = False) -> Summary:
    answers = [plan.recommended, plan.fewest_chips, plan.cheapest]
    listed = (*plan.best_of_each_cluster, *answers, plan.faster_but_tight)
    shown = sorted({n for n in listed if n is not None})
    is_priced = any(each.cost is not None for each in plan.economics)
    caption = (
        f"The best on each cluster, {'with the cost of' if is_priced else 'for'} {plan.work}. "
        "> fastest; * no other point is both faster and cheaper"
        f"{'' if is_priced else ' in chip-hours'}."
    )
    if every_point:
        caption += (
            f" Points simulated: {plan.effort.simulated:,}; pruned as too large or too slow: "
            f"{plan.effort.pruned:,}."
        )
    tables = [_table(plan, shown, caption, "The best on each cluster", every_point)]
    if every_point:
        caption = f"Every point. Those within {NEAR_EQUAL:.0%} on one cluster are listed once."
        tables.append(_table(plan, sorted(set(plan.listed_under)), caption, "Every point"))
    verdict = [
        *_verdict(plan),
        *lower_bound_lines(point.result for point in plan.points),
        *failure_lines(plan.sweep),
        *_ruled_out_lines(plan, every_point),
        *plan.sweep.notes,
    ]
    assumptions = _assumptions_of_answers(plan)
    if (goodput := plan.settings.goodput) < 1:
        assumptions.append(f"Steps take {100 * goodput:g}% of the time, as `plan.goodput` says.")
    elif plan.settings.tokens:
        assumptions.append(
            "Time to train is steps alone: no start-up, checkpoints, input stalls or failures. "
            "Allow for those with `plan.goodput`."
        )
    if plan.effort.passed_over:
        assumptions.append(
            f"At least {plan.effort.passed_over:,} points that no bound rules out were passed "
            "over, as they were forecast to gain little or not to fit. `plan.thorough: true` "
            "simulates them."
        )
    compilers = "; ".join(dict.fromkeys(finished_by(point.result) for point in plan.points))
    title = f"{plan.sweep.name} ({compilers})" if compilers else plan.sweep.name
    scenarios = _scenarios_to_rerun(plan) if every_point else {}
    return Summary(title, verdict, tables, assumptions, scenarios)


def _assumptions_of_answers(plan: Plan) -> list[str]:
    answers = {
        "the fastest": plan.recommended,
        "the fewest chips": plan.fewest_chips,
        "the cheapest": plan.cheapest,
        "the nearest": plan.nearest,
    }
    numbers = {name: number for name, number in answers.items() if number is not None}

    def named(some: list[Point]) -> str:
        return " and ".join(name for name, n in numbers.items() if plan.points[n] in some)

    return shared_assumptions([plan.points[n] for n in dict.fromkeys(numbers.values())], named)


def _scenarios_to_rerun(plan: Plan) -> dict[str, str]:
    chosen = {plan.cheapest: "cheapest", plan.recommended: "fastest"}
    return {
        f"The {name} point as a scenario, for hlosim run": yaml_text(plan.scenarios[number])
        for number, name in chosen.items()
        if number is not None
    }


def _ruled_out_lines(plan: Plan, in_full: bool) -> list[str]:
    if in_full or not plan.ruled_out:
        return [_why_ruled_out(plan, cluster) for cluster in plan.ruled_out]
    clusters = dict.fromkeys(
        f"{each.chips:,} {each.hardware}{' (host memory is short)' if _lacks_host(each) else ''}"
        for each in plan.ruled_out
    )
    return [f"Ruled out for lack of memory: {'; '.join(clusters)}."]


def _lacks_host(cluster: RuledOut) -> bool:
    capacity = cluster.host_memory_capacity_bytes
    return capacity is not None and cluster.needed_host_bytes > capacity


def _why_ruled_out(plan: Plan, cluster: RuledOut) -> str:
    sentences = [f"Ruled out: {cluster.chips:,} {cluster.hardware}."]
    if not _holds_the_nearest(plan, cluster):
        needs = f"{'at least ' if cluster.is_bound else ''}{bytes_text(cluster.needed_bytes)}"
        room = bytes_text(cluster.budget_bytes or cluster.memory_capacity_bytes)
        smallest = _configuration(cluster.settings)
        sentences.append(
            f"{f'The smallest point ({smallest})' if smallest else 'It'} needs {needs} of "
            f"{'a budget of ' if cluster.budget_bytes else ''}{room}: "
            f"{amounts(cluster.bytes_by_kind)}."
        )
        if _lacks_host(cluster):
            capacity = cluster.host_memory_capacity_bytes or 0
            sentences.append(f"Its {host_shortfall(cluster.needed_host_bytes, capacity)}.")
    sentences += [
        f"With `weights_dtype: {dtype}`, which the search does not try, the state of its smallest "
        f"point would be {bytes_text(saved)} less."
        for dtype, saved in cluster.saved_bytes_by_weights_dtype.items()
    ]
    if considered := "; ".join(
        f"{key} {', '.join(map(_choice_text, values))}"
        for key, values in cluster.considered.items()
    ):
        sentences.append(
            f"Points simulated: {cluster.simulated:,}. Considered, by a bound or the forecast if "
            f"not simulated: {considered}."
        )
    return " ".join(sentences)


def _holds_the_nearest(plan: Plan, cluster: RuledOut) -> bool:
    """Say whether the cluster's smallest point is the one that "Nothing fits" has described."""
    if plan.nearest is None:
        return False
    return plan.points[plan.nearest].settings == cluster.settings | {"chips": cluster.chips}


def _choice_text(value: Any) -> str:
    if isinstance(value, dict):
        return " and ".join(f"{verb} {value_text(names)}" for verb, names in value.items())
    return value_text(value)


def _configuration(settings: dict[str, Any]) -> str:
    parts = [mesh_text(settings["mesh"])] if "mesh" in settings else []
    parts += [f"remat {_choice_text(settings['remat'])}"] if "remat" in settings else []
    parts += [
        text.format(value)
        for key, text in _CHOICES.items()
        if (value := settings.get(key)) and (value is True or value != 1)
    ]
    swept = [key for key in settings if key not in _OWN_KEYS]
    return ", ".join(
        [*parts, *(f"{short_key(key, swept)}={value_text(settings[key])}" for key in swept)]
    )


def _layout(settings: dict[str, Any]) -> str:
    """Give the mesh and what was swept, without the finer choices."""
    return _configuration({k: v for k, v in settings.items() if k not in ("remat", *_CHOICES)})


def point_text(plan: Plan, number: int) -> str:
    settings = plan.points[number].settings
    configuration = _configuration(settings)
    cluster = f"{settings['chips']:,} {settings['hardware']}"
    return f"{cluster} ({configuration})" if configuration else cluster


def _answers(plan: Plan, questions: dict[str, int | None]) -> list[str]:
    """Give each point in full only for the first question that it answers."""
    lines, first_asked = [], dict[int, str]()
    for question, number in questions.items():
        if number is not None:
            first = first_asked.setdefault(number, question)
            is_new = first == question
            answer = _answer(plan, number) if is_new else f"the same as the {first.lower()}"
            lines.append(f"{question}: {answer}.")
    return lines


def _answer(plan: Plan, number: int) -> str:
    result, economics = plan.points[number].result, plan.economics[number]
    facts = [f"{step_cell(result)} a step"]
    if economics.train_seconds:
        facts.append(f"{duration_cell(economics.train_seconds)} in all")
    if economics.cost is not None:
        work = "" if economics.train_seconds else f" for {plan.work}"
        facts.append(f"costing {money_cell(economics.cost)}{work}")
    if result.fit == "tight":
        peak, capacity = map(bytes_text, (result.peak_memory_bytes, result.memory_capacity_bytes))
        facts.append(f"memory is tight at {peak} of {capacity}")
    if result.host_bytes:
        facts.append(f"needing {bytes_text(result.host_bytes)} of host memory for each device")
    return f"{point_text(plan, number)}: {', '.join(facts)}"


def _verdict(plan: Plan) -> list[str]:
    if (nearest := plan.nearest_to_budget) is not None:
        return none_within_budget(plan.points[nearest], point_text(plan, nearest))
    if plan.nearest is None and not plan.sweep.compares_like_with_like:
        return ["These points do different work, so none is recommended."]
    if plan.recommended is None or plan.fewest_chips is None:
        result = plan.points[nearest := plan.nearest or 0].result
        may_narrow = any(cluster.saved_bytes_by_weights_dtype for cluster in plan.ruled_out)
        return [
            f"Nothing fits. The nearest is {point_text(plan, nearest)}.",
            f"Its peak memory is {memory_verdict(result)}. At the peak: "
            f"{amounts(result.memory.peak_bytes_by_kind)}.",
            "Try more chips, or "
            + ("less offloading" if result.is_short_of_host_memory else "chips with more memory")
            + (", or a narrower `weights_dtype`." if may_narrow else "."),
        ]
    result = plan.points[plan.recommended].result
    low, high = (limit / result.step_seconds - 1 for limit in result.step_seconds_range)
    within = f" within {plan.settings.days:g} days" if plan.settings.days else ""
    questions = {
        "Fastest": plan.recommended,
        "Faster, but tight": plan.faster_but_tight,
        "Fewest chips that fit": plan.fewest_chips,
        f"Cheapest{within}": plan.cheapest,
        f"Fewest chip-hours{within}": plan.fewest_chip_hours if plan.cheapest is None else None,
    }
    errors = f"Known errors allow times and costs from {low:+z.0%} to {high:+z.0%}."
    too_slow = f"Nothing finishes{within}. The fastest is nearest: try more chips."
    return [
        *_answers(plan, questions),
        *([too_slow] if plan.fewest_chip_hours is None else []),
        *_missing_prices(plan),
        *([] if result.is_lower_bound else [errors]),
        *_too_close(plan, "fastest", "slower", plan.close_to("recommended")),
        *_too_close(plan, "cheapest", "dearer", plan.close_to("cheapest")),
    ]


def _too_close(plan: Plan, answer: str, worse: str, gaps: dict[int, float]) -> list[str]:
    """Name the closest rival of an answer, and the closest on each other hardware."""
    rivals: dict[str, int] = {}
    for number in gaps:
        rivals.setdefault(plan.points[number].settings["hardware"], number)
    named = "; ".join(f"{point_text(plan, n)}, {gaps[n]:.0%} {worse}" for n in rivals.values())
    return [f"Closer to the {answer} than the known error: {named}."] if named else []


def _missing_prices(plan: Plan) -> list[str]:
    unpriced = dict.fromkeys(
        p.settings["hardware"]
        for p, e in zip(plan.points, plan.economics, strict=True)
        if e.cost is None
    )
    if not unpriced:
        return []
    return [f"No cost for {', '.join(unpriced)}: give `plan.price_per_chip_hour`."]


def duration_cell(seconds: float) -> Cell:
    if seconds >= DAY_SECONDS:
        return Cell(f"{seconds / DAY_SECONDS:,.1f} days", seconds)
    return Cell(f"{seconds / 3600:.1f} h", seconds) if seconds >= 3600 else seconds_cell(seconds)


def money_cell(amount: float) -> Cell:
    return count_cell(amount) if amount >= 100 else Cell(number_text(amount), amount)


def _table(
    plan: Plan, numbers: list[int], caption: str, section: str, in_full: bool = True
) -> Table:
    utilisation = "MFU" if plan.points[0].result.model_flops else "Hardware utilisation"
    headers = [
        "Hardware",
        "Configuration" if in_full else "Layout",
        "Chips",
        "Step",
        "Tokens/s",
        utilisation,
        "Memory",
    ]
    headers += ["To train", "Cost", "Fit", ""]
    rows, fastest, alike = [], plan.recommended, defaultdict[int, list[int]](list)
    for number, leader in enumerate(plan.listed_under):
        alike[leader] += [number] if number != leader else []
    for number in numbers:
        point, economics = plan.points[number], plan.economics[number]
        others = f" (+{len(alike[number])} near-equal)" if alike[number] else ""
        rows.append(
            [
                point.settings["hardware"],
                _configuration(point.settings) + others if in_full else _layout(point.settings),
                count_cell(economics.chips),
                step_cell(point.result),
                count_cell(economics.tokens_per_second) if economics.tokens_per_second else "",
                share_cell(economics.mfu, ".0%"),
                bytes_cell(point.result.peak_memory_bytes),
                duration_cell(economics.train_seconds) if economics.train_seconds else "",
                "" if economics.cost is None else money_cell(economics.cost),
                fit_text(point),
                marks(point, number == fastest),
            ]
        )
    highlighted = numbers.index(fastest) if fastest in numbers else None
    scenarios = [
        {point_text(plan, n): plan.scenarios[n] for n in (number, *alike[number])}
        for number in numbers
    ]
    answers = (plan.cheapest, plan.fewest_chips, plan.faster_but_tight)
    foremost = [numbers.index(number) for number in answers if number in numbers]
    foremost += sorted(
        range(len(numbers)), key=lambda n: plan.points[numbers[n]].result.step_seconds
    )
    minor = ["Tokens/s", utilisation, "Memory"]
    return Table(headers, rows, highlighted, caption, section, scenarios, foremost, minor)
