"""Published runs against the memory of their chips: each one ran, so each must be said to fit."""

import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import generated
import measurements as data
from rows import Comparison

_MAXTEXT_DECODER = {"vocab": 32000, "head_dim": 128}
_STATED = {
    "emb_dim": "d_model",
    "mlp_dim": "d_ffn",
    "num_query_heads": "heads",
    "num_kv_heads": "kv_heads",
    "num_decoder_layers": "layers",
}


def _decoder_sizes(config: str) -> dict[str, int]:
    """Give the sizes of one of MaxText's example decoders, from the settings of its script.

    `global_parameter_scale` doubles the heads and the MLP, then the width, then the depth, in turn.
    """
    given = {key: int(value) for key, value in re.findall(r"(\w+)=(\d+)", config)}
    if "global_parameter_scale" not in given:
        sizes = {ours: given[f"base_{theirs}"] for theirs, ours in _STATED.items()}
        # The table does not state these two. They give the 22 and 52 billion of the models' names.
        return _MAXTEXT_DECODER | sizes | {"head_dim": 256, "gated": False}
    doublings = int(math.log2(given["global_parameter_scale"]))
    inner, width, depth = (2 ** ((doublings + lead) // 3) for lead in (2, 1, 0))
    sizes = {"heads": 16 * inner, "d_ffn": 7168 * inner, "d_model": 2048 * width}
    return _MAXTEXT_DECODER | sizes | {"layers": 16 * depth}


def _decoder_runs(folder: Path) -> Iterator[generated.Run]:
    """Yield the example decoders, which have no step time. More slices only repeat the first."""
    rows = data.table(folder, "end_to_end")
    rows = rows[rows["model"].str.startswith("dense decoder") & (rows["slices"] == 1)]
    for row in data.records(rows):
        sizes: dict[str, Any] = _decoder_sizes(row["config"])
        yield generated.described(row, sizes | {"model": row["model"]})


def runs(folder: Path) -> list[generated.Run]:
    return [
        *generated.published_runs(folder),
        *generated.fp8_runs(folder),
        *generated.other_runs(folder),
        *_decoder_runs(folder),
    ]


def comparisons(folder: Path) -> Iterator[Comparison]:
    results = [each.predicted for each in runs(folder)]
    pairs = [
        (max(x.peak_memory_bytes, x.memory_capacity_bytes), x.memory_capacity_bytes)
        for x in results
    ]
    yield Comparison("Published runs: predicted peak above the chip's memory", pairs, {"worst": 0})
