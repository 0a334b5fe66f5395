"""Links that are slower than the rest, and ways round those that are dead."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hlosim.hlo.ops.groups import Ids
from hlosim.hlo.support.errors import SettingError
from hlosim.sim.hardware.schema import BadLink
from hlosim.sim.network.algorithms import RouteStage
from hlosim.sim.network.switch import Switch
from hlosim.sim.network.traffic import Floats, Loads, Sends
from hlosim.sim.network.wiring import IN, OUT, Wiring


@dataclass(frozen=True)
class _LinkFault:
    given: BadLink
    ends: tuple[int, int] | None
    """The chips that a link of a torus or a full mesh leads from and to."""


@dataclass(frozen=True, eq=False)
class Faults:
    """A cluster's bad links, matched to the numbered links of its wiring."""

    wiring: Wiring
    placement: Ids
    bad_links: tuple[BadLink, ...]

    @cached_property
    def _by_link(self) -> dict[int, _LinkFault]:
        found: dict[int, _LinkFault] = {}
        for given in self.bad_links:
            own = dict(self._both_ways(given))
            if earlier := next((found[link].given for link in own if link in found), None):
                alias = "" if str(earlier) == str(given) else f", once as {earlier}"
                raise SettingError(f"`bad_links` names {given} twice{alias}. Keep one entry.")
            found |= own
        return found

    def links_of(self, given: BadLink) -> list[int]:
        return [link for link, _ in self._both_ways(given)]

    @cached_property
    def widths(self) -> Floats:
        """Scale the wiring's widths by the faults. A dead link keeps its own, but is unused."""
        widths = self.wiring.widths.astype(float)
        for link, fault in self._by_link.items():
            widths[link] *= fault.given.speed or 1
        return widths

    def avoided(self, stage: RouteStage) -> RouteStage:
        """Return the same stage with the load of each dead link moved to a detour."""
        loads, hops = stage.loads, stage.hops.copy()
        dead = [link for link, fault in self._by_link.items() if not fault.given.speed]
        if not (is_lost := np.isin(loads.link, dead)).any():
            return stage
        parts = [replace(loads, bytes=loads.bytes * ~is_lost)]
        lost = (column[is_lost] for column in (loads.group, loads.link, loads.bytes))
        for group, link, size in zip(*lost, strict=True):
            links, share = self._detour(int(link), set(dead))
            count, carried = len(links), size * share
            parts.append(Loads(np.full(count, group), np.array(links), np.full(count, carried)))
            hops[group] = max(hops[group], stage.hops[group] + (count - 1 if share == 1 else 1))
        return replace(stage, loads=Loads.total(parts, len(self.widths)), hops=hops)

    def _both_ways(self, given: BadLink) -> Iterator[tuple[int, _LinkFault]]:
        wiring, fabric = self.wiring, self.wiring.fabric
        if max(given.devices) >= len(self.placement):
            raise SettingError(
                f"`bad_links` names {given}, but the module has {len(self.placement)} devices."
            )
        chips = self.placement[list(given.devices)].tolist()
        if given.nic is not None:
            first = wiring.first_nic_link + 2 * chips[0]
            yield from ((first + way, _LinkFault(given, None)) for way in (OUT, IN))
        elif isinstance(fabric, Switch) != (given.port is not None):
            cure = (
                "a switch, so write `port: DEVICE`"
                if given.port is None
                else "links of their own, so write `between: [A, B]`"
            )
            raise SettingError(f"`bad_links` names {given}, but these chips have {cure}.")
        elif given.port is not None:
            yield from ((2 * chips[0] + way, _LinkFault(given, None)) for way in (OUT, IN))
        elif chips[1] not in (neighbours := self._neighbours(chips[0])):
            near = np.flatnonzero(np.isin(self.placement, neighbours)).tolist()
            raise SettingError(
                f"`bad_links` names {given}, but device {given.devices[0]} "
                f"has links only to {near}."
            )
        else:
            for ends in ((chips[0], chips[1]), (chips[1], chips[0])):
                yield self._link(*ends), _LinkFault(given, ends)

    def _neighbours(self, chip: int) -> list[int]:
        fabric = self.wiring.fabric
        domain = np.arange(fabric.chips) + chip - chip % fabric.chips
        return [int(each) for each in domain[fabric.hops(np.full_like(domain, chip), domain) == 1]]

    def _link(self, source: int, target: int) -> int:
        send = Sends.between(np.array([source]), np.array([target]), 1)
        return int(self.wiring.fabric.route(send).link[0])

    def _detour(self, link: int, dead: set[int]) -> tuple[list[int], float]:
        """Find the links that take over from a dead one, and the share that each carries."""
        fault, wiring = self._by_link[link], self.wiring
        links: list[int] = []
        if fault.given.nic is not None:  # its neighbours lend theirs
            span, offset = 2 * wiring.fabric.chips, link - wiring.first_nic_link
            first = link - offset % span + offset % 2
            links = [each for each in range(first, first + span, 2) if each not in dead]
        elif fault.ends:
            links = self._shortest_path(*fault.ends, dead)
        if not links:
            raise SettingError(
                f"{fault.given} is dead, and a collective has no way round it. Give it a speed "
                "above 0, or use `placement` to leave that chip out."
            )
        return links, 1 if fault.ends else 1 / len(links)

    def _shortest_path(self, source: int, target: int, dead: set[int]) -> list[int]:
        paths, todo = {source: list[int]()}, deque([source])
        while todo and target not in paths:
            for chip in self._neighbours(here := todo.popleft()):
                if chip not in paths and (link := self._link(here, chip)) not in dead:
                    paths[chip] = [*paths[here], link]
                    todo.append(chip)
        return paths.get(target, [])
