"""Other costs that may be the true ones. A gain that is real holds under all of them."""

from dataclasses import dataclass, fields, replace
from random import Random

from hlosim.hlo.ir import Instruction
from hlosim.sim.costs.model import CostModel, KernelCost
from hlosim.sim.hardware.schema import Hardware

_LINK_ERROR = _KERNEL_ERROR = 0.3
_NOISY_DRAWS = 3

SLOW_LINKS, FAST_LINKS, FREE_OVERLAP = "links 30% slower", "links 30% faster", "free overlap"


@dataclass
class _NoisyKernels(CostModel):
    """A kernel keeps its origin in every order, and so its error."""

    draw: int = 0

    def cost(self, instruction: Instruction) -> KernelCost:
        cost = super().cost(instruction)
        if not cost.seconds:
            return cost
        error = Random(f"{self.draw} {instruction.origins[0].name}").uniform(
            -_KERNEL_ERROR, _KERNEL_ERROR
        )
        return replace(cost, seconds=cost.seconds * (1 + error))


class _FreeOverlap(CostModel):
    """The engine does not slow a kernel whose time was given."""

    def cost(self, instruction: Instruction) -> KernelCost:
        cost = super().cost(instruction)
        if cost.is_given or not cost.work:
            return cost
        gap = self.cluster.hardware.chip.launch_gap
        return replace(cost, seconds=cost.seconds + gap, is_given=True)


def perturbed(costs: CostModel) -> dict[str, CostModel]:
    """Return the same model with other links, kernels or overlap, each under a short label."""
    cluster, hardware = costs.cluster, costs.cluster.hardware
    parts = {part.name: getattr(costs, part.name) for part in fields(CostModel)}
    no_drag = hardware.interconnect.model_copy(update={"kernel_drag": 0})
    free = cluster.with_speeds_of(hardware.model_copy(update={"interconnect": no_drag}))
    return {
        SLOW_LINKS: costs.on(cluster.with_speeds_of(_with_links(hardware, 1 - _LINK_ERROR))),
        FAST_LINKS: costs.on(cluster.with_speeds_of(_with_links(hardware, 1 + _LINK_ERROR))),
        FREE_OVERLAP: _FreeOverlap(**parts).on(free),
        **{
            f"noisy kernels, draw {draw}": _NoisyKernels(**parts, draw=draw)
            for draw in range(1, 1 + _NOISY_DRAWS)
        },
    }


def _with_links(hardware: Hardware, factor: float) -> Hardware:
    return hardware.model_copy(
        update={
            name: links.model_copy(update={"bandwidth": links.bandwidth * factor})
            for name, links in (
                ("interconnect", hardware.interconnect),
                ("network", hardware.network),
            )
        }
    )
