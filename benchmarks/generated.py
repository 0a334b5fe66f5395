"""The transformer generator against the real compiler's dumps and published training runs."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import hlosim
import measurements as data
from hlosim.scenarios.settings.models import MODELS
from hlosim.scenarios.settings.transformer import Transformer
from hlosim.scenarios.workloads.transformer.programs import generate
from hlosim.sim.hardware.files import load_hardware
from hlosim.sim.result import Result
from hlosim.sim.simulation import Options, simulate
from rows import Comparison

_SIZES = {"d": "d_model", "ffn": "d_ffn", "kv": "kv_heads", "seq": "sequence"}
_MODELS = {name: MODELS[name] for name in MODELS if re.match("llama[23]|gpt3", name)} | {
    "llama2-70b": MODELS["llama3-70b"] | {"vocab": 32000}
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

    @cached_property
    def predicted(self) -> Result:
        return simulate(generate(self.spec), load_hardware(self.hardware), Options())


def comparisons(folder: Path) -> Iterator[Comparison]:
    runs, title = published_runs(folder), "Published training steps"
    on_gpus = [(x.predicted, x.seconds) for x in runs if not x.hardware.startswith("v6e")]
    on_tpus = [(x.predicted, x.seconds) for x in runs if x.hardware.startswith("v6e")]
    yield Comparison.of_steps(
        f"{title}, GPUs, half of them fitted", on_gpus, {"median": 8, "bias": 4}
    )
    yield Comparison.of_steps(
        f"{title}, v6e, half of them fitted", on_tpus, {"median": 8, "worst": 20}
    )
    held_out = [(result.step_seconds, seconds) for result, seconds in on_tpus[1::2]]
    yield Comparison(f"{title}, v6e, the held-out half", held_out, {"median": 8, "worst": 20})


@cache
def published_runs(folder: Path) -> list[Run]:
    return list(_published_runs(folder))


def _published_runs(folder: Path) -> Iterator[Run]:
    """Yield the bf16 Llama and GPT-3 175B rows that state a step time and a sharding."""
    rows = data.table(folder, "end_to_end").dropna(
        subset=["step_seconds", "parallelism", "tokens_per_step"]
    )
    for row in data.records(rows[rows["precision"].str.contains("bf16")]):
        name = re.sub(r"\.1", "", row["model"].lower().replace("gpt-3 ", "gpt3-"))
        if name in _MODELS:
            preset, slices = row["device"].split()[-1].partition("-")[0].lower(), row["slices"]
            size = (
                f"{row['chips'] // int(slices)},slices={int(slices)}"
                if slices > 1
                else row["chips"]
            )
            yield Run(_spec(name, row), f"{preset}:{size}", row["step_seconds"])


def _spec(name: str, row: dict[Any, Any]) -> Transformer:
    copies = int((re.findall(r"(?:dcn_)?data=(\d+)", row["parallelism"]) or [1])[0])
    sequence = int(row["sequence_length"]) if row["sequence_length"] > 0 else 2048
    offloaded = [_TENSORS[word] for word in str(row["config"]).split() if word in _TENSORS]
    return Transformer.model_validate(
        _MODELS[name]
        | {
            "model": name,
            "sequence": sequence,
            "batch": int(row["tokens_per_step"]) // sequence,
            "mesh": {"dp": copies, "fsdp": row["chips"] // copies},
            "remat": POLICIES.get(row["remat"], {"offload": offloaded}),
            "weights_dtype": "bf16" if "_bfloat16" in str(row["config"]) else "f32",
            "loop": "unrolled" if "not scanned" in str(row["config"]) else "scan",
        }
    )
