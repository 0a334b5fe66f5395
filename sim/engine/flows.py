"""Moves the bytes of the transfers in flight, which share links max-min fairly."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import simpy

from hlosim.sim.engine.clock import Clock
from hlosim.sim.engine.folding import FlowShape
from hlosim.sim.lowering.steps import PICOSECONDS
from hlosim.sim.network.traffic import Floats


@dataclass(eq=False, slots=True)
class Flow:
    """One phase of one transfer, while its bytes are on the links."""

    shape: FlowShape
    remaining_bytes: float
    finished: simpy.Event
    updated_at: int
    bytes_per_picosecond: float = 0

    def bytes_left(self, now: int) -> int:
        return round(self.remaining_bytes - self.bytes_per_picosecond * (now - self.updated_at))


class SharedLinks:
    """All links of a cluster. Rates are worked out again whenever a flow begins or ends."""

    def __init__(self, clock: Clock, link_bytes_per_second: Floats) -> None:
        self._clock = clock
        self._capacity = link_bytes_per_second / PICOSECONDS
        self._flows: list[Flow] = []
        self._timer: simpy.Event | None = None
        self._is_stale = False
        self._rates: dict[tuple[FlowShape, ...], dict[FlowShape, float]] = {}

    def carry(self, shape: FlowShape, size_bytes: int) -> Flow:
        flow = Flow(shape, size_bytes * shape.peak_bytes, self._clock.event(), self._clock.now)
        if not flow.remaining_bytes:
            flow.finished.succeed()
            return flow
        self._flows.append(flow)
        if not self._is_stale:  # flows that begin together share one update
            self._is_stale = True
            self._set_timer(0)
        return flow

    def _set_timer(self, delay: int) -> None:
        self._timer = self._clock.timeout(delay)
        self._timer.callbacks.append(self._update)

    def _update(self, timer: simpy.Event) -> None:
        if timer is not self._timer:
            return
        self._is_stale, now, active = False, self._clock.now, []
        for flow in self._flows:
            rate, elapsed, flow.updated_at = flow.bytes_per_picosecond, now - flow.updated_at, now
            # Compared as times, exactly as the timer was set, so rounding leaves no remainder.
            if rate and round(flow.remaining_bytes / rate) <= elapsed:
                flow.finished.succeed()
            else:
                flow.remaining_bytes -= rate * elapsed
                active.append(flow)
        self._flows = active
        if not active:
            return
        shapes = tuple(flow.shape for flow in active)
        if shapes not in self._rates:
            self._rates[shapes] = fair_rates(shapes, self._capacity)
        rates = self._rates[shapes]
        for flow in active:
            flow.bytes_per_picosecond = rates[flow.shape]
        self._set_timer(min(round(f.remaining_bytes / f.bytes_per_picosecond) for f in active))


def fair_rates(flows: tuple[FlowShape, ...], capacity: Floats) -> dict[FlowShape, float]:
    """Find the max-min fair rates by progressive filling: a flow rises until a link saturates."""
    counts = Counter(flows)
    link = np.concatenate([shape.links for shape in counts])
    weight = np.concatenate([shape.weights * count for shape, count in counts.items()])
    owner = np.repeat(np.arange(len(counts)), [len(shape.links) for shape in counts])
    used, link = np.unique(link, return_inverse=True)
    spare = capacity[used]
    rates, is_rising = np.zeros(len(counts)), np.ones(len(counts), bool)
    while is_rising.any():
        demand = np.bincount(link, weight * is_rising[owner], len(used))
        room = np.divide(spare, demand, out=np.full(len(used), np.inf), where=demand > 0)
        rise = room.min()
        rates[is_rising] += rise
        spare = np.maximum(spare - rise * demand, 0)
        is_rising[owner[room[link] <= rise * (1 + 1e-12)]] = False
    return dict(zip(counts, rates.tolist(), strict=True))
