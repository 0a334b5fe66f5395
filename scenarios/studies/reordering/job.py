"""Decides whether a JAX job's module gets a new order. On any doubt it does not."""

from functools import partial
from typing import NamedTuple

from hlosim.hlo.ir import Module
from hlosim.hlo.ops.collectives import collectives_of
from hlosim.hlo.support.units import bytes_text, seconds_text
from hlosim.scenarios.compilers.delivery import environment_flags
from hlosim.scenarios.studies.reordering.gains import SIMULATED_ONLY, TimedOrder, gain_of
from hlosim.schedules.gpu.rematerialisation import headroom_bytes
from hlosim.schedules.memory.assignment import Assignment
from hlosim.sim.hardware.schema import Hardware
from hlosim.sim.reordering.orders import NotSearchedError, Order, OrderFinder
from hlosim.sim.result import Result
from hlosim.sim.simulation import Options, ScheduledStep, schedule_step
from hlosim.sim.verdicts import judge

_VISITS = (7_000_000, 1_500_000, 1_500_000)
"""The effort of the search, and of each one more that rematerialisation calls for."""
_SAFE_SHARE = 0.99
"""Of the peak at which rematerialisation would begin, since that is an estimate."""
_MARGIN = 1e-4
"""XLA's peak also counts tables of pointers, which take a few hundred bytes."""


class Chosen(NamedTuple):
    module: Module
    summary: str


def order_for_job(module: Module, hardware: Hardware, peak_bytes: int | None) -> Chosen | None:
    """Return None if it has no collectives to move, and raise the reason for any other refusal."""
    assignment = Assignment(module)
    must_shrink = peak_bytes is not None and assignment.peak_bytes > peak_bytes
    if not must_shrink and not any(collectives_of(module)):
        return None
    flags = environment_flags().get("XLA_FLAGS", {})
    own = TimedOrder(schedule_step(module, hardware, Options(flags=flags)))
    if (before := own.result).is_lower_bound:
        raise NotSearchedError(f"the cost of `{before.uncosted[0].name}` is unknown")
    if not must_shrink and not _could_gain(before):
        raise NotSearchedError("it spends too little on communication for any gain to be sure")
    wanted_bytes = assignment.peak_bytes if peak_bytes is None else int(peak_bytes * (1 - _MARGIN))
    order = _untouched_order(own.step, wanted_bytes, must_shrink)
    timed = TimedOrder(own.step.with_module(order.module))
    after, judgement = timed.result, gain_of(own, timed).judgement
    low, high = judgement.speedup_range
    speedup = f"{judgement.speedup:.2f}x ({low:.2f}x to {high:.2f}x)"
    if judgement.verdict != "faster" and not must_shrink:
        raise NotSearchedError(f"there is no sure gain, at a simulated speed-up of {speedup}")
    return Chosen(
        order.module,
        f"{seconds_text(before.step_seconds)} and {bytes_text(before.peak_memory_bytes)} became "
        f"{seconds_text(after.step_seconds)} and {bytes_text(after.peak_memory_bytes)}, a speed-up "
        f"of {speedup}. {SIMULATED_ONLY}",
    )


def _could_gain(own: Result) -> bool:
    """Say whether even free communication would be judged faster, to spare a useless search."""
    kernel_seconds = own.compute_seconds - own.overlap_slowdown_seconds
    most = own.step_seconds / kernel_seconds if kernel_seconds else 2
    judgements = judge(own, own, "overlap", most), judge(own, own, "traffic", most)
    return any(judgement.verdict == "faster" for judgement in judgements)


def _untouched_order(step: ScheduledStep, wanted_bytes: int, may_slow: bool) -> Order:
    """Find an order within the limit that XLA's rematerialisation, which runs next, will leave."""
    headroom = partial(headroom_bytes, memory_bytes=step.hardware.chip.memory, flags=step.flags)
    finder, order = OrderFinder(step.module, step.costs, frees_synchronous=False), None
    module, peak_bytes = step.module, Assignment(step.module).peak_bytes
    for visits in _VISITS:
        limit_bytes = int(min(wanted_bytes, (peak_bytes + headroom(module)) * _SAFE_SHARE))
        order = finder.find(limit_bytes, visits, may_slow, order)
        module, peak_bytes = order.module, order.peak_bytes
        if peak_bytes <= wanted_bytes and headroom(module) >= 0:
            return order
        if peak_bytes > limit_bytes:
            break
    least = f"the least peak that was found is {bytes_text(peak_bytes)}"
    if peak_bytes > wanted_bytes:
        excess, limit = bytes_text(peak_bytes - wanted_bytes), bytes_text(wanted_bytes)
        raise NotSearchedError(f"{least}, which is {excess} over the limit of {limit}")
    raise NotSearchedError(
        f"{least}, at which XLA's rematerialisation would rewrite the order. To stop that, add "
        "--xla_disable_hlo_passes=rematerialization to XLA_FLAGS"
    )
