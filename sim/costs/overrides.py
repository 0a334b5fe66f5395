"""The user's word on what the module does not say, or the model gets wrong."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic import NonNegativeFloat, model_validator

from hlosim.hlo import attributes
from hlosim.hlo.errors import SettingError, suggest
from hlosim.hlo.ir import Instruction, Module
from hlosim.hlo.opcodes import async_parts, unfused_computations
from hlosim.hlo.units import Bytes, Seconds
from hlosim.sim.hardware.schema import Section


class GivenCost(Section):
    """A time, or else matmul FLOPs and HBM bytes for the roofline. A bare value is a time."""

    time: Seconds | None = None
    flops: NonNegativeFloat | None = None
    bytes: Bytes | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_bare_time(cls, given: Any) -> Any:
        return given if isinstance(given, dict | cls) else {"time": given}


@dataclass(frozen=True)
class Overrides:
    """By the instruction's name. A cost may also go by a custom-call's target, or an opcode."""

    trip_counts: Mapping[str, int] = field(default_factory=dict)
    branches: Mapping[str, int] = field(default_factory=dict)
    costs: Mapping[str, GivenCost] = field(default_factory=dict)

    def cost_of(self, instruction: Instruction) -> GivenCost | None:
        if not self.costs or async_parts(instruction.opcode)[1] in ("update", "done"):
            return None
        return next((self.costs[key] for key in _keys(instruction) if key in self.costs), None)

    def check(self, module: Module) -> None:
        for opcode, given in (("while", self.trip_counts), ("conditional", self.branches)):
            found = {
                each.name: each for each in module.instructions() if given and each.opcode == opcode
            }
            for name, value in given.items():
                if name not in found:
                    raise SettingError(
                        f"there is no {opcode} named `{name}`. {suggest(name, found)}"
                    )
                if opcode == "conditional" and value >= (count := len(found[name].branches)):
                    raise SettingError(
                        f"`{name}` has the branches 0 to {count - 1}, and no {value}."
                    )
        computations = unfused_computations(module) if self.costs else []
        kernels = (
            i for c in computations for i in c.instructions if not i.opcode.endswith("-done")
        )
        known = {key: None for each in kernels for key in _keys(each) if key}
        for name in (name for name in self.costs if name not in known):
            raise SettingError(
                f"there is no kernel, start, custom-call target or opcode `{name}` to give a cost. "
                f"{suggest(name, known)}"
            )


def _keys(instruction: Instruction) -> tuple[str, ...]:
    return (
        instruction.name,
        attributes.custom_call_target(instruction),
        async_parts(instruction.opcode)[0],
    )
