"""Works out how busy each link was, in the part of the cluster around the busiest."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from hlosim.sim.engine.folding import Folding
from hlosim.sim.engine.timeline import Timeline
from hlosim.sim.lowering.steps import PICOSECONDS
from hlosim.sim.network.cluster import Cluster
from hlosim.sim.network.switch import FullMesh
from hlosim.sim.network.torus import Torus
from hlosim.sim.network.traffic import Fabric, Floats
from hlosim.sim.network.wiring import IN, OUT, Wiring

MOST_CHIPS = 64


@dataclass(frozen=True)
class LinkUse:
    """How busy one direction of one link was."""

    kind: str
    """A torus axis (`x`, `y`, `z`), `nvlink` to a host's switch, `mesh` between two GPUs, `nic`,
    or `spine` from a leaf switch."""
    source: str
    target: str
    """The link's two ends, such as `chip 5`, `switch 0` (a host's), `leaf 2` or `spine`."""
    utilisation: float
    """The bytes that it carried, protocol overhead included, over bandwidth times step."""
    domain: int = 0
    """The number of the slice or host that it belongs to."""
    source_at: tuple[int, ...] | None = None
    target_at: tuple[int, ...] | None = None
    """Each end's coordinates in its slice, or its number in its host. A switch has None."""


def link_use(cluster: Cluster, folding: Folding, timelines: Sequence[Timeline]) -> list[LinkUse]:
    """List the links around the busiest, which comes first. There are none if nothing was sent."""
    sent: Counter[int] = Counter()
    for timeline in timelines:
        sent.update(timeline.carried)
    carried = np.zeros(len(folding.link_bytes_per_second))
    for number, size_bytes in sorted(sent.items()):
        for flow in folding.group_classes[number].flows:
            carried[flow.links] += flow.weights * (flow.peak_bytes * size_bytes)
    step_seconds = max(timeline.end for timeline in timelines) / PICOSECONDS
    if not carried.any() or not step_seconds:
        return []
    shares = (carried / folding.link_bytes_per_second / step_seconds)[folding.class_of_link]
    wiring = cluster.wiring
    chips = _chips_around(wiring, _chip_of(wiring, int(shares.argmax())))
    links = [link for chip in chips for link in _fabric_links(wiring, chip, shares)]
    if wiring.domains > 1:
        links += _network_links(wiring, chips, shares)
    return sorted(links, key=lambda link: -link.utilisation)


def _chip_of(wiring: Wiring, link: int) -> int:
    """Find the chip that a link belongs to. For a link to the spine, it is its leaf's first."""
    if link < wiring.first_nic_link:
        return link // wiring.fabric.links_per_chip
    port = (link - wiring.first_nic_link) // 2
    if port < wiring.chips:
        return port
    return int(np.argmax(wiring.leaf(np.arange(wiring.chips)) == port - wiring.chips))


def _shape(fabric: Fabric) -> tuple[int, ...]:
    return fabric.shape if isinstance(fabric, Torus) else (fabric.chips,)


def _place(fabric: Fabric, chip: int) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(chip % fabric.chips, _shape(fabric))))


def _chips_around(wiring: Wiring, centre: int) -> list[int]:
    """Choose the chips to show: a few whole domains, or one block of a large one."""
    shape = (wiring.domains, *_shape(wiring.fabric))
    block = [min(wiring.domains, max(MOST_CHIPS // wiring.fabric.chips, 1)), *shape[1:]]
    while math.prod(block) > MOST_CHIPS:
        block[block.index(max(block))] = math.ceil(max(block) / 2)
    firsts = np.array(np.unravel_index(centre, shape)) // block * block
    window = tuple(slice(first, first + side) for first, side in zip(firsts, block, strict=True))
    return [int(chip) for chip in np.arange(wiring.chips).reshape(shape)[window].flat]


def _fabric_links(wiring: Wiring, chip: int, shares: Floats) -> Iterator[LinkUse]:
    fabric, name = wiring.fabric, f"chip {chip}"
    domain, here = chip // fabric.chips, _place(fabric, chip)
    own = shares[chip * fabric.links_per_chip :][: fabric.links_per_chip].tolist()

    def to_chip(kind: str, axis: int, place: int, share: float) -> LinkUse:
        target = chip + (place - here[axis]) * math.prod(_shape(fabric)[axis + 1 :])
        there = (*here[:axis], place, *here[axis + 1 :])
        return LinkUse(kind, name, f"chip {target}", share, domain, here, there)

    if isinstance(fabric, Torus):
        for number, share in enumerate(own):
            axis, is_backward = divmod(number, 2)
            length, place = fabric.shape[axis], here[axis] + (-1 if is_backward else 1)
            if 0 <= place < length or (fabric.wraps[axis] and length > 1):
                name_of_axis = "xyz"[axis] if axis < 3 else f"axis {axis}"
                yield to_chip(name_of_axis, axis, place % length, share)
    elif isinstance(fabric, FullMesh):
        yield from (to_chip("mesh", 0, n, share) for n, share in enumerate(own) if (n,) != here)
    else:
        yield LinkUse("nvlink", name, f"switch {domain}", own[OUT], domain, here, None)
        yield LinkUse("nvlink", f"switch {domain}", name, own[IN], domain, None, here)


def _network_links(wiring: Wiring, chips: list[int], shares: Floats) -> Iterator[LinkUse]:
    ports = shares[wiring.first_nic_link :].reshape(-1, 2)
    leaves: dict[int, int] = {}
    for chip, leaf in zip(chips, wiring.leaf(np.array(chips)).tolist(), strict=True):
        domain, here = chip // wiring.fabric.chips, _place(wiring.fabric, chip)
        leaves.setdefault(leaf, domain)
        sent, received = ports[chip].tolist()
        yield LinkUse("nic", f"chip {chip}", f"leaf {leaf}", sent, domain, here, None)
        yield LinkUse("nic", f"leaf {leaf}", f"chip {chip}", received, domain, None, here)
    if len(ports) > wiring.chips:  # links to the spine exist only where they can be full
        for leaf, domain in leaves.items():
            sent, received = ports[wiring.chips + leaf].tolist()
            yield LinkUse("spine", f"leaf {leaf}", "spine", sent, domain)
            yield LinkUse("spine", "spine", f"leaf {leaf}", received, domain)
