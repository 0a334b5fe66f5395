"""The table in docs/accuracy.md: hlosim's stock presets against measurements and XLA.

usage: accuracy.py DATA_FOLDER [--check | --write | --only PART...]

--check fails if a figure is worse than the page says. --write brings the page up to date.
"""

import argparse
import re
import sys
from itertools import cycle
from pathlib import Path
from textwrap import shorten

import fitting_runs
import matmul_tables
import megatron_steps
import numpy as np
import runtime
import small_programs
import tpu_tables
import training_steps
from matplotlib.figure import Figure

import comparisons
import generated
import kernels
import recompiled
import timed
from hlosim.sim.analysis import uncertainty
from rows import Comparison

HEADINGS = {
    timed: "Whole programs against their own timed runs",
    generated: "Published training steps",
    training_steps: "Other training steps",
    megatron_steps: "Megatron's steps",
    fitting_runs: "Whether runs that ran are said to fit",
    recompiled: "The estimate against the real compilers",
    small_programs: "Small programs of many kinds",
    kernels: "GPU kernels",
    matmul_tables: "Matmuls, attention and experts",
    tpu_tables: "TPU attention and ragged dots",
    runtime: "Overlap, and RCCL",
    comparisons: "Memory, collectives and the rest",
}
PARTS = {each.__name__: each for each in HEADINGS}
PAGE = Path(__file__).parent.parent / "docs" / "accuracy.md"
TABLE = re.compile(r"(?<=<!-- table -->\n).*?(?=<!-- end -->)", re.DOTALL)
RUNS = re.compile(r"(?<=<!-- runs -->\n).*?(?=<!-- end -->)", re.DOTALL)
COVERAGE = re.compile(r"(?<=<!-- coverage -->\n).*?(?=<!-- end -->)", re.DOTALL)
LEAST_COVERAGE = 0.9
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#555555")


def row(comparison: Comparison) -> str:
    found = comparison.figures
    target = ", ".join(f"{key} {limit:g}%" for key, limit in comparison.target.items())
    is_met = all(abs(found[key]) <= limit for key, limit in comparison.target.items())
    cells = [
        *(f"{found[key]:.1f}%" for key in ("median", "90th", "worst")),
        f"{found['bias']:+.1f}%",
    ]
    verdict = "" if not target else "met" if is_met else "**missed**"
    cells = [comparison.title, str(len(comparison.errors)), *cells, target, verdict]
    return f"| {' | '.join(cells)} |\n"


def table(everything: list[Comparison]) -> str:
    head = "| Against | Cases | Median | 90th | Worst | Bias | Target | |\n"
    head += "| --- | --: | --: | --: | --: | --: | --- | --- |\n"
    return head + "".join(map(row, everything))


def ranges_held(everything: list[Comparison]) -> dict[tuple[float, float], bool]:
    """Say of each timed step, once however many rows have it, whether its range held it."""
    return {
        pair: is_held
        for each in everything
        for pair, is_held in zip(each.pairs, each.held, strict=False)
    }


def coverage_text(everything: list[Comparison]) -> str:
    held = ranges_held(everything)
    low, high = np.median(
        [
            np.divide(ends, predicted)
            for each in everything
            for ends, predicted in zip(each.ranges, each.predicted, strict=False)
        ],
        axis=0,
    )
    return (
        f"The range holds {sum(held.values())} of the {len(held)} timed steps above "
        f"({np.mean(list(held.values())):.0%}). The median one is from {low - 1:+.0%} to "
        f"{high - 1:+.0%} of the prediction.\n"
    )


def runs_table(folder: Path) -> str:
    text = (
        "| Model | Hardware | Sequence | Batch | Published | Predicted | Error | Predicted fit |\n"
    )
    text += "| --- | --- | --: | --: | --: | --: | --: | --- |\n"
    for run in generated.published_runs(folder):
        spec, result = run.spec, run.predicted
        times = [
            f"{run.seconds:.2f} s",
            f"{result.step_seconds:.2f} s",
            f"{result.step_seconds / run.seconds - 1:+.0%}",
        ]
        cells = [spec.model, run.hardware, spec.sequence, spec.batch, *times, result.fit]
        text += f"| {' | '.join(map(str, cells))} |\n"
    return text


def regressions(everything: list[Comparison], published: str) -> list[str]:
    lines = (line for line in published.splitlines() if "% |" in line)
    rows = ([cell.strip() for cell in line.split("|")] for line in lines)
    old = {cells[1]: [float(cell.rstrip("%")) for cell in cells[3:6]] for cells in rows}
    found = [f"{title}: no longer computed" for title in old.keys() - {c.title for c in everything}]
    for each in everything:
        now = each.figures
        for key, before in zip(
            ("median", "90th", "worst"), old.get(each.title, [0.0] * 3), strict=True
        ):
            if now[key] > before:
                found.append(f"{each.title}: the {key} was {before}% and is {now[key]}%")
        if each.covered_by and now["90th"] > 100 * getattr(uncertainty, each.covered_by):
            found.append(
                f"{each.title}: its 90th percentile is above uncertainty.{each.covered_by}"
            )
    if np.mean(list(ranges_held(everything).values())) < LEAST_COVERAGE:
        found.append(f"Too few ranges hold. {coverage_text(everything)}")
    return found


def plot(everything: list[Comparison], path: Path) -> None:
    figure = Figure(figsize=(17, 6), layout="constrained")
    panels = {"Whole steps": "s", "Kernels": "s", "Collectives": "s", "Peak memory": "bytes"}
    for axes, (panel, unit) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
        chosen = [each for each in everything if each.panel == panel]
        for each, colour in zip(chosen, cycle(COLOURS), strict=False):
            size = 8 if len(each.errors) > 30 else 24
            axes.scatter(
                each.measured,
                each.predicted,
                s=size,
                color=colour,
                alpha=0.7,
                label=shorten(each.title.replace("`", ""), 60),
            )
        ends = np.array(
            [min(min(c.measured) for c in chosen) / 1.5, max(max(c.measured) for c in chosen) * 1.5]
        )
        axes.fill_between(
            ends, ends * 0.75, ends * 1.25, color="#999", alpha=0.25, linewidth=0, zorder=0
        )
        axes.set(xscale="log", yscale="log", title=f"{panel} (band: 25% either way)")
        axes.set(xlabel=f"Reference ({unit})", ylabel=f"Predicted ({unit})")
        axes.legend(loc="upper left", bbox_to_anchor=(0, -0.15), frameon=False, fontsize=8)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--check", action="store_true")
    mode.add_argument("--write", action="store_true")
    mode.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    arguments = parser.parse_args()
    if not (arguments.data / "measurements").is_dir():
        parser.error(f"{arguments.data} has no `measurements` folder.")
    parts = {
        HEADINGS[PARTS[name]]: list(PARTS[name].comparisons(arguments.data))
        for name in arguments.only
    }
    everything = [row for rows in parts.values() for row in rows]
    tables = "".join(f"\n### {heading}\n\n{table(rows)}" for heading, rows in parts.items())
    print(tables)
    if ranges_held(everything):
        print(coverage_text(everything))
    if arguments.write:
        page = TABLE.sub(lambda _: tables, PAGE.read_text(), count=1)  # an empty one matches twice
        page = COVERAGE.sub(lambda _: coverage_text(everything), page)
        PAGE.write_text(RUNS.sub(lambda _: runs_table(arguments.data), page))
        plot(everything, PAGE.with_suffix(".png"))
    if arguments.check:
        sys.exit("\n".join(regressions(everything, TABLE.findall(PAGE.read_text())[0])) or None)


if __name__ == "__main__":
    main()
