"""Reads the timings in the output of nccl-tests or rccl-tests."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from hlosim.hlo.ops.groups import Rows
from hlosim.hlo.support.errors import SettingError
from hlosim.hlo.support.words import counted
from hlosim.sim.calibration.collective_names import kind_named
from hlosim.sim.calibration.samples import BUS_PASSES, TimedCollective, Timings, bus_factor, listed
from hlosim.sim.network.traffic import PERMUTE

RankLayout = tuple[tuple[int, int] | None, Rows | None]
"""A run's size as hosts x GPUs, and its groups. None stands for the hardware's own."""

_COLUMNS = re.compile(r"\bsize\s+count\s+(?=.*busbw)", re.IGNORECASE)
_RANK = re.compile(
    r"#\s*Rank\s+(?P<rank>\d{1,7})\s+(?:Group\s+(?P<group>\d+))?.*?\bon\s+(?P<host>\S+)\s+device"
    r"(?:\s+\d+\s+\[.*?\](?P<model>.*))?"
)
_ELLIPSIS = re.compile(
    r"\.\.\.|\. \. \.|\u2026|\u22ee|\b(?:snip(?:ped)?|omitted|truncated|etc|more ranks)\b",
    re.IGNORECASE,
)
_STARTING = re.compile(r"test starting:\s*(\w+?)(?:_perf\w*)?\s*$")
_PROGRAM = re.compile(r"\b(\w+)_perf(?:_mpi)?(?![\w/])")
_OTHER_TESTS = ("reduce", "gather", "scatter", "hypercube", "alltoallv", "all_gatherv")
_ROW = re.compile(r"\s*(\d{1,19})\s+\d+\s+([a-z].*)")
_ROW_START = re.compile(r"\s*\d+(?:\s+\d+(?:\s|$)|\s*$)")
_NUMBER = re.compile(r"\d{1,12}(?:\.\d+)?(?:e[-+]?\d)?")
_LONGEST_LINE = 1000
"""The length at which a line is cut. The test's own lines are far shorter."""


@dataclass
class RankList:
    """The list of ranks that a run prints above its table."""

    places: dict[int, tuple[str, str]] = field(default_factory=dict)
    """The group and the host of each rank."""
    ends_in_ellipsis: bool = False

    def layout(self, kind: str, devices: int | None, path: Path) -> RankLayout:
        """Return where the run took place. `devices` is the size that the user gave, if any."""
        if not self.places:
            return None, None
        least = max(self.places) + 1
        if least == len(self.places) and not self.ends_in_ellipsis:
            return self._listed_layout(kind)
        is_split = len({group for group, _ in self.places.values()}) > 1
        agrees = (devices or 0) > least if self.ends_in_ellipsis else devices == least
        if agrees and not is_split:
            return None, None
        raise SettingError(
            f"{path} lists only {len(self.places)} of its ranks, up to rank {least - 1}. Give the "
            "whole log or, for a run in one group, its true size, as in --hardware h100:4x8."
        )

    def is_contradicted(self, kind: str, shown: float | None) -> bool:
        """Say whether a row's busbw / algbw shows that a list which looks whole was cut short."""
        count = len(self.places)
        if not (count and shown) or self.ends_in_ellipsis or max(self.places) >= count:
            return False
        return kind in BUS_PASSES and shown > bus_factor(kind, count)

    def _listed_layout(self, kind: str) -> RankLayout:
        on_host: dict[str, list[str]] = {}
        for group, host in self.places.values():
            on_host.setdefault(host, []).append(group)
        # NCCL_TESTS_SPLIT_MASK splits a run into several groups.
        width, members = max(map(len, on_host.values())), dict[str, list[int]]()
        for number, groups in enumerate(on_host.values()):
            for place, group in enumerate(groups):
                members.setdefault(group, []).append(number * width + place)
        rows = tuple(map(tuple, members.values()))
        if kind == PERMUTE:
            rows = tuple(pair for row in rows for pair in zip(row, row[1:] + row[:1], strict=True))
        return (len(on_host), width), rows


def is_nccl_output(text: str) -> bool:
    return any(_COLUMNS.search(line[:_LONGEST_LINE]) for line in text.split("\n"))


def read_nccl(text: str, path: Path, collective: str | None, devices: int | None) -> Timings:
    """Read the out-of-place times of one run, or of several that follow each other."""
    timings, ranks, broken = Timings(), RankList(), list[int]()
    test, columns, doubted = "", list[str](), list[int]()
    layout: RankLayout | None = None
    by_bandwidth = False
    for number, line in enumerate(_without_prefixes(text), 1):
        if rank := _RANK.search(line):
            if columns:  # another run begins
                ranks, columns = RankList(), []
            ranks.places[int(rank["rank"])] = (rank["group"], rank["host"])
            ranks.ends_in_ellipsis = False
            timings.gpu_models |= {(rank["model"] or "").strip()} - {""}
        elif header := _COLUMNS.search(line):
            columns, layout = line[header.end() :].lower().split(), None
        elif columns and _ROW_START.match(line):
            row = _numbers(line, columns)
            if "algbw" not in row or not row.keys() & {"time", "cputime"}:
                broken.append(number)
                continue
            if "time" in row:
                seconds = row["time"] * 1e-6
            else:
                seconds = seconds_by_bandwidth(row["size"], row["algbw"])
                by_bandwidth = True
            if row["size"] and seconds:
                kind = collective or kind_of(test, path, f"{path}, line {number}")
                layout = layout or ranks.layout(kind, devices, path)
                if ranks.is_contradicted(kind, _bus_factor(row)):
                    doubted.append(number)
                timings.samples.append(TimedCollective(kind, row["size"], seconds, *layout))
        elif named := _test_named(line):
            test = named
        elif not columns and "NCCL" not in line and _ELLIPSIS.search(line):
            ranks.ends_in_ellipsis = True
    if by_bandwidth:
        timings.notes.append(
            f"{path} has the host's `cputime`, so its times are taken from `algbw`. That is coarse "
            "for the smallest sizes, and rows where it is 0.00 are left out."
        )
    if broken:
        timings.notes.append(
            f"{path}: left out {counted(len(broken), 'row')} cut short or interrupted by other "
            f"output, on line {listed(broken)}."
        )
    if doubted:
        timings.notes.append(
            f"WARNING: the bandwidths in {path}, on line {listed(doubted)}, are those of more "
            "ranks than it lists. Give the whole log, or remove the list and give the true size "
            "in --hardware."
        )
    return timings


def _without_prefixes(text: str) -> list[str]:
    """Split the text into lines, without the label or the time that a launcher puts before each.

    The prefix is whatever stands before the `#` of the table's header, with any numbers.
    """
    lines = [line[:_LONGEST_LINE] for line in text.split("\n")]
    before = next(line[: found.start()] for line in lines if (found := _COLUMNS.search(line)))
    words = before.rstrip().removesuffix("#").split()
    if not words:
        return lines
    pattern = r"\s*".join(r"\d+".join(map(re.escape, re.split(r"\d+", word))) for word in words)
    # mpirun tags each write, and a row takes several.
    prefix = re.compile(pattern if "<stdout>" in before else rf"^\s*{pattern}")
    return [prefix.sub(" ", line) for line in lines]


def _test_named(line: str) -> str | None:
    """Return the test that a line starts, by the test's own heading or an echoed command."""
    if heading := _STARTING.search(line):
        return heading[1]
    programs = _PROGRAM.findall(line)
    return next((name for name in programs if kind_named(name) or name in _OTHER_TESTS), None)


def seconds_by_bandwidth(size_bytes: float, gigabytes_per_second: float) -> float:
    """Give a row's time from its `algbw`, which is the device's even with `-C 1`. 0 is unknown."""
    return size_bytes / gigabytes_per_second / 1e9 if gigabytes_per_second else 0


def kind_of(test: str, path: Path, place: str) -> str:
    """Give the collective that a test, or else its file, is named for."""
    if kind := kind_named(test or path.name):
        return kind
    if test:
        raise SettingError(
            f"{place}: XLA has no `{test}` with one size for every peer. Remove that run."
        )
    raise SettingError(f"{path} does not say which collective it timed. Give --collective.")


def _numbers(line: str, columns: list[str]) -> dict[str, float]:
    """Return the numbers in a row of the table, by their column."""
    if not (row := _ROW.match(line)):
        return {}
    # The columns repeat for the in-place run, which counts only if it is the only one.
    pairs = list(zip(columns, row[2].split(), strict=False))
    cells = {column: cell for column, cell in reversed(pairs) if cell != "N/A"}
    numbers = {key: float(cell) for key, cell in cells.items() if _NUMBER.fullmatch(cell)}
    return {**numbers, "size": int(row[1])}


def _bus_factor(row: dict[str, float]) -> float | None:
    """Return the least that busbw / algbw can be, given that both are rounded to two places."""
    return (row["busbw"] - 0.005) / (row["algbw"] + 0.005) if "busbw" in row else None
