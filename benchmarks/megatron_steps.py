"""Megatron's steps on 8 B200s, as SimuMax timed them, described with the generator.

DeepSeek-V2 is left out, as the reference data does not give its sizes.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

import measurements as data
from generated import Run
from hlosim.scenarios.models.catalogue import MODELS
from hlosim.scenarios.models.transformer import Transformer
from rows import Comparison

_MEGATRON = {
    "framework": "megatron",
    "master_weights": True,
    "shard_optimizer": True,
    "sequence_parallel": True,
    "remat": "none",
}
_ASSUMED_SEQUENCE = 4096
_MODELS = {
    "llama3_70b": MODELS["llama3-70b"],
    "llama3_405b": MODELS["llama3-405b"],
    # Of four layers, only one dense and three with experts come near the memory that was measured.
    "deepseekv3": MODELS["deepseek-v3"] | {"expert_layers": {"start": 1}},
}


def _run(row: dict[str, Any]) -> Run:
    """Describe a row. A microbatch is taken to be one sequence."""
    turns = row["microbatches"]
    step = {
        "layers": row["layers"],
        "sequence": int(row["sequence"]) if row["sequence"] > 0 else _ASSUMED_SEQUENCE,
        "batch": row["dp"] * turns,
        # Megatron's `dp` counts the devices of `ep` too.
        "mesh": {axis: row[axis] for axis in ("pp", "ep", "cp", "tp")}
        | {"dp": row["dp"] // row["ep"]},
    }
    step |= (
        {"pipeline": "1f1b", "microbatches": turns} if row["pp"] > 1 else {"accumulation": turns}
    )
    spec = Transformer.model_validate(_MODELS[row["model"]] | _MEGATRON | step)
    return Run(spec, "b200:1x8", row["step_seconds"])


def _rows(folder: Path) -> pd.DataFrame:
    return pd.read_csv(folder / "timed" / "simumax_b200.csv")


def stated_runs(folder: Path) -> list[Run]:
    """Describe the runs whose sequence is known."""
    return list(map(_run, data.records(_rows(folder).query("cp > 1"))))


def comparisons(folder: Path) -> Iterator[Comparison]:
    rows, target = _rows(folder), {"median": 10.0}
    runs = {row["case"]: _run(row) for row in data.records(rows) if row["model"] in _MODELS}
    for label, condition, limits in (
        ("with `cp`", "cp > 1", target),
        ("sequence assumed", "cp == 1 and model.str.startswith('llama')", target),
        ("DeepSeek-V3, sequence and layers assumed", "model == 'deepseekv3'", {}),
    ):
        chosen, title = rows.query(condition), f"Megatron on 8 x B200, {label}"
        results = [runs[case].predicted for case in chosen["case"]]
        timed = list(zip(results, chosen["step_seconds"], strict=True))
        yield Comparison.of_steps(f"{title}: time", timed, limits)
        peaks = [each.peak_memory_bytes for each in results]
        pairs = list(zip(peaks, chosen["allocated_bytes"], strict=True))
        yield Comparison(f"{title}: memory", pairs, limits)
