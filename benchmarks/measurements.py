"""The published timings and the compiler's estimates in a data folder, as samples.

Rows that their source flags are left out.
"""

import json
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

import hlosim
from hlosim.hlo.analysis.trip_counts import execution_counts
from hlosim.hlo.ir import Module
from hlosim.hlo.ops.devices import count_devices
from hlosim.sim.calibration.collective_names import kind_named
from hlosim.sim.calibration.samples import TimedCollective, TimedKernel, matmul_work
from hlosim.sim.costs.compiler_cycles import timed_instructions
from hlosim.sim.costs.kernel_work import work_of
from hlosim.sim.costs.work import Work
from hlosim.sim.hardware.files import load_hardware

MIB = 2**20


@cache
def table(data: Path, name: str) -> pd.DataFrame:
    rows = pd.read_csv(data / "measurements" / f"{name}.csv")
    return rows[rows["flag"].isna()] if "flag" in rows else rows


def records(rows: pd.DataFrame) -> list[dict[Any, Any]]:
    return rows.to_dict("records")


@cache
def module(path: Path) -> Module:
    return hlosim.load(path)


def facts(path: Path) -> Any:
    return json.loads(path.with_name(path.name.split(".")[0] + ".json").read_text())


def target(path: Path) -> str:
    """Return the hardware that a TPU module of the corpus was compiled for."""
    slices, _, hardware = facts(path)["target"].rpartition("*")
    return f"{hardware},slices={slices}" if slices else str(hardware)


@dataclass(frozen=True)
class TimedMatmul(TimedKernel):
    sizes: tuple[int, ...] = ()


def matmuls(data: Path, device: str, dtype: str = "bf16") -> list[TimedMatmul]:
    rows = table(data, "matmul_xla")
    samples = []
    for row in records(rows[(rows["device"] == device) & rows["dtype"].str.startswith(dtype)]):
        types = re.split("x|->", row["dtype"])
        work = matmul_work(row["b"], row["m"], row["n"], row["k"], types[0], types[-1])
        samples.append(
            TimedMatmul(work, work.flops / row["flops_per_s"], 1, tuple(row[key] for key in "bmnk"))
        )
    return samples


def nccl(data: Path, prefix: str, device: str, least_bytes: int = MIB) -> list[TimedCollective]:
    rows = table(data, "nccl_logs")
    rows = rows[rows["sweep"].str.startswith(prefix) & rows["device"].str.startswith(device)]
    return [
        TimedCollective(
            str(kind_named(row["collective"])),
            row["size_bytes"],
            row["seconds"],
            (row["nodes"], row["gpus"] // row["nodes"]),
        )
        for row in records(rows[rows["size_bytes"] >= least_bytes])
    ]


def xla_collectives(data: Path, device: str) -> list[TimedCollective]:
    """Read XLA's timings from 1 MiB up, without permutes, taking each group as neighbours."""
    samples = []
    for row in records(table(data, "nccl_xla").query("device == @device")):
        size_bytes, count, width = (
            max(row["input_bytes"], row["output_bytes"]),
            row["num_devices"],
            row["group_size"],
        )
        if size_bytes >= MIB and row["collective"] != "collective-permute":
            groups = tuple(tuple(range(first, first + width)) for first in range(0, count, width))
            samples.append(
                TimedCollective(row["collective"], size_bytes, row["seconds"], (1, count), groups)
            )
    return samples


def _tpu_rows(data: Path) -> list[tuple[str, dict[Any, Any]]]:
    rows = table(data, "tpu_measured")
    chosen = rows[rows["confidence"].isin(["good", "medium"]) & (rows["device"] != "TPU v2")]
    return [(row["device"].removeprefix("TPU").strip(), row) for row in records(chosen)]


def tpu_collectives(data: Path, least_bytes: int = 4 * MIB) -> dict[str, list[TimedCollective]]:
    """Read timings by preset. All groups run at once, and a permute is between two neighbours."""
    samples: dict[str, list[TimedCollective]] = {}
    for preset, row in _tpu_rows(data):
        kind, size_bytes = (
            kind_named(row["operation"]),
            max(row["input_bytes"], row["output_bytes"]),
        )
        if not kind or size_bytes < least_bytes:
            continue
        hardware = load_hardware(
            f"{preset}:{row['topology']}" if "x" in row["topology"] else row["topology"].split()[0]
        )
        cores, width = hardware.chip.devices, row["group_size"]
        devices = range(cores * int(pd.Series(hardware.size).prod()))
        groups = tuple(
            tuple(devices[first + core : first + width * cores : cores])
            for first in devices[:: width * cores]
            for core in range(cores)
        )
        groups = groups[:1] if kind == "collective-permute" else groups
        samples.setdefault(preset, []).append(
            TimedCollective(kind, size_bytes, row["seconds"], hardware.size, groups)
        )
    return samples


def tpu_kernels(data: Path) -> dict[str, list[TimedKernel]]:
    """Read the timings of square matmuls and copies, by preset."""
    samples: dict[str, list[TimedKernel]] = {}
    for preset, row in _tpu_rows(data):
        if row["operation"] == "hbm copy":
            work = Work(moved_bytes={0: 2 * int(row["input_bytes"])})
        elif side := re.search(r"m=n=k=(\d+)", str(row["note"])):
            work = matmul_work(1, int(side[1]), int(side[1]), int(side[1]), "bf16", "bf16")
        else:
            continue
        samples.setdefault(preset, []).append(TimedKernel(work, row["seconds"]))
    return samples


def compiler_estimates(path: Path) -> list[tuple[Work, float, int]]:
    """List the work, the `estimated_cycles` in seconds and the executions of each kernel."""
    dump, clock = module(path), load_hardware(target(path)).chip.clock
    assert clock
    counts = execution_counts(dump, count_devices(dump).grid)
    runs = {
        each: count for computation, count in counts.items() for each in computation.instructions
    }
    return [
        (work, cycles / clock, runs[each])
        for each, cycles in timed_instructions(dump).items()
        if (work := work_of(each))
    ]
