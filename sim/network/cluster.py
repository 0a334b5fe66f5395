"""Hardware with devices placed on it, which chooses the cheapest plan for each collective."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import TypeVar

import numpy as np

from hlosim.hlo.ops.groups import Ids
from hlosim.sim.hardware.schema import Hardware
from hlosim.sim.network.algorithms import Route, Router, RouteStage, Style
from hlosim.sim.network.faults import Faults
from hlosim.sim.network.protocols import ProtocolRates, protocol_rates
from hlosim.sim.network.traffic import Fabric, Floats, Loads, Traffic, TransferPhase, TransferPlan
from hlosim.sim.network.wiring import Wiring

_Sizes = TypeVar("_Sizes", float, Floats)


@dataclass(frozen=True)
class _RouteLoad:
    """A route, with what its cost depends on: each stage's busiest link of either kind."""

    route: Route
    peaks: list[tuple[float, float]]
    hops: int
    network_hops: int
    most_copied: float


@dataclass(frozen=True, eq=False)
class _PricedRoute:
    """A route under one protocol, whose time is linear in the collective's size."""

    route: Route
    price: ProtocolRates
    latency_seconds: float
    seconds_per_byte: float

    def seconds(self, size_bytes: _Sizes) -> _Sizes:
        return self.latency_seconds + size_bytes * self.seconds_per_byte


@dataclass(frozen=True, eq=False)
class Cluster:
    hardware: Hardware
    wiring: Wiring
    domains: int
    """The number of slices or hosts, including those that the module leaves idle."""
    placement: Ids
    """The chip on which each device runs."""
    _routes: dict[Traffic, list[_RouteLoad]] = field(default_factory=dict)
    _peaks: dict[RouteStage, tuple[float, float]] = field(default_factory=dict)
    _rates: dict[tuple[Style, bool], list[ProtocolRates]] = field(default_factory=dict)
    _options: dict[Traffic, list[_PricedRoute]] = field(default_factory=dict)
    _choices: dict[tuple[Traffic, float], _PricedRoute] = field(default_factory=dict)
    _plans: dict[_PricedRoute, TransferPlan] = field(default_factory=dict)
    _scaled: dict[tuple[RouteStage, float, float], Loads] = field(default_factory=dict)

    @property
    def fabric(self) -> Fabric:
        return self.wiring.fabric

    @property
    def chips(self) -> int:
        return self.domains * self.fabric.chips

    @cached_property
    def _router(self) -> Router:
        return Router(self.wiring, self.placement)

    @cached_property
    def _faults(self) -> Faults:
        return Faults(self.wiring, self.placement, self.hardware.bad_links)

    @cached_property
    def link_bytes_per_second(self) -> Floats:
        hardware, widths = self.hardware, self._faults.widths
        is_inner = np.arange(len(widths)) < self.wiring.first_nic_link
        return widths * np.where(
            is_inner, hardware.interconnect.bytes_per_second, hardware.network.bytes_per_second
        )

    def with_speeds_of(self, hardware: Hardware) -> "Cluster":
        """Copy the cluster with other latencies and bandwidths, and the same wiring and routes."""
        wiring = (self.wiring, self.domains, self.placement, self._routes, self._peaks)
        return Cluster(hardware, *wiring)

    def with_links_of(self, hardware: Hardware) -> "Cluster":
        """Return the cluster with the bad links of other hardware, and the same placement."""
        is_same = hardware.bad_links == self.hardware.bad_links
        return self if is_same else Cluster(hardware, self.wiring, self.domains, self.placement)

    def seconds(self, traffic: Traffic, size_bytes: float) -> float:
        """Time a collective with all its groups running at once and nothing else on the links."""
        return self._cheapest(traffic, size_bytes).seconds(size_bytes)

    def seconds_at(self, traffic: Traffic, sizes_bytes: Floats) -> Floats:
        """Time it at many sizes at once."""
        return self._choose(traffic, sizes_bytes)[1]

    def plan(self, traffic: Traffic, size_bytes: float) -> TransferPlan:
        option = self._cheapest(traffic, size_bytes)
        if option not in self._plans:
            route, price = option.route, option.price
            phases = [
                self._phase(route, stage, price, n == 0) for n, stage in enumerate(route.stages)
            ]
            name = f"{route.name} {price.protocol}".strip()
            self._plans[option] = TransferPlan(traffic, name, phases)
        return self._plans[option]

    def _cheapest(self, traffic: Traffic, size_bytes: float) -> _PricedRoute:
        if chosen := self._choices.get((traffic, size_bytes)):
            return chosen
        (best,), _ = self._choose(traffic, np.array([size_bytes], float))
        chosen = self._choices[traffic, size_bytes] = self._options[traffic][int(best)]
        return chosen

    def _choose(self, traffic: Traffic, sizes_bytes: Floats) -> tuple[Ids, Floats]:
        """Return the number of the cheapest option at each size, and its seconds."""
        if traffic not in self._options:
            self._options[traffic] = self._allowed(traffic)
        seconds = np.array([option.seconds(sizes_bytes) for option in self._options[traffic]])
        best = seconds.round(13).argmin(axis=0)  # rounded, so that the first of equals wins
        return best, seconds[best, np.arange(len(best))]

    def _allowed(self, traffic: Traffic) -> list[_PricedRoute]:
        if traffic not in self._routes:
            self._routes[traffic] = list(map(self._measured, self._router.routes(traffic)))
        hardware = self.hardware
        options = [
            self._option(load, price)
            for load in self._routes[traffic]
            for price in self._rates_of(load.route.style, load.network_hops > 0)
        ]
        by_kind = {str(kind): names for kind, names in hardware.algorithms.items()}
        known = by_kind.get(traffic.kind, ())
        forced = [option for option in options if option.route.name == hardware.algorithm]
        return forced or [option for option in options if option.route.name in known] or options

    def _rates_of(self, style: Style, uses_network: bool) -> list[ProtocolRates]:
        if (key := (style, uses_network)) not in self._rates:
            self._rates[key] = protocol_rates(self.hardware, *key)
        return self._rates[key]

    def _measured(self, route: Route) -> _RouteLoad:
        route = replace(route, stages=list(map(self._faults.avoided, route.stages)))
        peaks = list(map(self._peaks_of, route.stages))
        hops = np.sum([(stage.hops, stage.network_hops) for stage in route.stages], axis=0)
        farthest = np.lexsort(hops)[-1]
        return _RouteLoad(
            route, peaks, int(hops[0, farthest]), int(hops[1, farthest]), float(route.copied.max())
        )

    def _peaks_of(self, stage: RouteStage) -> tuple[float, float]:
        if stage not in self._peaks:
            widths, first_nic = self._faults.widths, self.wiring.first_nic_link
            busy = np.bincount(stage.loads.link, stage.loads.bytes, len(widths)) / widths
            self._peaks[stage] = float(busy[:first_nic].max()), float(busy[first_nic:].max())
        return self._peaks[stage]

    def _option(self, measured: _RouteLoad, price: ProtocolRates) -> _PricedRoute:
        inner, network, route = price.inner, price.network, measured.route
        latency = measured.hops * inner.hop_seconds + measured.network_hops * network.hop_seconds
        if measured.hops or measured.network_hops or measured.most_copied:
            latency += inner.launch_seconds + network.launch_seconds * (measured.network_hops > 0)
        latency += route.messages * self.hardware.network.message_time
        inner_rate = self.hardware.interconnect.bytes_per_second * inner.relative_bandwidth
        network_rate = self.hardware.network.bytes_per_second * network.relative_bandwidth
        moving = sum(max(near / inner_rate, far / network_rate) for near, far in measured.peaks)
        return _PricedRoute(route, price, latency, moving + measured.most_copied / self._copy_rate)

    @property
    def _copy_rate(self) -> float:
        return self.hardware.interconnect.copy_bandwidth or math.inf

    def _phase(
        self, route: Route, stage: RouteStage, price: ProtocolRates, is_first: bool
    ) -> TransferPhase:
        inner, network = price.inner, price.network
        latency = stage.hops * inner.hop_seconds + stage.network_hops * network.hop_seconds
        if is_first:
            is_remote = np.sum([each.network_hops for each in route.stages], axis=0) > 0
            moves = is_remote | (stage.hops > 0) | (route.copied > 0)
            remote = network.launch_seconds + route.messages * self.hardware.network.message_time
            latency = latency + inner.launch_seconds * moves + remote * is_remote
        copying = route.copied * is_first / self._copy_rate
        loads = self._scaled_loads(stage, inner.relative_bandwidth, network.relative_bandwidth)
        return TransferPhase(latency.astype(float), copying, loads)

    def _scaled_loads(self, stage: RouteStage, inner: float, network: float) -> Loads:
        """Scale up a stage's loads for a protocol that gets these shares of the bandwidths."""
        if (key := (stage, inner, network)) not in self._scaled:
            shares = np.where(stage.loads.link < self.wiring.first_nic_link, inner, network)
            self._scaled[key] = replace(stage.loads, bytes=stage.loads.bytes / shares)
        return self._scaled[key]


@lru_cache(maxsize=4096)
def fixed_plan(traffic: Traffic, seconds: float) -> TransferPlan:
    """Make the plan for a collective whose time is given. It loads no links."""
    groups, none = len(traffic.groups.rows), np.zeros(0, np.int64)
    phase = TransferPhase(
        np.full(groups, float(seconds)), np.zeros(groups), Loads(none, none, np.zeros(0))
    )
    return TransferPlan(traffic, "given", [phase])
