"""What a route costs on given links, under each protocol that can carry it."""

from dataclasses import dataclass

from hlosim.sim.hardware.schema import Hardware, Links, Protocol
from hlosim.sim.network.algorithms import Style

_BULK = Protocol.model_construct()
"""The protocol that changes nothing about its links."""


@dataclass(frozen=True)
class LinkRates:
    """The latencies and the bandwidth of one kind of link under one protocol."""

    launch_seconds: float
    hop_seconds: float
    relative_bandwidth: float
    """The share of the bandwidth that it gets. A slower protocol holds its links for longer."""


@dataclass(frozen=True)
class ProtocolRates:
    """One protocol's rates, within a domain and between domains."""

    protocol: str
    inner: LinkRates
    network: LinkRates


def protocol_rates(hardware: Hardware, style: Style, uses_network: bool) -> list[ProtocolRates]:
    inner, network = hardware.interconnect, hardware.network
    forwarding = network.forwarding_efficiency if uses_network else 1

    def price(name: str, key: str | None, slowdown: float = 1, cap: float = 1) -> ProtocolRates:
        protocols = (getattr(links, key) if key else None for links in (inner, network))
        return ProtocolRates(
            name, *map(_rates, (inner, network), protocols, (slowdown, 1), (1, cap))
        )

    if style == "in-switch":
        return [price("", "in_switch", forwarding)] if inner.in_switch else []
    if style != "steps":
        return [price("", "point_to_point", cap=network.pair_efficiency if style == "pairs" else 1)]
    if not inner.low_latency:
        return [price("", None, forwarding)]
    both = [price("bulk", None, forwarding), price("low-latency", "low_latency", forwarding)]
    return [each for each in both if hardware.protocol in (None, each.protocol)]


def _rates(links: Links, protocol: Protocol | None, slowdown: float, cap: float) -> LinkRates:
    protocol = protocol or _BULK
    relative = protocol.relative_bandwidth * slowdown
    return LinkRates(
        links.launch if protocol.launch is None else protocol.launch,
        links.hop_latency if protocol.hop_latency is None else protocol.hop_latency,
        min(relative, cap),
    )
