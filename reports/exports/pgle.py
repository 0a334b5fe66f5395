"""A profile for XLA's profile-guided latency estimator, as a text `ProfiledInstructionsProto`."""

import json
from collections import defaultdict
from statistics import fmean

from hlosim.hlo.ir import Module
from hlosim.sim.result import Result

_PICOSECONDS_IN_A_MICROSECOND = 1e6


def pgle_profile(result: Result, module: Module) -> str:
    """The GPU compiler drops `latencies`, so a collective's time is the cost of its start."""
    names = {each.name for each in module.instructions()}
    times: dict[str, list[int]] = defaultdict(list)
    for span in result.timelines[0].spans:
        if span.stream in ("compute", "communication", "copies") and span.name in names:
            times[span.name].append(span.end - span.start)
    microseconds = {
        json.dumps(name, ensure_ascii=False): fmean(each) / _PICOSECONDS_IN_A_MICROSECOND
        for name, each in times.items()
    }
    return "".join(f"costs {{ name: {k} cost_us: {v:.3f} }}\n" for k, v in microseconds.items())
