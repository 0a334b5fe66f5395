"""Megatron's steps on 8 B200s, as SimuMax timed them, described with the generator.

Nothing is fitted to them. The DeepSeek rows are left out, as their layers' kinds are not stated.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

import measurements as data
from generated import Run
from hlosim.scenarios.settings.models import MODELS
from hlosim.scenarios.settings.transformer import Transformer
from rows import Comparison

_MEGATRON = {
    "master_weights": True,
    "shard_optimizer": True,
    "sequence_parallel": True,
    "remat": "none",
    "loop": "unrolled",  # PyTorch runs layer by layer, and stacks nothing
}
_ASSUMED_SEQUENCE = 4096


def _run(row: dict[str, Any]) -> Run:
    """Describe a row. A microbatch is taken to be one sequence."""
    turns = row["microbatches"]
    step = {
        "layers": row["layers"],
        "sequence": int(row["sequence"]) if row["sequence"] > 0 else _ASSUMED_SEQUENCE,
        "batch": row["dp"] * turns,
        "mesh": {axis: row[axis] for axis in ("pp", "dp", "cp", "tp")},
    }
    step |= (
        {"pipeline": "1f1b", "microbatches": turns} if row["pp"] > 1 else {"accumulation": turns}
    )
    spec = Transformer.model_validate(MODELS[row["model"].replace("_", "-")] | _MEGATRON | step)
    return Run(spec, "b200:1x8", row["step_seconds"])


def comparisons(folder: Path) -> Iterator[Comparison]:
    rows = pd.read_csv(folder / "timed" / "simumax_b200.csv")
    rows = rows[rows["model"].str.startswith("llama")]
    is_stated = rows["sequence"].notna()
    for label, chosen in (("with `cp`", rows[is_stated]), ("sequence assumed", rows[~is_stated])):
        runs = list(map(_run, data.records(chosen)))
        title, target = f"Megatron on 8 x B200, {label}", {"median": 10.0}
        yield Comparison.of_steps(
            f"{title}: time", [(x.predicted, x.seconds) for x in runs], target
        )
        peaks = [each.predicted.peak_memory_bytes for each in runs]
        pairs = list(zip(peaks, chosen["allocated_bytes"], strict=True))
        yield Comparison(f"{title}: memory", pairs, target)
