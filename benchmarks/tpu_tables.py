"""Splash attention and Pallas ragged dots against Tokamax's timings on TPUs.

usage: tpu_tables.py DATA_FOLDER    prints the figures that the presets mark [kernels]

Each timing is costed as a Pallas call. The fit sees every other shape, in all its directions and
masks, so the other shapes are a fair test.
"""

import json
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

import hlosim
import measurements as data
from hlosim.reports.summaries.calibration import figure_text
from hlosim.sim.calibration import fitting
from hlosim.sim.calibration.samples import Predictor, TimedKernel
from hlosim.sim.costs.kernel_work import work_of
from hlosim.sim.costs.roofline import roofline
from hlosim.sim.hardware.files import load_hardware
from rows import Comparison

TARGET = {"median": 20.0, "bias": 10.0}
_LEAST_TIMINGS = 10
"""With fewer, as on v5e, only the rate is fitted."""


class Table(NamedTuple):
    title: str
    implementation: str
    shape_columns: list[str]
    keys: list[str]


TABLES = {
    "attention": Table(
        "splash attention",
        "splash",
        ["head_dim", "queries", "batch"],
        [
            *("attention_efficiency", "attention_backward_speed"),
            *("pallas.block_latency", "pallas.masked_block_cost"),
        ],
    ),
    "ragged_dot": Table(
        "Pallas ragged dots",
        "pallas",
        ["short_side", "long_side", "rows", "groups"],
        ["grouped_speed", "grouped_half_rows", "pallas.weight_gradient_speed"],
    ),
}


def _call(name: str, operands: list[str], result: str, row: dict[str, Any]) -> TimedKernel:
    cost = {"flops": str(row["flops"]), "bytes_accessed": str(row["bytes"])}
    lines = [f"p{number} = {shape} parameter({number})" for number, shape in enumerate(operands)]
    lines.append(
        f"{name} = {result} custom-call({', '.join(f'p{n}' for n in range(len(operands)))}), "
        'custom_call_target="tpu_custom_call", '
        f"backend_config={json.dumps({'custom_call_config': {'cost_estimate': cost}})}"
    )
    body = "\n".join(lines)
    work = work_of(hlosim.parse(f"HloModule timed\nENTRY main {{\n{body}\n}}").entry.root)
    assert work
    return TimedKernel(work, row["seconds"])


def _attention(row: dict[str, Any]) -> TimedKernel:
    def array(heads: str, length: str, width: str) -> str:
        return f"{row['dtype']}[{row['batch']},{row[heads]},{row[length]},{row[width]}]"

    context = array("heads", "queries", "value_dim")
    inputs = [array("heads", "queries", "head_dim")]
    inputs += [array("kv_heads", "keys", width) for width in ("head_dim", "value_dim")]
    if row["kind"].endswith("forward"):
        return _call("splash_mha_fwd", inputs, context, row)
    return _call("splash_mha_dkv", [*inputs, context], f"({', '.join(inputs)})", row)


def _ragged_dot(row: dict[str, Any]) -> TimedKernel:
    outer = f"{row['groups']},{row['k']}" if row["kind"].endswith("gradient") else row["rows"]
    return _call("gmm", [row["lhs"], row["rhs"]], f"bf16[{outer},{row['n']}]", row)


@cache
def halves(folder: Path, name: str) -> dict[str, tuple[list[TimedKernel], list[TimedKernel]]]:
    """Give each chip's kernels that are fitted, and those that are held out."""
    table, describe = TABLES[name], _attention if name == "attention" else _ragged_dot
    rows = pd.read_csv(folder / "timed" / f"tpu_{name}.csv.gz")
    rows = rows[rows["implementation"].str.startswith(table.implementation)]
    if name == "ragged_dot":
        sides = rows[["k", "n"]]
        rows = rows.assign(short_side=sides.min(axis=1), long_side=sides.max(axis=1))
    found = {}
    for chip, own in rows.groupby("chip"):
        parity = own.groupby(table.shape_columns).ngroup() % 2
        fitted, held_out = (list(map(describe, data.records(own[parity == n]))) for n in (0, 1))
        found[str(chip)] = fitted, held_out
    return found


def vector_efficiency(folder: Path) -> float:
    """Give the share of 7x's vector peak that vLLM's loop fusions reach, launch and loads included.

    A short kernel is mostly its launch.
    """
    rows = pd.read_csv(folder / "timed" / "7x_vllm_instructions.csv.gz")
    rows = rows.query("kind == 'loop fusion' and flops > 0 and seconds > 5e-6")
    return float((rows["flops"] / rows["seconds"]).median()) / load_hardware("7x").chip.vector


def comparisons(folder: Path) -> Iterator[Comparison]:
    for name, table in TABLES.items():
        for preset, (_, held_out) in halves(folder, name).items():
            chip = load_hardware(preset).chip
            pairs = [(roofline(each.work, chip)[0], each.seconds) for each in held_out]
            title = f"Tokamax's {table.title}, {preset}, shapes held out"
            yield Comparison(title, pairs, TARGET)


def main(folder: Path) -> None:
    for name, table in TABLES.items():
        for preset, (fitted, _) in halves(folder, name).items():
            predictor = Predictor(load_hardware(preset), fitted)
            keys = table.keys if len(fitted) >= _LEAST_TIMINGS else table.keys[:1]
            for key, value in fitting.fit([predictor], [f"chip.{key}" for key in keys]).items():
                print(preset, key, figure_text(key, value), flush=True)
    print(f"7x chip.vector_efficiency {vector_efficiency(folder):.3g}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
