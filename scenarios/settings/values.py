"""The types of the options' values, with the limits past which a value is refused."""

from typing import Annotated

from pydantic import AfterValidator, Field

from hlosim.hlo.groups import MAX_DEVICES
from hlosim.schedules import scheduling
from hlosim.sim.costs.overrides import GivenCost

MAX_COUNT = 10**12
MAX_GIVEN_FLOPS = 1e24


def _within_limits(cost: GivenCost) -> GivenCost:
    if not (cost.flops or 0) <= MAX_GIVEN_FLOPS:
        raise ValueError(f"`flops` cannot be `{cost.flops}`. The limit is {MAX_GIVEN_FLOPS:g}.")
    return cost


ScheduleName = scheduling.ScheduleName
Count = Annotated[int, Field(ge=0, le=MAX_COUNT)]
DeviceCount = Annotated[int, Field(gt=0, le=MAX_DEVICES)]
Cost = Annotated[GivenCost, AfterValidator(_within_limits)]
# HLO text writes `%while.3`, and people paste that.
InstructionName = Annotated[str, AfterValidator(lambda name: name.removeprefix("%"))]
