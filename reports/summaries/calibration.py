"""What `hlosim calibrate` says and writes."""

import io
import os
import re
from itertools import groupby
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from hlosim.hlo.support.documents import merged, nested
from hlosim.hlo.support.errors import SettingError
from hlosim.hlo.support.units import bytes_text, seconds_text
from hlosim.reports.ownership import BLANK_SEAL, SEAL, sealed
from hlosim.reports.summaries.cells import Cell, bytes_cell, share_cell
from hlosim.reports.summaries.summary import Detail, Summary, Table
from hlosim.reports.summaries.wrapping import wrapped
from hlosim.sim.calibration import TIME_SCALE, Calibrated
from hlosim.sim.calibration.bandwidths import BusBandwidth
from hlosim.sim.calibration.fitting import figure
from hlosim.sim.hardware.files import YAML_SUFFIXES
from hlosim.sim.hardware.schema import HARDWARE_FORMAT

_LEAST_ERROR = 0.05
"""The least error that a file claims, since a program has sizes that were not timed."""
_NORMAL_DIFFERENCE = 0.1
"""About twice the presets' median error on published nccl-tests runs."""
_MOST_RUNS_JUDGED = 3
_COMMENT_COLUMNS = 98


def figure_text(key: str, value: float) -> str | float:
    if key.endswith(("launch", "latency", "_time", "_gap")):
        return f"{round(value * 1e6, 4):g} us"
    return f"{value / 1e9:g} GB/s" if re.search(r"(?<!relative_)bandwidth$", key) else value


def hardware_text(fitted: Calibrated, path: Path) -> str:
    """Return the text of the hardware file, to be saved at `path`."""
    base = re.sub(r"(?:[:,][^/\\]*)$", "", fitted.base)
    is_file = base.lower().endswith(YAML_SUFFIXES)
    if is_file and Path(base).resolve() == path.resolve():
        raise SettingError(
            f"the new file extends {base}, so it cannot replace it. Choose another --out."
        )
    content: dict[str, Any] = {
        "format": HARDWARE_FORMAT,
        "extends": os.path.relpath(base, path.parent) if is_file else base,
    }
    if not base:
        del content["extends"]
    content = merged(content, fitted.carried)
    errors = {
        f"{kind}_error": max(errors.after[1], errors.held_out[1], _LEAST_ERROR)
        for kind, errors in fitted.errors.items()
        if errors.held_out
    }
    # Timings of kernels and links are fitted without the scale that a whole step gave the base.
    unscaled = {"time_scale": None} if fitted.hardware.calibration.time_scale else {}
    for key, value in fitted.figures.items():
        content = merged(content, nested(key, figure_text(key, value)))
    content["calibration"] = errors | unscaled | content.get("calibration", {})
    YAML().dump(content, text := io.StringIO())
    comments = [*_verdict(fitted), *fitted.assumptions, f"{SEAL}: {BLANK_SEAL}"]
    lines = [line for comment in comments for line in wrapped(_comment(comment), _COMMENT_COLUMNS)]
    heading = "".join(f"# {line}\n" for line in lines)
    return sealed((heading + text.getvalue()).encode()).decode()


def _comment(text: str) -> str:
    """Blank out what would end a YAML comment, since a note may quote the user's file."""
    return "".join(letter if letter.isprintable() else " " for letter in text)


def summarise_calibration(fitted: Calibrated) -> Summary:
    def was(key: str) -> float:
        return float(figure(fitted.hardware, key) or (1 if key == TIME_SCALE else 0))

    rows = [
        [key, *(Cell(str(figure_text(key, x)), x) for x in (was(key), value))]
        for key, value in fitted.figures.items()
    ]
    tables = [Table(["Figure", "Was", "Is"], rows)]
    runs = [list(run) for _, run in groupby(fitted.bandwidths, _run_name)]
    verdict = [*_judgements([run[-1] for run in runs]), *_verdict(fitted)]
    if runs:
        tables.insert(0, _bandwidth_table(runs))
    return Summary(f"{fitted.hardware.name}, calibrated", verdict, tables, fitted.assumptions)


def _run_name(row: BusBandwidth) -> str:
    return f"{row.collective} of {row.ranks} on {row.hardware}"


def _judgements(largest: list[BusBandwidth]) -> list[str]:
    """Judge each run. Of many, count the unusual ones and lead with the worst."""
    if len(largest) <= _MOST_RUNS_JUDGED:
        return list(map(_how_normal, largest))
    worst, *others = sorted(largest, key=lambda row: -abs(row.difference))
    unusual = sum(abs(row.difference) > _NORMAL_DIFFERENCE for row in largest)
    count = (
        f"Runs more than {_NORMAL_DIFFERENCE:.0%} from the expected bandwidth: {unusual:,} of "
        f"{len(largest):,}. The furthest comes first."
    )
    return [count, _how_normal(worst), *(Detail(_how_normal(row)) for row in others)]


def _how_normal(largest: BusBandwidth) -> str:
    """Judge a run by its largest size, where the links count most and latency least."""
    judgement = f"normal (within {_NORMAL_DIFFERENCE:.0%})"
    if abs(largest.difference) > _NORMAL_DIFFERENCE:
        judgement = f"{'slower' if largest.difference < 0 else 'faster'} than expected"
    expected, measured, difference = _bandwidth_cells(largest)
    return (
        f"{_run_name(largest)} is {judgement}: at {bytes_text(largest.size_bytes)} its bus "
        f"bandwidth is {measured}, against an expected {expected} ({difference})."
    )


def _bandwidth_table(runs: list[list[BusBandwidth]]) -> Table:
    rows = [
        [_run_name(row), bytes_cell(row.size_bytes), *_bandwidth_cells(row)]
        for run in runs
        for row in dict.fromkeys((run[0], run[len(run) // 2], run[-1]))
    ]
    caption = "Expected is before the fit, and minus is slower. --json has every size."
    headers = ["Bus bandwidth", "Size", "Expected", "Measured", "Difference"]
    return Table(headers, rows, caption=caption)


def _bandwidth_cells(row: BusBandwidth) -> list[str]:
    rates = (row.expected_bytes_per_second, row.measured_bytes_per_second)
    return [
        *(Cell(f"{rate / 1e9:.4g} GB/s", rate) for rate in rates),
        share_cell(row.difference, "+.1%"),
    ]


def _verdict(fitted: Calibrated) -> list[str]:
    def text(errors: tuple[float, float]) -> str:
        return f"{errors[0]:.1%} / {errors[1]:.1%}"

    if step := fitted.anchor:
        return [
            f"The step was measured at {seconds_text(step.measured_seconds)}. It was predicted at "
            f"{seconds_text(step.before_seconds)}, and now at {seconds_text(step.after_seconds)}.",
            "Runs on this hardware get a narrower range, which is for jobs with the same software.",
        ]
    lines = ["Errors are the median / the 90th percentile."]
    for kind, fit in fitted.errors.items():
        check = (
            f"{text(fit.held_out)} on timings held out"
            if fit.held_out
            else "too few to hold any out"
        )
        lines.append(
            f"{fit.timings} {kind} timings: {text(fit.before)} before, "
            f"{text(fit.after)} remaining; {check}."
        )
    return lines
