"""Timed training steps whose programs are not published, described with the generator."""

from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

import measurements as data
from generated import POLICIES, Run
from hlosim.scenarios.models.catalogue import MODELS
from hlosim.scenarios.models.transformer import Transformer
from hlosim.scenarios.workloads.transformer.programs import generate
from hlosim.sim.hardware.files import load_hardware, with_changes
from hlosim.sim.simulation import Options, simulate
from rows import Comparison

_FOUNDRY_GPUS = {"a100_40gb": "a100-40gb", "a100_80gb": "a100", "h100_80gb": "h100"}
_FOUNDRY_SAMPLE = 12
"""How many runs are taken for each GPU."""
_HESPAS_GPUS = {"A100": "a100-40gb", "H100": "h100", "H200": "h200", "B200": "b200"}
_AT_EVERY_PEAK = {f"{unit}_efficiency": 1 for unit in ("matmul", "vector", "memory")} | {
    "matmul_half_depth": 0,
    "serial_fraction": 0,
}


def _rows(folder: Path, name: str) -> pd.DataFrame:
    return pd.read_csv(folder / "timed" / f"{name}.csv")


def _sizes(row: dict[str, Any]) -> dict[str, int]:
    return {key: int(row[key]) for key in ("layers", "d_model", "d_ffn", "heads")}


@cache
def foundry_runs(folder: Path) -> list[Run]:
    """Describe a fixed sample of the fully sharded bf16 runs."""
    rows = _rows(folder, "llm_foundry_fsdp").query(
        "precision != 'amp_fp8' and sharding == 'FULL_SHARD'"
        " and batch == gpus * microbatch * accumulation"
    )
    sample = rows.groupby("device").sample(_FOUNDRY_SAMPLE, random_state=0)
    return list(map(_foundry_run, data.records(sample)))


def _foundry_run(row: dict[str, Any]) -> Run:
    spec = Transformer.model_validate(
        _sizes(row)
        | {key: row[key] for key in ("vocab", "sequence", "batch", "accumulation")}
        | {"gated": False, "tied_embeddings": True, "mesh": {"fsdp": row["gpus"]}}
        | {"remat": "full" if row["full_remat"] else "none"}
    )
    return Run(spec, f"{_FOUNDRY_GPUS[row['device']]}:{row['gpus']}", row["step_seconds"])


def _maxtext_mi300x(folder: Path) -> Iterator[Run]:
    rows = _rows(folder, "maxtext_mi300x")
    for row in data.records(rows.query("num_experts == 1 and quantization.str.endswith('NONE')")):
        step = {
            "sequence": row["max_target_length"],
            "batch": int(row["per_device_batch_size"] * row["gpus"]),
            "mesh": {"fsdp": row["ici_fsdp_parallelism"], "tp": row["ici_tensor_parallelism"]},
            "remat": POLICIES[row["remat_policy"]],
        }
        spec = Transformer.model_validate(MODELS[row["model_name"]] | step)
        yield Run(spec, "mi300x:1x8", row["step_seconds"])


def _hespas(folder: Path) -> Iterator[Run]:
    """Describe the Llamas with known sizes. Their settings are those of the source's tutorial."""
    for row in data.records(_rows(folder, "hespas_steps").dropna(subset="layers")):
        gpu = _HESPAS_GPUS.get(row["system"].partition("_")[0])
        devices = 4 if gpu else 8
        spec = Transformer.model_validate(
            _sizes(row)
            | {"head_dim": 128, "vocab": 128256, "sequence": 4096, "batch": devices}
            | {"mesh": {"fsdp": devices}, "attention": "unfused", "weights_dtype": "bf16"}
            | {"remat": POLICIES["minimal_flash"]}
        )
        yield Run(spec, f"{gpu}:1x4" if gpu else "v3-8", row["step_seconds"])


def _compared(title: str, runs: Sequence[Run], target: dict[str, float]) -> Comparison:
    return Comparison.of_steps(title, [(each.predicted, each.seconds) for each in runs], target)


def comparisons(folder: Path) -> Iterator[Comparison]:
    hespas = list(_hespas(folder))
    yield _compared("llm-foundry FSDP steps, A100s fitted", foundry_runs(folder), {"median": 10})
    yield _compared("MaxText Llama 3 8B steps, 8 x MI300X", list(_maxtext_mi300x(folder)), {})
    yield _compared(
        "Hespas Llama steps, 4 GPUs", [x for x in hespas if x.hardware != "v3-8"], {"median": 10}
    )
    on_tpus = [each for each in hespas if each.hardware == "v3-8"]
    yield _compared("Hespas Llama steps, TPU v3", on_tpus, {"median": 10})
    flawless = with_changes(load_hardware("v3-8"), {"chip": _AT_EVERY_PEAK})
    bounds = [
        (simulate(generate(each.spec), flawless, Options()).step_seconds, each.seconds)
        for each in on_tpus
    ]
    yield Comparison("Hespas Llama steps, TPU v3, if every unit ran at its peak", bounds)
