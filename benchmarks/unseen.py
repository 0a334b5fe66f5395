"""The figures that lead docs/accuracy.md: errors on sources that no fit to whole steps has seen."""

import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import held_out
import numpy as np
import ranges
from held_out import predicted_seconds, spec_of
from published import MEGATRON_FRAMEWORKS, XLA_FRAMEWORKS, Step

from rows import Comparison

RULE_MFU = 0.4
LARGE_CHANGE = 0.1
_ANCHORS = 5


class Group(NamedTuple):
    title: str
    has: Callable[[Step], bool]
    target: dict[str, float]


def _trains(step: Step, frameworks: tuple[str, ...]) -> bool:
    return spec_of(step).task == "train" and step.framework.startswith(frameworks)


GROUPS = (
    Group("Training with XLA", lambda x: _trains(x, XLA_FRAMEWORKS), {"median": 9, "90th": 20}),
    Group(
        "Training with Megatron or NeMo, dense",
        lambda x: _trains(x, MEGATRON_FRAMEWORKS) and spec_of(x).experts == 1,
        {"median": 12},
    ),
    Group(
        "Training with Megatron or NeMo, experts",
        lambda x: _trains(x, MEGATRON_FRAMEWORKS) and spec_of(x).experts > 1,
        {},
    ),
    Group("Decoding", lambda x: spec_of(x).task == "decode", {"median": 15}),
    Group("Prefill", lambda x: spec_of(x).task == "prefill", {}),
    Group("Training with llm-foundry", lambda x: x.framework == "llm-foundry", {}),
    Group("torchtitan, which is not modelled", lambda x: x.framework == "torchtitan", {}),
    Group("nanotron, which is not modelled", lambda x: x.framework == "nanotron", {}),
)


class StepRow(NamedTuple):
    errors: Comparison
    steps: int
    sources: int
    inside: float
    """The share of the steps that a range from the other sources holds."""
    by_rule: Comparison | None


def _by_rule(step: Step) -> float:
    rate = RULE_MFU * step.hardware.chip.matmul.bf16 * step.predicted.devices
    return spec_of(step).model_flops / rate


def step_rows(folder: Path) -> Iterator[StepRow]:
    for title, has, target in GROUPS:
        steps = list(filter(has, held_out.steps(folder)))
        pairs = [(predicted_seconds(folder, step), step.seconds) for step in steps]
        rule = Comparison(title, [(_by_rule(step), step.seconds) for step in steps])
        yield StepRow(
            Comparison(title, pairs, target),
            len(steps),
            len({step.source for step in steps}),
            _inside(folder, [ranges.step_miss(folder, step) for step in steps]),
            rule if spec_of(steps[0]).task == "train" else None,
        )
    misses = [miss for each in ranges.anchored_misses(folder).values() for miss in _thinned(each)]
    title = "Any modelled step, calibrated to one other of its stack"
    yield StepRow(
        Comparison(title, [(1, math.exp(miss.size)) for miss in misses], {"median": 5}),
        len(misses) // _ANCHORS,
        len({miss.source for miss in misses}),
        _inside(folder, misses, is_anchored=True),
        None,
    )


def _thinned(misses: list[ranges.Miss]) -> list[ranges.Miss]:
    """Give each step as many anchors, spread over its stack, so that all steps count alike."""
    return [misses[number * len(misses) // _ANCHORS] for number in range(_ANCHORS)]


def _inside(folder: Path, misses: Sequence[ranges.Miss], is_anchored: bool = False) -> float:
    return float(np.mean([ranges.is_inside(folder, miss, is_anchored) for miss in misses]))


def steps_table(rows: Sequence[StepRow]) -> str:
    def errors(comparison: Comparison | None) -> str:
        figures = comparison.figures if comparison else None
        return f"{figures['median']:.0f}% / {figures['90th']:.0f}%" if figures else ""

    text = "| Steps | Count | Sources | Error | Bias | In range | Error at 40% MFU |\n"
    text += "| --- | --: | --: | --: | --: | --: | --: |\n"
    for row in rows:
        cells = [row.errors.title, row.steps, row.sources, errors(row.errors)]
        cells += [f"{round(row.errors.figures['bias']):+}%", f"{row.inside:.0%}"]
        text += f"| {' | '.join(map(str, cells))} | {errors(row.by_rule)} |\n"
    return text


class Score(NamedTuple):
    """A figure in percent, of which more is better unless it has a `most`."""

    title: str
    value: float
    cases: int
    least: float = 0
    most: float = math.inf

    @property
    def shortfall(self) -> float:
        """The figure, turned so that less is better."""
        return self.value if self.most < math.inf else round(100 - self.value, 1)

    @property
    def is_met(self) -> bool:
        return self.least <= self.value <= self.most


def scores(folder: Path) -> list[Score]:
    def share(title: str, found: Sequence[bool], least: float) -> Score:
        return Score(title, round(100 * float(np.mean(found)), 1), len(found), least)

    misses = [ranges.step_miss(folder, step) for step in ranges.fair_steps(folder)]
    changes = ranges.timed_changes(folder)
    judged = [(change, ranges.judgement(folder, change)) for change in changes]
    gain_miss = sum(abs(change.predicted - change.measured) for change in changes)
    no_change_miss = sum(abs(1 - change.measured) for change in changes)
    return [
        share(
            "Modelled steps inside their range", [ranges.is_inside(folder, x) for x in misses], 90
        ),
        share(
            "Verdicts other than `unsure` that are right",
            [
                (x.measured > 1) == (y.verdict == "faster")
                for x, y in judged
                if y.verdict != "unsure"
            ],
            85,
        ),
        share(
            "Changes of 10% or more that get such a verdict",
            [y.verdict != "unsure" for x, y in judged if abs(x.measured - 1) >= LARGE_CHANGE],
            50,
        ),
        share(
            "Speed-ups inside their range",
            [y.speedup_range[0] <= x.measured <= y.speedup_range[1] for x, y in judged],
            0,
        ),
        Score(
            "The mean miss of a gain, as a share of that of expecting no change",
            round(100 * gain_miss / no_change_miss, 1),
            len(changes),
            most=70,
        ),
        share(
            "Modelled steps, all of which ran, that are said to fit or be tight",
            [step.predicted.fit != "does not fit" for step in ranges.fair_steps(folder)],
            0,
        ),
    ]


def scores_table(found: Sequence[Score]) -> str:
    rows = (f"| {score.title} | {score.value:.0f}% | {score.cases} |\n" for score in found)
    return "| Ranges, verdicts and fit | | Of |\n| --- | --: | --: |\n" + "".join(rows)


def targets(rows: Sequence[StepRow], found: Sequence[Score]) -> Iterator[str]:
    for row in rows:
        for key, limit in row.errors.target.items():
            value = row.errors.figures[key]
            outcome = "met" if value <= limit else "MISSED"
            yield f"{row.errors.title}: {key} {value}%, against at most {limit}%: {outcome}"
    for score in found:
        if score.least or score.most < math.inf:
            limit = f"at least {score.least}" if score.least else f"at most {score.most}"
            outcome = "met" if score.is_met else "MISSED"
            yield f"{score.title}: {score.value}%, against {limit}%: {outcome}"


def comparisons(folder: Path) -> Iterator[Comparison]:
    return (row.errors for row in step_rows(folder))


def _widths_table(rows: dict[str, dict[str, tuple[float, float]]]) -> str:
    kinds = list(next(iter(rows.values())))
    lines = [["", *kinds], ["---"] * (len(kinds) + 1)]
    for heading, widths in rows.items():
        cells = (
            f"{math.expm1(-low):+.0%} to {math.expm1(high):+.0%}" for low, high in widths.values()
        )
        lines.append([heading, *cells])
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def tables(folder: Path) -> dict[str, str]:
    """Give the page's tables, by the names of their places in it."""
    speedups = {kind: (x, x) for kind, x in ranges.speedup_widths(folder, None).items()}
    return {
        "steps": steps_table(list(step_rows(folder))),
        "scores": scores_table(scores(folder)),
        "step widths": _widths_table(
            {
                "Stock": ranges.step_widths(folder, None),
                "Calibrated": ranges.anchored_widths(folder, None),
            }
        ),
        "speed-up widths": _widths_table({"Speed-up": speedups}),
    }


def report(folder: Path) -> str:
    return "\n".join([*tables(folder).values(), *targets(list(step_rows(folder)), scores(folder))])
