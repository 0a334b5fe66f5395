"""Reads timings: nccl-tests output, a CSV, or a module with its profiler trace."""

import csv
import math
import re
from pathlib import Path

from hlosim.hlo.analysis.trip_counts import execution_counts
from hlosim.hlo.collectives import as_collective, wrapped_collectives
from hlosim.hlo.devices import count_devices
from hlosim.hlo.errors import SettingError, suggest
from hlosim.hlo.groups import Rows, device_groups
from hlosim.hlo.ir import Module
from hlosim.hlo.opcodes import COLLECTIVES
from hlosim.hlo.shapes import ELEMENT_BITS
from hlosim.hlo.units import DURATION, SIZE, Dimension
from hlosim.sim.calibration.samples import Sample, TimedCollective, TimedKernel, matmul_work
from hlosim.sim.costs.profiles import read_profile
from hlosim.sim.costs.work import work_of
from hlosim.sim.network.traffic import PERMUTE

_KINDS = {re.sub("-", "", kind): kind for kind in COLLECTIVES - {"ragged-all-to-all"}} | {
    "sendrecv": PERMUTE,
    "broadcast": "collective-broadcast",
}
_RANK = re.compile(r"#\s*Rank\s+(\d+)\s+(?:Group\s+(\d+))?.*?\bon\s+(\S+)\s+device")
_TIMING = re.compile(r"\s*(\d+)\s+\d+\s+[a-z]\w*((?:\s+\S+)+)\s*")
_CSV_COLUMNS = (
    "A CSV needs the columns collective, size_bytes and seconds (and nodes and gpus, or "
    "--hardware with a size), or for matmuls m, n, k and seconds or flops_per_s."
)


def kind_named(text: str) -> str | None:
    """In any spelling: `all_reduce_perf`, `AllReduce`, `all-reduce`."""
    letters = re.sub("[^a-z]", "", text.lower())
    return next((kind for word, kind in sorted(_KINDS.items()) if word in letters), None)


def is_nccl_output(text: str) -> bool:
    return "busbw" in text and bool(re.search(r"^\W*size\s+count", text, re.MULTILINE))


def read_nccl(text: str, path: Path, collective: str | None) -> list[Sample]:
    """One run or several, one after the other. It takes the out-of-place times."""
    samples: list[Sample] = []
    ranks: dict[int, tuple[str, str]] = {}  # each one's group and host
    kind, columns = collective or kind_named(path.name), list[str]()
    for number, line in enumerate(text.splitlines(), 1):
        if rank := _RANK.search(line):
            ranks = {} if int(rank[1]) in ranks else ranks
            ranks[int(rank[1])] = (rank[2], rank[3])
        elif test := re.search(r"(\w+)_perf\b", line):
            kind = collective or kind_named(test[1])
            if kind is None:
                raise SettingError(
                    f"{path}, line {number}: XLA has no `{test[1]}`. Remove that run."
                )
        elif "busbw" in line and "count" in line:
            columns = line.lstrip("# ").split()[3:]
        elif columns and (timing := _TIMING.fullmatch(line)):
            fields = dict(reversed(list(zip(columns, timing[2].split(), strict=False))))
            try:
                microseconds = float(fields["time"])
            except (KeyError, ValueError):
                raise SettingError(
                    f"{path}, line {number}: this row has no time. Remove it."
                ) from None
            if kind is None:
                raise SettingError(
                    f"{path} does not say which collective it timed. Give --collective."
                )
            if int(timing[1]) and microseconds > 0:
                samples.append(
                    TimedCollective(
                        kind, int(timing[1]), microseconds * 1e-6, *_layout(ranks, kind)
                    )
                )
    return samples


def _layout(
    ranks: dict[int, tuple[str, str]], kind: str
) -> tuple[tuple[int, int] | None, Rows | None]:
    """Hosts x GPUs, and the groups of a run that NCCL_TESTS_SPLIT_MASK split."""
    on_host: dict[str, list[str]] = {}
    for group, host in ranks.values():
        on_host.setdefault(host, []).append(group)
    if not on_host:
        return None, None
    width, members = max(map(len, on_host.values())), dict[str, list[int]]()
    for number, groups in enumerate(on_host.values()):
        for place, group in enumerate(groups):
            members.setdefault(group, []).append(number * width + place)
    rows = tuple(map(tuple, members.values()))
    if kind == PERMUTE:
        rows = tuple(pair for row in rows for pair in zip(row, row[1:] + row[:1], strict=True))
    return (len(on_host), width), rows


def read_csv(text: str, path: Path) -> list[Sample]:
    """Rows with a `flag` are left out."""
    lines = [(n, line) for n, line in enumerate(text.splitlines(), 1) if line.strip(" ,;\t")]
    lines = [(n, line) for n, line in lines if not line.startswith("#")]
    header = next(
        (i for i, (_, line) in enumerate(lines) if re.search("seconds|flops_per_s", line, re.I)),
        None,
    )
    if header is None:
        raise SettingError(
            f"{path} is neither nccl-tests output nor a CSV of timings. {_CSV_COLUMNS}"
        )
    delimiter = max(",;\t", key=lines[header][1].count)
    names, *rows = csv.reader(
        (line for _, line in lines[header:]), delimiter=delimiter, skipinitialspace=True
    )
    samples, devices = [], set()
    for (number, _), cells in zip(lines[header + 1 :], rows, strict=False):
        row = {
            name.strip().lower(): cell.strip()
            for name, cell in zip(names, cells, strict=False)
            if cell.strip()
        }
        devices.add(row.get("device"))
        try:
            samples += [] if row.get("flag") else [_sample(row)]
        except KeyError as missing:
            raise SettingError(
                f"{path}, line {number}: there is no {missing}. {_CSV_COLUMNS}"
            ) from None
        except ValueError as fault:
            raise SettingError(f"{path}, line {number}: {fault}") from None
    if len(devices) > 1:
        raise SettingError(f"{path} mixes several values of `device`. Keep the rows of one.")
    return samples


def _sample(row: dict[str, str]) -> Sample:
    def positive(key: str, dimension: Dimension | None = None) -> float:
        value = (dimension or Dimension("a number", "4096", {})).parse(row[key])
        if value <= 0:
            raise ValueError(f"`{key}` must be above 0.")
        return value

    def whole(key: str, default: str | None = None) -> int:
        text = row[key] if default is None else row.get(key, default)
        if not text.isdecimal() or not int(text):
            raise ValueError(f"`{key}` must be a whole number above 0, not `{text}`.")
        return int(text)

    if "collective" in row or "size_bytes" in row:
        if not (kind := kind_named(row["collective"])):
            raise ValueError(
                f"`{row['collective']}` is not a collective. "
                f"{suggest(row['collective'], _KINDS.values())}"
            )
        hosts = whole("nodes", "1")
        if "gpus" in row and whole("gpus") % hosts:
            raise ValueError("`gpus` counts all of them, so it must be a multiple of `nodes`.")
        size = (hosts, whole("gpus") // hosts) if "gpus" in row else None
        return TimedCollective(
            kind, positive("size_bytes", SIZE), positive("seconds", DURATION), size
        )
    sizes = [whole("b", "1"), *map(whole, "mnk")]
    types = re.split("x|->", row.get("dtype", "bf16").lower())
    if unknown := [each for each in types if not ELEMENT_BITS.get(each)]:
        raise ValueError(f"`{unknown[0]}` is not a type. {suggest(unknown[0], ELEMENT_BITS)}")
    is_rate = "flops_per_s" in row and "seconds" not in row
    seconds = (
        2 * math.prod(sizes) / positive("flops_per_s") if is_rate else positive("seconds", DURATION)
    )
    return TimedKernel(
        matmul_work(sizes[0], sizes[1], sizes[2], sizes[3], types[0], types[-1]), seconds
    )


def read_trace(module: Module, trace: Path) -> list[Sample]:
    """Each instruction counts for as much as it takes of the step."""
    measured, grid = read_profile(trace, module), count_devices(module).grid
    runs = {i: count for c, count in execution_counts(module, grid).items() for i in c.instructions}
    timed = {each: measured[each.name] for each in runs if measured.get(each.name)}
    mean = sum(runs[each] * seconds for each, seconds in timed.items()) / max(len(timed), 1)
    samples: list[Sample] = []
    for each, seconds in timed.items():
        weight = runs[each] * seconds / mean
        if collective := as_collective(each):
            groups = device_groups(each, grid).rows
            samples.append(
                TimedCollective(
                    collective.kind, collective.size_bytes, seconds, None, groups, weight
                )
            )
        elif not wrapped_collectives(each) and (work := work_of(each)) and not work.unknown:
            samples.append(TimedKernel(work, seconds, weight))
    return samples
