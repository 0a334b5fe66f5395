"""Reads the JSON report that nccl-tests writes with `-J`."""

import json
import re
from pathlib import Path, PurePath
from typing import Any

from hlosim.hlo.support.errors import SettingError
from hlosim.sim.calibration.nccl_logs import RankList, kind_of, seconds_by_bandwidth
from hlosim.sim.calibration.samples import TimedCollective, Timings, listed

_START = re.compile(r'^[ \t]*\{(?=\s*")', re.MULTILINE)
_OWN_KEY = re.compile(r'"(?:nccl_version|out_of_place|in_place)"\s*:')


def is_nccl_report(text: str) -> bool:
    return bool(_OWN_KEY.search(text) and _START.search(text))


def read_nccl_report(text: str, path: Path, collective: str | None, devices: int | None) -> Timings:
    """Read the report, without the comment or the Markdown fence that may stand around it."""
    try:
        start = next(_START.finditer(text)).end() - 1
        report, end = json.JSONDecoder().raw_decode(text, start)
        if _OWN_KEY.search(text, end):
            raise SettingError(f"{path} holds several reports. Give each as a file of its own.")
        return _timings(report, path, collective, devices)
    except json.JSONDecodeError as error:
        raise SettingError(
            f"{path}, line {error.lineno}, column {error.colno}: this report of nccl-tests is cut "
            "off, or is not valid JSON. Run the test again, or give the table that it printed."
        ) from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError, OverflowError):
        raise SettingError(
            f"{path} lacks a value that nccl-tests writes in `config.devices` or `results`. Run "
            "the test again, or give the table that it printed."
        ) from None


def _timings(
    report: dict[str, Any], path: Path, collective: str | None, devices: int | None
) -> Timings:
    timings, ranks, untimed = Timings(), RankList(), list[int]()
    for device in report.get("config", {}).get("devices") or ():
        ranks.places[int(device["rank"])] = (str(device.get("group")), device["hostname"])
        timings.gpu_models |= {str(device.get("device_info") or "").strip()} - {""}
    program = PurePath(next(iter(report.get("args") or ()), "")).name
    kind = collective or kind_of("".join(re.findall(r"^(\w+)_perf", program)), path, str(path))
    layout = ranks.layout(kind, devices, path)
    for number, row in enumerate(report["results"], 1):
        run, size = row.get("out_of_place") or row.get("in_place") or {}, int(row["size"])
        seconds = float(run.get("time") or 0) * 1e-6 or seconds_by_bandwidth(
            size, float(run.get("alg_bw") or 0)
        )
        if size > 0 and 0 < seconds < float("inf"):
            timings.samples.append(TimedCollective(kind, size, seconds, *layout))
        elif size:
            untimed.append(number)
    if untimed:
        timings.notes.append(f"{path}: left out each result with no time: {listed(untimed)}.")
    return timings
