"""The table in docs/performance.md.

usage: speed.py DATA_FOLDER [--write]

Each figure is the best of three. Absolute targets are for a machine on which XLA's parser reads the
unrolled 8B module in 0.15 s, so with jaxlib installed the times are also scaled to that machine.
"""

import argparse
import gzip
import os
import platform
import re
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import hlosim

PAGE = Path(__file__).parent.parent / "docs" / "performance.md"
TABLE = re.compile(r"(?<=<!-- table -->\n).*?(?=<!-- end -->)", re.DOTALL)
REFERENCE_PARSE_SECONDS = 0.15
UNROLLED = "public/llama31_8b_bf16_1x8_unrolled.hlo.gz"
ADD = "add { a = f32[] parameter(0)\n b = f32[] parameter(1)\n ROOT c = f32[] add(a, b) }\n"
PLAN = """
workload: {transformer: {model: llama3-70b, sequence: 8192, batch: 4096}}
plan: {hardware: [h100, v5p], chips: [256, 512, 1024, 4096], tokens: 2e12}
"""
DOT = "lhs_contracting_dims={1}, rhs_contracting_dims={0}"


@dataclass(frozen=True)
class Figure:
    title: str
    value: float
    unit: str
    target: float
    is_scaled: bool = True


def best_seconds(work: Callable[[], object]) -> float:
    def once() -> float:
        began = time.perf_counter()
        work()
        return time.perf_counter() - began

    return min(once() for _ in range(3))


def command(*arguments: object) -> Callable[[], object]:
    line = [sys.executable, "-m", "hlosim", *map(str, arguments)]
    return lambda: subprocess.run(line, check=True, capture_output=True)


def astra_sim_workload(devices: int, pairs: int = 200, is_scheduled: bool = True) -> str:
    """Write a module in which matmuls alternate with 64 MiB all-gathers or all-reduces."""
    groups = f"use_global_device_ids=true, replica_groups=[1,{devices}]<=[{devices}]"
    lines, rows = (
        ["x0 = f32[16384,1024] parameter(0)", "w = f32[1024,1024] parameter(1)"],
        16384 // devices,
    )
    for n in range(1, pairs + 1):
        lines.append(f"d{n} = f32[16384,1024] dot(x{n - 1}, w), {DOT}")
        if n % 2:
            lines.append(f"s{n} = f32[{rows},1024] slice(d{n}), slice={{[0:{rows}], [0:1024]}}")
        call = f"all-gather(s{n}), dimensions={{0}}" if n % 2 else f"all-reduce(d{n}), to_apply=add"
        lines.append(f"x{n} = f32[16384,1024] {call}, channel_id={n}, {groups}")
    scheduled = ", is_scheduled=true" if is_scheduled else ""
    header = f"HloModule chain, num_partitions={devices}{scheduled}"
    return "\n".join([header, ADD, "ENTRY main {", *lines, "}"])


def loop(iterations: int) -> str:
    state = "(s32[], f32[4096,4096])"
    return f"""HloModule loop, replica_count=16\n{ADD}
    test {{ s = {state} parameter(0)\n i = get-tuple-element(s), index=0
      c = compare(i, s32[] constant({iterations})), direction=LT }}
    body {{ s = {state} parameter(0)\n i = get-tuple-element(s), index=0
      x = get-tuple-element(s), index=1\n d = dot(x, x), {DOT}
      y = f32[4096,4096] all-reduce(d), to_apply=add\n t = tuple(add(i, s32[] constant(1)), y) }}
    ENTRY main {{ x = f32[4096,4096] parameter(0)
      w = while(tuple(s32[] constant(0), x)), condition=test, body=body }}"""


def simulation(text: str, hardware: str) -> Callable[[], object]:
    """Return a function that simulates from cold. Each run respells its groups, to miss a cache."""
    runs = iter(range(1, 99))
    return lambda: hlosim.simulate(
        hlosim.parse(text.replace("]<=[", f"]<=[{'1,' * next(runs)}")), hardware
    )


def traced_bytes(work: Callable[[], object]) -> int:
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def process_mebibytes(*arguments: object) -> float:
    report = "import sys; print(open('/proc/self/status').read(), file=sys.stderr)"
    code = (
        f"import atexit, hlosim.cli; atexit.register(lambda: exec({report!r})); hlosim.cli.main()"
    )
    status = subprocess.run(
        [sys.executable, "-c", code, *map(str, arguments)],
        capture_output=True,
        text=True,
        check=True,
    )
    return int(re.findall(r"VmHWM:\s*(\d+)", status.stderr)[0]) / 1024


def xla_parse_seconds(text: str) -> float | None:
    os.environ.update(JAX_PLATFORMS="cpu", TPU_SKIP_MDS_QUERY="true")
    try:
        from jaxlib import _hlo
    except ImportError:
        return None
    return best_seconds(lambda: _hlo.hlo_module_from_text(text))


def figures(data: Path, scratch: Path, text: str, xla_seconds: float | None) -> Iterator[Figure]:
    small, large = astra_sim_workload(1024), astra_sim_workload(16384)
    (slow := scratch / "slow.yaml").write_text("extends: v5p\nslow_chips: {517: 0.8}")
    (file := scratch / "large.hlo").write_text(large)
    yield Figure(
        "ASTRA-sim's workload, 1,024 devices", best_seconds(simulation(small, "v5p")), "s", 0.25
    )
    yield Figure(
        "The same, 16,384 devices", best_seconds(simulation(large, "v5p:16x32x32")), "s", 1
    )
    yield Figure(
        "The same, memory of the process",
        process_mebibytes("run", file, "--hardware", "v5p:16x32x32"),
        "MiB",
        300,
    )
    yield Figure(
        "The same, 1,024 devices and one slow chip",
        best_seconds(simulation(small, str(slow))),
        "s",
        5,
    )
    llama = data / "corpus/gpu/llama_405b_dp4_fsdp32_tp8.hlo.gz"
    yield Figure(
        "`hlosim run`, Llama 405B on 1,024 GPUs", best_seconds(command("run", llama)), "s", 2
    )
    if xla_seconds:
        yield Figure(
            "Parsing the unrolled 8B, over XLA's time",
            best_seconds(lambda: hlosim.parse(text)) / xla_seconds,
            "x",
            4,
        )
    yield Figure(
        "`hlosim run`, the unrolled 8B", best_seconds(command("run", data / UNROLLED)), "s", 8
    )
    for title, is_scheduled in (("scheduled", True), ("estimated", False)):
        few, many = (
            simulation(astra_sim_workload(16, n, is_scheduled), "v5e") for n in (1000, 10000)
        )
        yield Figure(
            f"Ten times the instructions, {title}: time",
            best_seconds(many) / best_seconds(few),
            "x",
            13,
        )
        yield Figure(
            f"Ten times the instructions, {title}: memory",
            traced_bytes(many) / traced_bytes(few),
            "x",
            13,
        )
    short, long = (best_seconds(simulation(loop(n), "v5e")) for n in (100, 10**6))
    yield Figure("A million iterations, over a hundred", long / short, "x", 1.2)
    (scratch / "plan.yaml").write_text(PLAN)
    began, points = time.perf_counter(), len(hlosim.plan(scratch / "plan.yaml", jobs=2))
    title = f"A plan of {points} points, up to 4,096 chips, on two cores, run once"
    yield Figure(title, time.perf_counter() - began, "s", 60, is_scaled=False)
    yield Figure("`hlosim --help`", best_seconds(command("--help")), "s", 0.3)


def row(figure: Figure, scale: float) -> str:
    is_scaled = figure.is_scaled and figure.unit == "s"
    scaled = figure.value * scale if is_scaled else figure.value
    cells = [f"{value:.3g} {figure.unit}" for value in (figure.value, scaled, figure.target)]
    cells[1] *= is_scaled
    verdict = "met" if scaled <= figure.target else "**missed**"
    return f"| {figure.title} | {' | '.join(cells)} | {verdict} |\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--write", action="store_true", help="bring the page up to date")
    arguments = parser.parse_args()
    if not (arguments.data / UNROLLED).is_file():
        parser.error(f"{arguments.data} has no {UNROLLED}.")
    text = gzip.decompress((arguments.data / UNROLLED).read_bytes()).decode()
    xla_seconds = xla_parse_seconds(text)
    processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or [
        platform.machine()
    ]
    table = f"{processor[0]}, Python {platform.python_version()}. "
    table += (
        f"XLA's parser takes {xla_seconds:.2f} s here.\n\n" if xla_seconds else "Not scaled.\n\n"
    )
    table += "| Work | Here | Scaled | Target | |\n| --- | --: | --: | --: | --- |\n"
    print(table, end="")
    with tempfile.TemporaryDirectory() as scratch:
        for figure in figures(arguments.data, Path(scratch), text, xla_seconds):
            table += (
                line := row(
                    figure, REFERENCE_PARSE_SECONDS / (xla_seconds or REFERENCE_PARSE_SECONDS)
                )
            )
            print(line, end="", flush=True)
    if arguments.write:
        PAGE.write_text(TABLE.sub(lambda _: table, PAGE.read_text()))


if __name__ == "__main__":
    main()
