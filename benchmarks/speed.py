"""The table in docs/performance.md.

usage: speed.py DATA_FOLDER [--only TEXT]... [--write]

Each figure is the best of three, but a plan is timed once. Targets are for a machine on which XLA's
parser reads the unrolled 8B module in 0.15 s, so with jaxlib the times are also scaled to that one.
A shared machine's speed drifts, so the parser is timed around each row, and the faster counts.
The targets are printed, and stay out of the page.
"""

import argparse
import gzip
import os
import platform
import random
import re
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import hlosim

PAGE = Path(__file__).parent.parent / "docs" / "performance.md"
TABLE = re.compile(r"(?<=<!-- table -->\n).*?(?=<!-- end -->)", re.DOTALL)
REFERENCE_PARSE_SECONDS = 0.15
UNROLLED = "public/llama31_8b_bf16_1x8_unrolled.hlo.gz"
LLAMA_405B = "corpus/gpu/llama_405b_dp4_fsdp32_tp8.hlo.gz"
LARGEST = "v5p:32x64x64"
ADD = "add { a = f32[] parameter(0)\n b = f32[] parameter(1)\n ROOT c = f32[] add(a, b) }\n"
PLAN = """
workload: {transformer: {model: llama3-70b, sequence: 8192, batch: 4096}}
plan: {hardware: [h100, v5p], chips: [256, 512, 1024, 4096], tokens: 2e12}
"""
DOT = "lhs_contracting_dims={1}, rhs_contracting_dims={0}"
TEN_LINES = f"""HloModule ten_lines, replica_count=8
{ADD}ENTRY main {{
  x = f32[4096,4096] parameter(0)
  w = f32[4096,4096] parameter(1)
  d = f32[4096,4096] dot(x, w), {DOT}
  ROOT y = f32[4096,4096] all-reduce(d), to_apply=add
}}"""


@dataclass(frozen=True)
class Figure:
    """A row of the table. It is measured only if it is asked for."""

    title: str
    measure: Callable[[], float]
    unit: str
    target: float


def best_seconds(work: Callable[[], object], runs: int = 3) -> float:
    def once() -> float:
        began = time.perf_counter()
        work()
        return time.perf_counter() - began

    return min(once() for _ in range(runs))


def command_seconds(*arguments: object, runs: int = 3) -> float:
    """Time a whole process, with its bytecode cached, as it is in an installed copy."""
    line = [sys.executable, "-m", "hlosim", *map(str, arguments)]
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": cache}
        run = partial(subprocess.run, line, check=True, capture_output=True, env=environment)
        run()
        return best_seconds(run, runs)


def astra_sim_workload(devices: int, pairs: int = 200, is_scheduled: bool = True) -> str:
    """Write a module in which matmuls alternate with 64 MiB all-gathers or all-reduces."""
    groups = f"use_global_device_ids=true, replica_groups=[1,{devices}]<=[{devices}]"
    height = max(16384, devices)  # each device has at least a row to gather
    width, rows = 2**24 // height, height // devices
    whole = f"f32[{height},{width}]"
    lines = [f"x0 = {whole} parameter(0)", f"w = f32[{width},{width}] parameter(1)"]
    for n in range(1, pairs + 1):
        lines.append(f"d{n} = {whole} dot(x{n - 1}, w), {DOT}")
        if n % 2:
            bounds = f"[0:{rows}], [0:{width}]"
            lines.append(f"s{n} = f32[{rows},{width}] slice(d{n}), slice={{{bounds}}}")
        call = f"all-gather(s{n}), dimensions={{0}}" if n % 2 else f"all-reduce(d{n}), to_apply=add"
        lines.append(f"x{n} = {whole} {call}, channel_id={n}, {groups}")
    scheduled = ", is_scheduled=true" if is_scheduled else ""
    header = f"HloModule chain, num_partitions={devices}{scheduled}"
    return "\n".join([header, ADD, "ENTRY main {", *lines, "}"])


def gather_pairs(pairs: int) -> str:
    """Write a module that gathers each weight for a forward pass, and again on the way back."""
    whole, groups = "f32[256,256]", "dimensions={0}, replica_groups={{0,1,2,3,4,5,6,7}}"
    lines = [f"x0 = {whole} parameter(0)"]
    lines += [f"w{n} = f32[32,256] parameter({n + 1})" for n in range(pairs)]
    for step, n in enumerate([*range(pairs), *reversed(range(pairs))]):
        lines.append(f"g{step} = {whole} all-gather(w{n}), {groups}")
        lines.append(f"x{step + 1} = {whole} dot(x{step}, g{step}), {DOT}")
    return "\n".join(["HloModule pairs, replica_count=8", "ENTRY main {", *lines, "}"])


def matmul_table(rows: int) -> str:
    """Write made-up timings of matmuls of many sizes."""
    chance, lines = random.Random(0), ["m,n,k,seconds"]
    for _ in range(rows):
        m, n, k = (64 * chance.randint(1, 200) for _ in range(3))
        seconds = (6e-6 + 2 * m * n * k / 650e12) * chance.uniform(0.95, 1.1)
        lines.append(f"{m},{n},{k},{seconds:.4g}")
    return "\n".join(lines)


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


def parsing(text: str) -> float:
    before, own = xla_parse_seconds(text), best_seconds(lambda: hlosim.parse(text))
    return own / min(filter(None, (before, xla_parse_seconds(text))))


def simulation_seconds(text: str, hardware: str) -> float:
    return best_seconds(simulation(text, hardware))


def growth(measure: Callable[[Callable[[], object]], float], is_scheduled: bool) -> float:
    """Give what ten times the instructions cost, as a multiple."""
    few, many = (simulation(astra_sim_workload(16, n, is_scheduled), "v5e") for n in (1000, 10000))
    return measure(many) / measure(few)


def plan_seconds(file: Path) -> float:
    began = time.perf_counter()
    hlosim.plan(file, jobs=2)
    return time.perf_counter() - began


def figures(data: Path, scratch: Path, text: str) -> Iterator[Figure]:
    def saved(name: str, content: str) -> Path:
        (scratch / name).write_text(content)
        return scratch / name

    for title, arguments, target in (
        ("`hlosim --help`", ["--help"], 0.3),
        (
            "`hlosim run`, a ten-line module",
            ["run", saved("ten.hlo", TEN_LINES), "--hardware", "v5e"],
            0.35,
        ),
        ("`hlosim run`, Llama 405B on 1,024 GPUs", ["run", data / LLAMA_405B], 1),
        ("`hlosim run`, the unrolled 8B", ["run", data / UNROLLED], 2),
        (
            "`hlosim inspect`, 3,000 pairs of gathers",
            ["inspect", saved("pairs.hlo", gather_pairs(3000))],
            3,
        ),
        (
            "`hlosim calibrate`, 20,000 matmuls",
            ["calibrate", saved("matmuls.csv", matmul_table(20_000)), "--hardware", "h100"],
            5,
        ),
    ):
        yield Figure(title, partial(command_seconds, *arguments), "s", target)
    if xla_parse_seconds(TEN_LINES):
        yield Figure("Parsing the unrolled 8B, over XLA's time", partial(parsing, text), "x", 1.7)
    slow = saved("slow.yaml", "extends: v5p\nslow_chips: {517: 0.8}")
    for devices, remark, hardware, target in (
        (1024, "", "v5p", 0.07),
        (1024, " and one slow chip", str(slow), 5),
        (16384, "", "v5p:16x32x32", 0.25),
        (131072, "", LARGEST, 1),
    ):
        measure = partial(simulation_seconds, astra_sim_workload(devices), hardware)
        yield Figure(f"ASTRA-sim's workload, {devices:,} devices{remark}", measure, "s", target)
    largest = saved("largest.hlo", astra_sim_workload(131072))
    yield Figure(
        "ASTRA-sim's workload, 131,072 devices: memory of the process",
        partial(process_mebibytes, "run", largest, "--hardware", LARGEST),
        "MiB",
        300,
    )
    for kind, is_scheduled, target in (("scheduled", True, 13), ("estimated", False, 12)):
        title = f"Ten times the instructions, {kind}"
        yield Figure(f"{title}: time", partial(growth, best_seconds, is_scheduled), "x", target)
        yield Figure(f"{title}: memory", partial(growth, traced_bytes, is_scheduled), "x", 13)
    yield Figure(
        "A million iterations, over a hundred",
        lambda: simulation_seconds(loop(10**6), "v5e") / simulation_seconds(loop(100), "v5e"),
        "x",
        1.2,
    )
    for name, target in (("plan-70b", 10), ("plan-deepseek", 15)):
        measure = partial(command_seconds, "plan", name, "--jobs", 2, runs=1)
        yield Figure(f"`hlosim plan {name}`, on two cores", measure, "s", target)
    measure = partial(plan_seconds, saved("plan.yaml", PLAN))
    yield Figure("A plan for Llama 3 70B on up to 4,096 chips, on two cores", measure, "s", 20)


def row(figure: Figure, text: str) -> tuple[str, str]:
    """Measure a figure, and write its row and its verdict. `text` gauges the machine."""
    is_scaled = figure.unit == "s"
    before = xla_parse_seconds(text) if is_scaled else None
    scaled = value = figure.measure()
    if before and (after := xla_parse_seconds(text)):
        scaled *= REFERENCE_PARSE_SECONDS / min(before, after)
    here, there, target = (f"{each:.3g} {figure.unit}" for each in (value, scaled, figure.target))
    verdict = f"{'meets' if scaled <= figure.target else 'MISSES'} {target}"
    return f"| {figure.title} | {here} | {there if is_scaled else ''} |", verdict


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    extent = parser.add_mutually_exclusive_group()
    extent.add_argument(
        "--only", action="append", metavar="TEXT", help="rows with this in the title"
    )
    extent.add_argument("--write", action="store_true", help="bring the page up to date")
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
        f"XLA's parser takes about {xla_seconds:.2f} s here.\n\n"
        if xla_seconds
        else "Not scaled.\n\n"
    )
    table += "| Work | Here | Scaled |\n| --- | --: | --: |\n"
    print(table, end="")
    with tempfile.TemporaryDirectory() as scratch:
        wanted = [
            figure
            for figure in figures(arguments.data, Path(scratch), text)
            if any(part.lower() in figure.title.lower() for part in arguments.only or [""])
        ]
        if not wanted:
            parser.error("no row has such a title. See docs/performance.md.")
        for figure in wanted:
            line, verdict = row(figure, text)
            table += f"{line}\n"
            print(line, verdict, flush=True)
    if arguments.write:
        PAGE.write_text(TABLE.sub(lambda _: table, PAGE.read_text()))


if __name__ == "__main__":
    main()
