"""Reads timings of collectives or of matmuls from a CSV file, as spreadsheets save them."""

import csv
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from hlosim.hlo.ir.shapes import ELEMENT_BITS
from hlosim.hlo.support.errors import SettingError, suggest
from hlosim.hlo.support.units import DURATION, SIZE, Dimension
from hlosim.hlo.support.words import counted
from hlosim.sim.calibration.collective_names import kind_named, timed_kinds
from hlosim.sim.calibration.columns import Column, column_named, is_header
from hlosim.sim.calibration.samples import (
    Sample,
    TimedCollective,
    TimedKernel,
    Timings,
    listed,
    matmul_work,
)

Line = tuple[int, list[str]]
"""A row's line number in the file, and its cells."""

_NEEDED = (
    "A CSV needs the columns collective, size_bytes and seconds (and nodes and gpus, or "
    "--hardware with a size), or for matmuls m, n, k and seconds or flops_per_s."
)
_DELIMITERS = ",;\t|"
_RULE = re.compile(r":?-{3,}:?")  # under the header of a Markdown table
_LONG_TYPE_NAMES = {"bfloat": "bf", "float": "f", "fp": "f", "uint": "u", "int": "s"}
_NOT_FLAGGED = re.compile(r"0*(?:[.,]0+)?|false|no?|none|null|nan|n/?a|ok|-", re.IGNORECASE)
_RATE = Dimension("a number", "4096", {"T": 1e12}, least=1)
_COUNT = Dimension("a whole number", "8", {}, most=1e12)
# A separator before exactly three digits may mark thousands. Any other is a decimal mark.
_DECIMAL_MARK = re.compile(r"^0([.,])\d|\d([.,])(?!\d{3}(?![\deE]))\d")
_THOUSANDS = r"[1-9]\d{{0,2}}(?:[{0} '\u00a0\u202f]\d{{3}})+(?![\deE])"


def read_csv(text: str, path: Path, gpus_per_node: int | None = None) -> Timings:
    """Read a table's rows, except those that are flagged, and note what was not used.

    `gpus_per_node` is the hardware's, which completes a table that counts only its nodes.
    """
    (_, headings), *lines = _lines(text, path)
    lines = [(number, cells) for number, cells in lines if cells != headings]
    columns = _choose_columns(headings, lines, path)
    timings, flagged, devices = Timings(), list[int](), set[str | None]()
    keys, assumed = {column.key for column in columns.values()}, dict[str, str]()
    if keys & {"nodes", "gpus", "gpus_per_node"} == {"nodes"}:
        if gpus_per_node:
            assumed["gpus_per_node"] = str(gpus_per_node)
            timings.notes.append(f"{path}: each node is taken to have {gpus_per_node} GPUs.")
        else:  # alone it gives no size, so the hardware's holds
            columns = {i: column for i, column in columns.items() if column.key != "nodes"}
    by_key = {column.key: column for column in (*map(Column, assumed), *columns.values())}
    mark, remarks = _decimal_mark(columns, lines), list[int]()
    filled = {
        columns[i].key for _, row in lines for i, cell in enumerate(row) if i in columns and cell
    }
    for number, cells in lines:
        given = {columns[i].key: cell for i, cell in enumerate(cells) if i in columns and cell}
        if not given:
            remarks.append(number)
            continue
        devices.add(given.get("device"))
        if not _NOT_FLAGGED.fullmatch(given.get("flag", "")):
            flagged.append(number)
            continue
        try:
            if any(cells[len(headings) :]) and len(headings) - 1 in columns:
                raise ValueError("this row has more cells than the header. Check its separators.")
            timings.samples.append(_Row(assumed | given, by_key, mark, filled).sample())
        except KeyError as missing:
            places = (i for i, column in columns.items() if column.key == missing.args[0])
            if (place := next(places, None)) is None:
                raise SettingError(
                    f"{path}, line {number}: there is no {missing}. {_NEEDED}"
                ) from None
            raise SettingError(
                f"{path}, line {number}: the cell in column {place + 1}, `{headings[place]}`, is "
                "empty. Fill it in, or delete the row."
            ) from None
        except ValueError as fault:
            raise SettingError(f"{path}, line {number}: {fault}") from None
    if len(devices - {None}) > 1:
        raise SettingError(f"{path} mixes several values of `device`. Keep the rows of one.")
    if unused := [f"`{h[:40]}`" for i, h in enumerate(headings) if h and i not in columns]:
        timings.notes.append(f"{path}: these columns were not used: {', '.join(unused)}.")
    if remarks:
        timings.notes.append(f"{path}: passed over line {listed(remarks)}, with no timing in it.")
    if flagged:
        timings.notes.append(
            f"{path}: left out {counted(len(flagged), 'flagged row')}, on line {listed(flagged)}."
        )
    return timings


def _lines(text: str, path: Path) -> Iterator[Line]:
    """Yield the header and the rows below it, without titles, comments and empty rows."""
    lines = text.split("\n")
    headers = (
        (index, delimiter)
        for is_comment in (False, True)  # NumPy writes its header as a comment
        for index, line in enumerate(lines)
        for delimiter in _DELIMITERS
        if line.startswith("# ") == is_comment and is_header(line.split(delimiter))
    )
    start, delimiter = next(headers, (0, ""))
    if not delimiter:
        raise SettingError(f"{path} is neither nccl-tests output nor a CSV of timings. {_NEEDED}")
    below = ("\n" if line.startswith(("#", "```")) else f"{line}\n" for line in lines[start + 1 :])
    reader = csv.reader([lines[start], *below], delimiter=delimiter, skipinitialspace=True)
    known = sum(column_named(each) is not None for each in lines[start].split(delimiter))
    number = start + 1
    try:
        for cells in reader:
            swallowed = (line for cell in cells for line in cell.split("\n")[1:])
            if any(line.count(delimiter) >= known - 1 for line in swallowed):
                raise SettingError(
                    f"{path}, line {number}: a quote opens here and takes in the rows below. "
                    "Close it or delete it."
                )
            stripped = [cell.strip() for cell in cells]
            if any(cell and not _RULE.fullmatch(cell) for cell in stripped):
                yield number, stripped
            number = start + reader.line_num + 1
    except csv.Error:
        raise SettingError(
            f"{path}, line {number}: a cell is over the limit of {csv.field_size_limit():,} "
            "characters. Shorten it, or close its quote."
        ) from None


def _choose_columns(headings: list[str], lines: list[Line], path: Path) -> dict[int, Column]:
    """Give one column to each meaning, by its place. The documented spelling comes first."""
    chosen: dict[str, tuple[int, Column]] = {}
    for index, heading in enumerate(headings):
        if not (column := column_named(heading)):
            continue
        cells = ("".join(row[index : index + 1]) for _, row in lines)
        if column.may_be_a_name and not all(re.fullmatch(r"[1-9]\d*", cell) for cell in cells):
            continue
        rival = headings[chosen[column.key][0]].lower() if column.key in chosen else None
        if rival == heading.lower():
            raise SettingError(f"{path} has two columns called `{heading}`. Keep one.")
        if rival is None or heading.lower() == column.key:
            chosen[column.key] = index, column
    return dict(chosen.values())


def _decimal_mark(columns: dict[int, Column], lines: list[Line]) -> str | None:
    """Return the decimal mark that the table's times and rates show, if any shows one."""
    measured = [i for i, column in columns.items() if column.key in ("seconds", "flops_per_s")]
    found = (_DECIMAL_MARK.search(row[i]) for _, row in lines for i in measured if i < len(row))
    return next((each[1] or each[2] for each in found if each), None)


def _xla_type(name: str) -> str:
    """Return XLA's name for a type such as `torch.bfloat16`, `fp16` or `float8_e4m3fn`."""
    name = name.strip().rpartition(".")[2].replace("_", "")
    return re.sub(r"^[a-z]+", lambda word: _LONG_TYPE_NAMES.get(word[0], word[0]), name)


@dataclass(frozen=True)
class _Row:
    """One row's cells, by the key of their column. A missing cell raises KeyError."""

    cells: dict[str, str]
    columns: dict[str, Column]
    decimal_mark: str | None
    filled: set[str]
    """The columns that some row fills. No default stands in for an empty cell of a size or type."""

    def sample(self) -> Sample:
        is_collective = (
            kind_named(self.cells.get("collective", ""))
            or ("m" not in self.cells and self.cells.keys() & {"collective", "size_bytes"})
            or ("m" not in self.columns and "size_bytes" in self.columns)
        )
        return self._collective() if is_collective else self._matmul()

    def _collective(self) -> TimedCollective:
        name = self.cells["collective"]
        if not (kind := kind_named(name)):
            raise ValueError(
                f"`{name}` is not a collective that can be fitted. {suggest(name, timed_kinds())}"
            )
        size_bytes = self._positive("size_bytes", SIZE)
        seconds = self._positive("seconds", DURATION)
        return TimedCollective(kind, size_bytes, seconds, self._hosts_and_gpus())

    def _hosts_and_gpus(self) -> tuple[int, ...] | None:
        keys = ("nodes", "gpus", "gpus_per_node")
        if len(self.cells.keys() & keys) < 2:  # any two give the third
            self._require(*keys)
        hosts, gpus, per_host = map(self._count_if_given, keys)
        if per_host:
            hosts = hosts or max((gpus or per_host) // per_host, 1)
            if gpus not in (None, hosts * per_host):
                raise ValueError("`gpus` must be `nodes` times `gpus_per_node`.")
            return hosts, per_host
        if not gpus:
            return None
        if not hosts:
            return (gpus,)
        if gpus % hosts:
            raise ValueError("`gpus` counts all of them, so it must be a multiple of `nodes`.")
        return hosts, gpus // hosts

    def _matmul(self) -> TimedKernel:
        self._require("dtype")
        batch, (m, n, k) = self._count_if_given("b") or 1, map(self._count, "mnk")
        types = list(map(_xla_type, re.split("x|->", self.cells.get("dtype", "bf16").lower())))
        if unknown := [name for name in types if not ELEMENT_BITS.get(name)]:
            raise ValueError(f"`{unknown[0]}` is not a type. {suggest(unknown[0], ELEMENT_BITS)}")
        if "seconds" not in self.cells and "flops_per_s" in self.columns:
            seconds = 2 * math.prod((batch, m, n, k)) / self._positive("flops_per_s", _RATE)
        else:
            seconds = self._positive("seconds", DURATION)
        return TimedKernel(matmul_work(batch, m, n, k, types[0], types[-1]), seconds)

    def _require(self, *keys: str) -> None:
        for key in keys:
            if key in self.filled and key not in self.cells:
                raise KeyError(key)

    def _count_if_given(self, key: str) -> int | None:
        return self._count(key) if key in self.cells else None

    def _count(self, key: str) -> int:
        if not (value := self._positive(key, _COUNT)).is_integer():
            raise ValueError(f"`{key}` must be a whole number above 0, not `{self.cells[key]}`.")
        return int(value)

    def _positive(self, key: str, dimension: Dimension) -> float:
        text, unit = self._plain_number(key), self.columns[key].unit
        if text[-1].isdigit():
            if unit is None:
                raise ValueError(f"`{text}` has no unit. Call its column `seconds` or `time_us`.")
            text = f"{text} {unit}".strip()
        if (value := dimension.parse(text)) <= 0:
            raise ValueError(f"`{key}` must be above 0.")
        return value

    def _plain_number(self, key: str) -> str:
        """Return a cell with a decimal point, and with no marks between its thousands."""
        text, has_comma = self.cells[key], self.decimal_mark == ","
        if text.isdigit():
            return text
        is_measured = key == "seconds" or text[-1].isalpha()
        if not self.decimal_mark and is_measured and re.match(r"[1-9]\d{0,2},\d{3}(?![,.])", text):
            raise ValueError(
                f"the comma in `{text}` may mark decimals or thousands. Write a decimal point."
            )
        if grouped := re.match(_THOUSANDS.format("." if has_comma else ","), text):
            text = re.sub(r"\D", "", grouped[0]) + text[grouped.end() :]
        return text.replace(",", ".") if has_comma else text
