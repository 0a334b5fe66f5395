"""hlosim's stock presets against measurements and XLA, with each row's target.

usage: accuracy.py DATA_FOLDER [--check | --write] [--only PART...]

--check fails if a figure is worse than accuracy.json records, or if the widths of ranges are out of
date. --write brings that record, the widths and docs/accuracy.md up to date.
"""

import argparse
import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import fitting_runs
import matmul_tables
import megatron_steps
import numpy as np
import ranges
import runtime
import small_programs
import tpu_tables
import training_steps
import unseen
from matplotlib.figure import Figure

import comparisons
import generated
import kernels
import recompiled
import timed
from hlosim.sim.analysis import uncertainty, widths
from rows import Comparison

HEADINGS = {
    unseen: "Published steps, with each source held out",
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
RECORD = Path(__file__).with_suffix(".json")
ON_THE_PAGE = re.compile(
    r"nothing fitted|ResNet|^Tokamax|GEMMs.*H100 and H200|GEMMs.*, B200, held out"
    r"|attention, five GPUs, held out|layers, five GPUs, held out|H100, one by one, held out"
    r"|^nccl-tests.*(other sources|a3mega|host, H200)|^XLA's peak|^The estimate against"
    r"|jax 0.12: the estimate"
)
"""The rows that the manual shows. No figure was fitted to any of them."""
NOISE_POINTS, NOISE_SHARE = 0.2, 0.01
"""What another platform's arithmetic may do to a figure."""
WIDTH_NOISE = 0.005

Record = dict[str, dict[str, dict[str, float]]]
"""The figures of each row of each part."""


def row(comparison: Comparison) -> str:
    found = comparison.figures
    target = ", ".join(f"{key} {limit:g}%" for key, limit in comparison.target.items())
    is_met = all(abs(found[key]) <= limit for key, limit in comparison.target.items())
    cells = [
        comparison.title,
        str(len(comparison.errors)),
        *(f"{found[key]:.1f}%" for key in ("median", "90th", "worst")),
        f"{found['bias']:+.1f}%",
        str(sum(comparison.held)) if comparison.ranges else "",
        f"{target}: {'met' if is_met else 'MISSED'}" if target else "",
    ]
    return f"| {' | '.join(cells)} |\n"


def table(rows: list[Comparison]) -> str:
    head = "| Against | Cases | Median | 90th | Worst | Bias | In range | Target |\n"
    return head + "| --- | --: | --: | --: | --: | --: | --: | --- |\n" + "".join(map(row, rows))


def record_of(parts: dict[str, list[Comparison]], folder: Path) -> Record:
    kept = ("median", "90th", "worst", "bias")
    record: Record = {
        name: {x.title: {"cases": len(x.errors)} | {k: x.figures[k] for k in kept} for x in rows}
        for name, rows in parts.items()
    }
    if "unseen" in parts:
        record["scores"] = {x.title: {"shortfall": x.shortfall} for x in unseen.scores(folder)}
    return record


def regressions(now: Record, recorded: Record) -> Iterator[str]:
    for part, rows in now.items():
        old = recorded.get(part, {})
        yield from (f"{title}: no longer computed" for title in old.keys() - rows.keys())
        yield from (f"{title}: not recorded" for title in rows.keys() - old.keys())
        for title in rows.keys() & old.keys():
            for key in rows[title].keys() - {"cases", "bias"}:
                before, after = old[title][key], rows[title][key]
                if after > before * (1 + NOISE_SHARE) + NOISE_POINTS:
                    yield f"{title}: the {key} was {before}% and is {after}%"


def too_narrow(parts: dict[str, list[Comparison]], folder: Path) -> Iterator[str]:
    for each in (row for rows in parts.values() for row in rows):
        if each.covered_by and each.figures["90th"] > 100 * getattr(uncertainty, each.covered_by):
            yield f"{each.title}: its 90th percentile is above uncertainty.{each.covered_by}"
    if "unseen" in parts:
        tables: list[tuple[dict[str, Any], dict[str, Any]]] = [
            (widths.STEP, ranges.step_widths(folder, None)),
            (widths.ANCHORED, ranges.anchored_widths(folder, None)),
            (widths.SPEEDUP, ranges.speedup_widths(folder, None)),
        ]
        for shipped, derived in tables:
            for kind, width in derived.items():
                if not np.allclose(shipped[kind], width, rtol=0, atol=WIDTH_NOISE):
                    yield f"The width for {kind} is {shipped[kind]}, and the errors give {width}"
        if not (coverage := unseen.scores(folder)[0]).is_met:
            yield f"Too few ranges hold: {coverage.value}%"


def parts_table(record: Record) -> str:
    lines = (
        f"| {title} | {x['cases']} | {x['median']:.0f}% / {x['90th']:.0f}% |\n"
        for part in PARTS
        for title, x in record.get(part, {}).items()
        if ON_THE_PAGE.search(title)
    )
    return "| Against | Cases | Error |\n| --- | --: | --: |\n" + "".join(lines)


def write_page(tables: dict[str, str]) -> None:
    page = PAGE.read_text()
    for name, text in tables.items():
        before, start, rest = page.partition(f"<!-- {name} -->\n")
        page = before + start + text + rest[rest.index("<!-- end -->") :]
    PAGE.write_text(page)


def plot(rows: list[Comparison], path: Path) -> None:
    figure = Figure(figsize=(9, 5), layout="constrained")
    axes = figure.subplots()
    for each in rows:
        axes.scatter(each.measured, each.predicted, s=14, alpha=0.7, label=each.title)
    ends = np.array(axes.dataLim.intervalx) * (0.7, 1.5)
    axes.fill_between(ends, ends * 0.8, ends * 1.2, color="#999", alpha=0.25, linewidth=0, zorder=0)
    axes.set(xscale="log", yscale="log", title="Each source held out (band: 20% either way)")
    axes.set(xlabel="Measured step (s)", ylabel="Predicted step (s)")
    figure.legend(loc="outside right upper", frameon=False, fontsize=8)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--check", action="store_true")
    mode.add_argument("--write", action="store_true")
    arguments = parser.parse_args()
    if not ((folder := arguments.data) / "measurements").is_dir():
        parser.error(f"{folder} has no `measurements` folder.")
    parts = {name: list(PARTS[name].comparisons(folder)) for name in arguments.only}
    for name, rows in parts.items():
        text = unseen.report(folder) if name == "unseen" else table(rows)
        print(f"\n### {HEADINGS[PARTS[name]]}\n\n{text}")
    now, recorded = record_of(parts, folder), json.loads(RECORD.read_text())
    if arguments.write:
        RECORD.write_text(json.dumps(recorded | now, indent=1) + "\n")
        write_page({"parts": parts_table(recorded | now)})
        if "unseen" in parts:
            Path(widths.__file__).write_text(ranges.module_text(folder))
            write_page(unseen.tables(folder))
            plot(parts["unseen"][: len(unseen.GROUPS)], PAGE.with_suffix(".png"))
    if arguments.check:
        sys.exit("\n".join([*regressions(now, recorded), *too_narrow(parts, folder)]) or None)


if __name__ == "__main__":
    main()
