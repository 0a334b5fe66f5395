"""The rows of the accuracy table for memory, single kernels and collectives."""

import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import generated
import hlosim
import measurements as data
from hlosim.hlo.ops.groups import Rows
from hlosim.schedules.memory.assignment import Assignment
from hlosim.sim.calibration.samples import Predictor, Sample
from hlosim.sim.costs.roofline import roofline
from hlosim.sim.hardware.files import hardware_from_mapping, load_hardware
from hlosim.sim.network.standalone import collective_seconds
from rows import Comparison, Pair

COUNTS_VMEM = ("decode_tp8_v6e", "moe_ep8_v5e")


def comparisons(folder: Path) -> Iterator[Comparison]:
    for part in (
        _memory,
        _estimates,
        _kernels,
        _collectives,
        _worked_examples,
        _generator,
    ):
        yield from part(folder)


def _memory(folder: Path) -> Iterator[Comparison]:
    def peaks(pattern: str) -> list[Pair]:
        paths = (p for p in sorted(folder.glob(pattern)) if not p.name.startswith(COUNTS_VMEM))
        return [
            (Assignment(data.module(p)).peak_bytes, data.facts(p)["memory"]["peak_memory_in_bytes"])
            for p in paths
        ]

    yield Comparison(
        "XLA's peak memory, GPU", peaks("corpus/gpu/*.hlo.gz"), {"worst": 2}, "MEMORY_ERROR"
    )
    yield Comparison(
        "XLA's peak memory, TPU",
        peaks("corpus/tpu/*.hlo.gz"),
        {"median": 1, "all but one": 6},
        "MEMORY_ERROR",
    )


def _estimates(folder: Path) -> Iterator[Comparison]:
    times, memories = [], []
    for path in sorted(folder.glob("corpus/threshold/*.before_cse.hlo.gz")):
        name, peaks = path.name.split(".")[0], {}
        for record in map(json.loads, path.with_name(f"{name}.jsonl").read_text().splitlines()):
            if "memory" not in record:
                continue
            threshold, chip = record["threshold"], name.rpartition("_")[2]
            merging = f"all-gather-cse:distance_threshold={threshold},height_rule=per-user"
            ours = hlosim.simulate(hlosim.transform(data.module(path), [merging]), chip)
            theirs = hlosim.simulate(
                data.module(path.with_name(f"{name}.threshold_{threshold}.hlo.gz")), chip
            )
            times.append((ours.step_seconds, theirs.step_seconds))
            memories.append((ours.peak_memory_bytes, theirs.peak_memory_bytes))
            peaks[threshold] = np.array(
                [ours.peak_memory_bytes, record["memory"]["peak_memory_in_bytes"]]
            )
        growth = peaks[max(peaks)] - peaks[0]
        yield Comparison(
            f"libtpu's memory growth over all thresholds, `{name}`", [tuple(growth)], {"worst": 25}
        )
    title = "The estimate over libtpu's CSE thresholds"
    yield Comparison(f"{title}: time", times, {"worst": 25}, "ESTIMATE_TIME_ERROR")
    yield Comparison(f"{title}: memory", memories, {"worst": 35}, "ESTIMATE_MEMORY_ERROR")

    llamas = sorted(folder.glob("corpus/cpu/llama*.spmd.hlo.gz"))
    flops = [
        (hlosim.simulate(data.module(p)).flops, llama_flops(**data.facts(p)["sizes"]))
        for p in llamas
    ]
    yield Comparison("FLOPs from a Llama's sizes, by the backend estimate", flops, {"worst": 5})


def llama_flops(
    layers: int,
    d: int,
    ffn: int,
    heads: int,
    kv: int,
    seq: int,
    batch: int,
    vocab: int = 32000,
    remat: bool = True,
    **mesh: Any,
) -> float:
    """Count one device's FLOPs. Rematerialisation repeats all of a layer but its last matmul."""
    layer = 2 * d * d + 2 * d * d * kv // heads + 3 * d * ffn + 2 * seq * d
    products = layers * (3 * layer + remat * (layer - d * ffn)) + 3 * d * vocab
    return (
        2.0
        * products
        * batch
        * seq
        / math.prod(int(mesh.get(axis, 1)) for axis in ("dp", "fsdp", "tp"))
    )


def _timed(by_preset: Mapping[str, Sequence[Sample]]) -> list[Pair]:
    return [
        (ratio * sample.seconds, sample.seconds)
        for preset, samples in by_preset.items()
        for hardware in [load_hardware(preset)]
        for ratio, sample in zip(
            Predictor(hardware, samples).ratios(hardware), samples, strict=True
        )
    ]


def _as_a_user_would(sample: data.TimedMatmul, preset: str) -> float:
    batch, m, n, k = sample.sizes
    text = f"""a = bf16[{batch},{m},{k}] parameter(0)
      b = bf16[{batch},{k},{n}] parameter(1)
      c = dot(a, b), lhs_batch_dims={{0}}, rhs_batch_dims={{0}}, lhs_contracting_dims={{2}},
        rhs_contracting_dims={{1}}"""
    return hlosim.simulate(hlosim.parse(text), preset).step_seconds


def _kernels(folder: Path) -> Iterator[Comparison]:
    for name in ("H100", "B200"):
        pairs = [
            (_as_a_user_would(each, name), each.seconds) for each in data.matmuls(folder, name)
        ]
        yield Comparison(f"XLA's matmul timings, bf16, {name}", pairs, {"median": 8})
    others = {
        "h100": data.matmuls(folder, "H100", "f32"),
        "b200": data.matmuls(folder, "B200", "f"),
    }
    yield Comparison("XLA's matmul timings, f32 and fp8", _timed(others), {})
    yield Comparison("Timed TPU matmuls and copies", _timed(data.tpu_kernels(folder)), {})
    sums = []
    for path in sorted(folder.glob("corpus/tpu/*.hlo.gz")):
        chip, kernels = load_hardware(data.target(path)).chip, data.compiler_estimates(path)
        ours = sum(roofline(work, chip)[0] * runs for work, _, runs in kernels)
        sums.append((ours, sum(seconds * runs for _, seconds, runs in kernels)))
    yield Comparison(
        "The sum of a module's `estimated_cycles`, by our roofline", sums, {"median": 15}
    )


def _collectives(folder: Path) -> Iterator[Comparison]:
    for name in ("A100", "H100", "H200", "B200"):
        target = {"median": 12.0, "90th": 30} if name == "B200" else {"median": 10.0, "90th": 25}
        yield Comparison(
            f"nccl-tests, one host, {name}",
            _timed({name: data.nccl(folder, "aic", name)}),
            target,
        )
    yield Comparison(
        "nccl-tests, one host, GB200", _timed({"gb200": data.nccl(folder, "aic", "GB200")})
    )
    ten_hosts = _timed({"h100": data.nccl(folder, "cluster10-h100-10x", "H100")})
    yield Comparison("nccl-tests, 10 hosts, H100", ten_hosts, {"median": 8, "90th": 25})
    one_host = [
        each
        for p in ("cluster10-h100-1x", "dgxc", "bench")
        for each in data.nccl(folder, p, "H100")
    ]
    for name, sweep in (("H200", "gcp-a3ultra"), ("H100", "gcp-a3mega")):
        yield Comparison(
            f"nccl-tests, 2 hosts, {name}, `{sweep}`",
            _timed({name: data.nccl(folder, sweep, name)}),
        )
    for name in ("H100", "B200", "GB200"):
        yield Comparison(
            f"XLA's own collective timings, {name}",
            _timed({name: data.xla_collectives(folder, name)}),
        )
    yield Comparison("nccl-tests, one host, H100, three other sources", _timed({"h100": one_host}))
    yield Comparison(
        "Timed TPU collectives, 4 MiB and up",
        _timed(data.tpu_collectives(folder)),
        {"median": 10},
    )


def _stated(
    shape: str, bandwidth: float, hop: float, switch: bool = False, **links: Any
) -> dict[str, Any]:
    """Describe hardware with only the figures that an example states."""
    chip = {"kind": "tpu", "matmul": {"bf16": 1e15}, "vector": 1e15, "memory": 1e15}
    return {
        "size": shape,
        "chip": chip | {"memory_bandwidth": 1e15, "host_bandwidth": 1e15},
        "interconnect": links
        | {
            "topology": "switch" if switch else "torus",
            "axes": shape.count("x") + 1,
            "max_chips": 4096,
            "bandwidth": bandwidth,
            "hop_latency": float(hop),
        },
        "network": {"bandwidth": 1e9},
    }


def _seconds(
    hardware: dict[str, Any], kind: str, size: float, groups: Iterable[Sequence[int]] | None = None
) -> float:
    return collective_seconds(hardware_from_mapping(hardware, Path()), kind, size, groups)


def _generator(folder: Path) -> Iterator[Comparison]:
    cases, title = list(generated.against_dumps(folder)), "The generator against GPU dumps"
    yield Comparison(
        f"{title}: FLOPs", [(ours.flops, dump.flops) for _, ours, dump, _ in cases], {"worst": 5}
    )
    yield Comparison(
        f"{title}: time",
        [(ours.step_seconds, dump.step_seconds) for _, ours, dump, _ in cases],
        {"worst": 20},
    )
    yield Comparison(
        f"{title}: XLA's peak memory",
        [(ours.peak_memory_bytes, peak) for _, ours, _, peak in cases],
        {"worst": 20},
    )


def _worked_examples(folder: Path) -> Iterator[Comparison]:
    corners: Rows = ((0, 15),)
    examples = {  # the shape of the group, its wraparound, the collective, and what gives its size
        "p2p-first-byte": ("4x4", "never", "collective-permute", {}),
        "p2p-transfer": ("4x4", "never", "collective-permute", {"bytes": 1}),
        "gather-to-corner": ("4x4", "never", "all-gather", {"bytes": 16 / 15}),
        "ag-ring-ideal": ("4", "always", "all-gather", {"output_bytes": 1}),
        "ag-line": ("4", "never", "all-gather", {"shard_bytes": 4}),
        "ag-line-small": ("4", "never", "all-gather", {"shard_bytes": 4}),
        "ag-one-axis": ("4", "always", "all-gather", {"output_bytes": 1}),
        "ag-two-axes": ("4x4", "always", "all-gather", {"output_bytes": 1}),
        "ar-one-axis": ("4", "always", "all-reduce", {"bytes": 1}),
        "ag-latency": ("4", "always", "all-gather", {}),
        "v2-reduce-scatter": ("2", "never", "reduce-scatter", {"bytes": 1}),
        "h100-all-gather": ("1x8", "never", "all-gather", {"output_bytes": 1}),
    }
    pairs = []
    for row in data.records(data.table(folder, "tpu_worked")):
        if row["id"] not in examples:
            continue
        shape, wraparound, kind, sized_by = examples[row["id"]]
        numbers = {
            key: float(value) for key, value in re.findall(r"(\w+)=([\d.e+-]+)", row["numbers"])
        }
        bandwidth = numbers.get("link_bw") or numbers.get("two_way_bw", 1e24) / 2
        hardware = _stated(
            shape,
            bandwidth,
            numbers.get("hop_latency", 0),
            row["device"] == "H100",
            wraparound=wraparound,
        )
        size = sum(numbers[key] * factor for key, factor in sized_by.items())
        members = math.prod(map(int, shape.split("x")))
        exact = 1 - 1 / members if "large-ring" in row["question"] else 1
        ours = _seconds(hardware, kind, size, corners if kind == "collective-permute" else None)
        pairs.append((ours, row["recomputed_seconds"] * exact))
    yield Comparison("The scaling book's worked collectives", pairs, {"worst": 5})

    pairs = []
    for row in data.records(data.table(folder, "astra_sim_collectives")):
        is_switch, shape = (
            row["topology"].startswith("switch"),
            re.sub("^[a-z]+", "", row["topology"]),
        )
        hop = (row["link_latency_ns"] * (2 if is_switch else 1) + 10) * 1e-9
        hardware = _stated(
            f"1x{shape}" if is_switch else shape,
            row["link_GiBps"] * 2**30,
            hop,
            is_switch,
            bidirectional=False,
        )
        ours = _seconds(
            hardware | {"algorithm": "axis-by-axis"}, row["collective"], row["full_buffer_bytes"]
        )
        pairs.append((ours, row["sim_ns"] * 1e-9))
    yield Comparison("ASTRA-sim's rings", pairs, {"worst": 1})
