"""A profile for XLA's profile-guided latency estimator, as a text `ProfiledInstructionsProto`."""

import json
from collections import Counter

from hlosim.hlo.ir import Module
from hlosim.hlo.ops.collectives import collectives_in
from hlosim.sim.result import Result

_PICOSECONDS_IN_A_MICROSECOND = 1e6


def pgle_profile(result: Result, module: Module, with_kernels: bool = True) -> str:
    """Write the mean time of each of the module's instructions that the slowest device ran.

    The GPU compiler drops `latencies`, so a collective's time is given as the cost of its start.
    Without kernels it has only collectives, whose names alone survive a round trip through HLO.
    """
    # XLA knows instructions by name alone.
    names = {each.name for each in module.instructions() if with_kernels or collectives_in(each)}
    times, picoseconds = Counter[str](), Counter[str]()
    for (stream, instruction), runs in result.timelines[0].runs.items():
        if runs.picoseconds and stream not in ("copy waits", "idle") and instruction.name in names:
            times[instruction.name] += runs.times
            picoseconds[instruction.name] += runs.picoseconds
    return "".join(
        f"costs {{ name: {json.dumps(name, ensure_ascii=False)} "
        f"cost_us: {total / times[name] / _PICOSECONDS_IN_A_MICROSECOND:.3f} }}\n"
        for name, total in picoseconds.items()
    )
