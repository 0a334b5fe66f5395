"""GEMMs, attention and expert matmuls against aiconfigurator's tables, and the MI300X's matmuls.

Each table is sampled with a fixed seed. The presets are fitted to the even rows of the sample.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import hlosim
import measurements as data
from hlosim.hlo.ir import Module
from hlosim.sim.calibration.samples import TimedKernel, matmul_work
from hlosim.sim.costs.kernel_work import work_of
from hlosim.sim.costs.roofline import roofline
from hlosim.sim.costs.work import Work
from hlosim.sim.hardware.files import load_hardware
from hlosim.sim.hardware.schema import Chip
from rows import Comparison, Pair

DEVICES = ("a100", "h100", "h200", "b200", "gb200")
LARGE = "m >= 1024 and n >= 1024 and k >= 1024"
MI350_TYPES = "bf16xbf16->bf16"
_SAMPLE = 240


@dataclass(frozen=True)
class TimedKernels(TimedKernel):
    """A kernel and those that were timed with it."""

    others: Sequence[Work] = ()

    def seconds_on(self, chip: Chip) -> float:
        return sum(roofline(each, chip)[0] for each in (self.work, *self.others))


def _timed(module: Module, seconds: float) -> TimedKernels:
    first, *others = filter(None, map(work_of, module.entry.instructions))
    return TimedKernels(first, seconds, others=others)


def _entry(body: str) -> Module:
    return hlosim.parse(f"HloModule timed\nENTRY main {{\n{body}\n}}")


@cache
def _table(folder: Path, name: str) -> pd.DataFrame:
    return pd.read_csv(folder / "timed" / f"aic_{name}.csv.gz")


def _sample(
    folder: Path, name: str, device: str, condition: str, count: int = _SAMPLE
) -> list[dict[str, Any]]:
    rows = _table(folder, name).query(f"device == '{device}' and {condition}")
    return data.records(rows.sample(min(count, len(rows)), random_state=0))


def gemms(folder: Path, device: str, sizes: str = LARGE) -> list[TimedKernels]:
    return [
        TimedKernels(matmul_work(1, row["m"], row["n"], row["k"], "bf16", "bf16"), row["seconds"])
        for row in _sample(folder, "gemm", device, f"gemm_dtype == 'bfloat16' and {sizes}", 1200)
    ]


def marginal_rate(folder: Path, device: str, dtype: str) -> float:
    """Give large GEMMs' FLOP per second, apart from their launch and the cast of their input."""
    rows = _table(folder, "gemm").query(f"device == '{device}' and gemm_dtype == '{dtype}'")
    m, n, k, seconds = rows.query(LARGE)[["m", "n", "k", "seconds"]].to_numpy(float).T
    terms = np.stack([2 * m * n * k, m * k, np.ones_like(m)], axis=1) / seconds[:, None]
    scales = terms.mean(axis=0)
    return float(scales[0] / np.linalg.lstsq(terms / scales, np.ones_like(m), rcond=None)[0][0])


def small_gemms(folder: Path, device: str) -> list[TimedKernels]:
    return gemms(folder, device, f"not ({LARGE})")


def prefills(folder: Path, device: str) -> list[TimedKernels]:
    rows = _sample(folder, "attention_prefill", device, "kernel_source == 'torch_flow'")
    return [_attention(row, row["isl"], row["isl"]) for row in rows]


def decodes(folder: Path, device: str) -> list[TimedKernels]:
    rows = _sample(folder, "attention_decode", device, "kernel_source == 'torch_flow'")
    return [_attention(row, 1, row["isl"] + row["step"]) for row in rows]


def _attention(row: dict[str, Any], queries: int, keys: int) -> TimedKernels:
    batch, heads, width = row["batch_size"], row["num_heads"], row["head_dim"]
    config = {
        "intermediate_tensor_shape": {"dimensions": [batch, heads, queries, keys]},
        "mask_type": "CAUSAL",
        "sliding_window_length": row["window_size"],
    }
    query = f"bf16[{batch},{queries},{heads},{width}]"
    key = f"bf16[{batch},{keys},{row['num_key_value_heads']},{width}]"
    body = f"""
      q = {query} parameter(0)
      k = {key} parameter(1)
      v = {key} parameter(2)
      out = ({query}, u8[0]) custom-call(q, k, v), custom_call_target="__cudnn$fmhaSoftmax",
        backend_config={json.dumps({"cudnn_fmha_backend_config": config})}"""
    return _timed(_entry(body), row["seconds"])


def experts(folder: Path, device: str) -> list[TimedKernels]:
    """Describe gated layers whose experts are all on one GPU, so that its tokens are known."""
    condition = "moe_ep_size == 1 and kernel_source != 'moe_torch_flow_nongated'"
    return list(map(_expert_layer, _sample(folder, "moe", device, condition)))


def _expert_layer(row: dict[str, Any]) -> TimedKernels:
    tokens, top, count, d = row["num_tokens"], row["topk"], row["num_experts"], row["hidden_size"]
    rows, f = tokens * top, row["inter_size"] // row["moe_tp_size"]
    ragged = (
        "lhs_contracting_dims={1}, rhs_contracting_dims={1}, "
        "lhs_ragged_dims={0}, rhs_group_dims={0}"
    )
    body = f"""
      x = bf16[{tokens},{d}] parameter(0)
      w_in = bf16[{count},{d},{2 * f}] parameter(1)
      w_out = bf16[{count},{f},{d}] parameter(2)
      sizes = s32[{count}] parameter(3)
      copies = bf16[{tokens},{top},{d}] broadcast(x), dimensions={{0,2}}
      routed = bf16[{rows},{d}] bitcast(copies)
      both = bf16[{rows},{2 * f}] ragged-dot(routed, w_in, sizes), {ragged}
      hidden = bf16[{rows},{f}] fusion(both), kind=kLoop, calls=gated
      out = bf16[{rows},{d}] ragged-dot(hidden, w_out, sizes), {ragged}
      by_token = bf16[{tokens},{top},{d}] bitcast(out)
      zero = bf16[] constant(0)
      y = bf16[{tokens},{d}] reduce(by_token, zero), dimensions={{1}}, to_apply=sum"""
    text = f"""HloModule experts
      sum {{
        a = bf16[] parameter(0)
        b = bf16[] parameter(1)
        c = bf16[] add(a, b)
      }}
      gated {{
        pair = bf16[{rows},{2 * f}] parameter(0)
        gate = bf16[{rows},{f}] slice(pair), slice={{[0:{rows}], [0:{f}]}}
        up = bf16[{rows},{f}] slice(pair), slice={{[0:{rows}], [{f}:{2 * f}]}}
        product = bf16[{rows},{f}] multiply(gate, up)
      }}
      ENTRY main {{{body}
      }}"""
    return _timed(hlosim.parse(text), row["seconds"])


def mi300x(folder: Path, pattern: str = "dot|matmul") -> list[TimedKernels]:
    """Read the modules whose names match, the quickest first."""
    modules = folder / "timed" / "kernels_mi300x"
    rows = pd.read_csv(modules / "times.csv").sort_values("seconds")
    chosen = rows[rows["module"].str.contains(pattern)].itertuples(index=False)
    return [_timed(data.module(modules / name), seconds) for name, seconds in chosen]


def _pairs(preset: str, samples: Sequence[TimedKernels]) -> list[Pair]:
    chip = load_hardware(preset).chip
    return [(each.seconds_on(chip), each.seconds) for each in samples]


def _halves(title: str, pairs: list[Pair], target: dict[str, float]) -> Iterator[Comparison]:
    yield Comparison(f"{title}, fitted", pairs[::2], target)
    yield Comparison(f"{title}, held out", pairs[1::2], target)


def comparisons(folder: Path) -> Iterator[Comparison]:
    def pairs(read: Callable[[Path, str], list[TimedKernels]], *devices: str) -> list[Pair]:
        return [pair for each in devices for pair in _pairs(each, read(folder, each))]

    source = "aiconfigurator's"
    large = f"{source} GEMMs, sides from 1,024"
    for device in ("b200", "gb200", "a100"):
        yield from _halves(f"{large}, {device.upper()}", pairs(gemms, device), {"median": 6})
    yield Comparison(f"{large}, H100 and H200", pairs(gemms, "h100", "h200"), {})
    small = pairs(small_gemms, *DEVICES)
    yield Comparison(f"{source} smaller GEMMs, five GPUs", small, {})
    for name, read in (
        ("prefill attention", prefills),
        ("decode attention", decodes),
        ("expert layers", experts),
    ):
        yield from _halves(f"{source} {name}, five GPUs", pairs(read, *DEVICES), {})
    yield from _halves("Matmuls, MI300X", _pairs("mi300x", mi300x(folder)), {})
    timed = [
        TimedKernels(each.work, each.seconds)
        for each in data.matmuls(folder, "MI350-series", MI350_TYPES)
    ]
    yield from _halves("XLA's matmul timings, bf16, MI350X", _pairs("mi350x", timed), {})
    convolution = _pairs("mi300x", mi300x(folder, "3d_conv"))
    yield Comparison("A 3-D convolution, MI300X", convolution, {})
