"""The transformer generator against the real compiler's dumps and published training runs."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import hlosim
import measurements as data
from hlosim.scenarios.models.catalogue import MODELS
from hlosim.scenarios.models.transformer import Transformer
from hlosim.scenarios.workloads.transformer.programs import generate
from hlosim.sim.hardware.files import load_hardware
from hlosim.sim.result import Result
from hlosim.sim.simulation import Options, simulate
from rows import Comparison

_SIZES = {"d": "d_model", "ffn": "d_ffn", "kv": "kv_heads", "seq": "sequence"}
_MODELS = {name: MODELS[name] for name in MODELS if re.match("llama[23]|gpt3", name)} | {
    "llama2-70b": MODELS["llama3-70b"] | {"vocab": 32000}
}
_OTHER_MODELS = {
    "Mistral-7B": MODELS["llama3-8b"] | {"vocab": 32000},
    "Mixtral-8x7B": MODELS["mixtral-8x7b"],
    "Llama4-Maverick-17B-128E": MODELS["llama4-maverick"],
}
_TENSORS = {
    "decoder_layer_input": "layer_input",
    "out_proj": "attention_out",
    **{f"{name}_proj": name for name in ("query", "key", "value")},
}
_FLAGS_OF_THE_DUMPS = {
    "xla_gpu_enable_pipelined_all_gather": False,
    "xla_gpu_enable_pipelined_all_reduce": False,
    "xla_gpu_enable_pipelined_reduce_scatter": False,  # theirs began as all-reduces
}
_QKV = ["query", "key", "value"]
POLICIES = {  # MaxText's, by what they save
    "qkv_proj_offloaded": {"offload": _QKV},
    "save_dot_with_context_except_mlp": {"keep": [*_QKV, "context", "attention_out"]},
    "minimal": {"keep": [*_QKV, "attention_out", "mlp_in"]},
    "minimal_flash": {"keep": [*_QKV, "context", "attention_out", "mlp_in"]},
}


def against_dumps(folder: Path) -> Iterator[tuple[str, Result, Result, int]]:
    """Yield each scanned Llama's name, the generator's result, the dump's, and XLA's peak."""
    for path in sorted(folder.glob("corpus/gpu/llama*.hlo.gz")):
        sizes = dict(data.facts(path)["sizes"])
        if sizes.pop("scan", True):
            mesh = {axis: sizes.pop(axis, 1) for axis in ("dp", "fsdp", "tp")}
            given = {_SIZES.get(key, key): value for key, value in sizes.items()}
            spec = Transformer.model_validate(
                given | {"mesh": mesh, "attention": "unfused", "remat": "full"}
            )
            yield (
                path.name.split(".")[0],
                hlosim.simulate(generate(spec), "h100", flags=_FLAGS_OF_THE_DUMPS),
                hlosim.simulate(data.module(path), "h100"),
                data.facts(path)["memory"]["peak_memory_in_bytes"],
            )


@dataclass(frozen=True)
class Run:
    spec: Transformer
    hardware: str
    seconds: float
    options: Options = field(default_factory=Options)

    @cached_property
    def predicted(self) -> Result:
        return simulate(generate(self.spec), load_hardware(self.hardware), self.options)


def comparisons(folder: Path) -> Iterator[Comparison]:
    runs, title = published_runs(folder), "Published training steps"
    on_gpus = [(x.predicted, x.seconds) for x in runs if not x.hardware.startswith("v6e")]
    on_tpus = [(x.predicted, x.seconds) for x in runs if x.hardware.startswith("v6e")]
    yield Comparison.of_steps(f"{title}, GPUs, fitted", on_gpus, {"median": 8, "bias": 4})
    yield Comparison.of_steps(f"{title}, v6e", on_tpus, {"median": 8, "worst": 20})
    for label, more in (("fp8", fp8_runs(folder)), ("other models", other_runs(folder))):
        yield Comparison.of_steps(f"{title}, {label}", [(x.predicted, x.seconds) for x in more], {})


@cache
def published_runs(folder: Path) -> list[Run]:
    """Describe the bf16 rows of Llama and GPT-3 175B."""
    return list(_dense_runs(folder, "bf16"))


@cache
def fp8_runs(folder: Path) -> list[Run]:
    return list(_dense_runs(folder, "fp8"))


@cache
def other_runs(folder: Path) -> list[Run]:
    return [
        described(row, _OTHER_MODELS[row["model"]] | {"model": row["model"].lower()})
        for row in _timed_rows(folder, "bf16")
        if row["model"] in _OTHER_MODELS
    ]


def _dense_runs(folder: Path, precision: str) -> Iterator[Run]:
    for row in _timed_rows(folder, precision):
        name = re.sub(r"\.1", "", row["model"].lower().replace("gpt-3 ", "gpt3-"))
        if name in _MODELS:
            yield described(row, _MODELS[name] | {"model": name})


def _timed_rows(folder: Path, precision: str) -> list[dict[Any, Any]]:
    """List the rows that state a step time and a sharding."""
    rows = data.table(folder, "end_to_end").dropna(
        subset=["step_seconds", "parallelism", "tokens_per_step"]
    )
    return list(data.records(rows[rows["precision"].str.contains(precision)]))


def described(row: dict[Any, Any], model: dict[str, Any]) -> Run:
    """Describe a row of `end_to_end.csv`, given its model's sizes."""
    preset, slices = row["device"].split()[-1].partition("-")[0].lower(), row["slices"]
    size = f"{row['chips'] // int(slices)},slices={int(slices)}" if slices > 1 else row["chips"]
    return Run(_spec(row, model), f"{preset}:{size}", row["step_seconds"])


def _spec(row: dict[Any, Any], model: dict[str, Any]) -> Transformer:
    dp, tp = (
        int((re.findall(rf"{axis}=(\d+)", str(row["parallelism"])) or [1])[0])
        for axis in ("data", "tensor")
    )
    sequence = int(row["sequence_length"]) if row["sequence_length"] > 0 else 2048
    offloaded = [_TENSORS[word] for word in str(row["config"]).split() if word in _TENSORS]
    return Transformer.model_validate(
        model
        | {
            "sequence": sequence,
            "batch": int(row["tokens_per_step"]) // sequence,
            "mesh": {"dp": dp, "fsdp": row["chips"] // (dp * tp), "tp": tp},
            "sequence_parallel": tp > 1,  # MaxText splits the same tensors, though by their width
            "remat": POLICIES.get(row["remat"], {"offload": offloaded}),
            "compute_dtype": "f8e4m3fn" if "fp8" in row["precision"] else "bf16",
            "weights_dtype": "bf16" if "_bfloat16" in str(row["config"]) else "f32",
            "loop": "unrolled" if "not scanned" in str(row["config"]) else "scan",
        }
    )
