"""Reads the JSON report that nccl-tests writes with `-J`."""

import json
import re
from pathlib import Path, PurePath
from typing import Any

from hlosim.hlo.errors import SettingError
from hlosim.sim.calibration.nccl_logs import RankList, kind_of, seconds_by_bandwidth
from hlosim.sim.calibration.samples import TimedCollective, Timings, listed

_OWN_KEY = re.compile(r'"(?:nccl_version|out_of_place|in_place)"\s*:')


def is_nccl_report(text: str) -> bool:
    return text.lstrip().startswith("{") and bool(_OWN_KEY.search(text))


def read_nccl_report(text: str, path: Path, collective: str | None, devices: int | None) -> Timings:
    try:
        return _timings(json.loads(text), path, collective, devices)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError, OverflowError):
        raise SettingError(
            f"{path} is a JSON report of nccl-tests that is cut off or has been changed. Run the "
            "test again, or give the table that it printed."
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
        timings.notes.append(f"{path}: left out result(s) {listed(untimed)}, which have no time.")
    return timings
