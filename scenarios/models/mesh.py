"""The devices of a generated transformer, as a size for each axis of parallelism."""

import math
from typing import Annotated, Self

from pydantic import Field, model_validator

from hlosim.hlo.ops.groups import MAX_DEVICES
from hlosim.sim.hardware.schema import Section

DeviceCount = Annotated[int, Field(gt=0, le=MAX_DEVICES)]


class Mesh(Section):
    """The size of each axis of parallelism, outermost first, so `tp` has the nearest devices."""

    pp: DeviceCount = 1
    dp: DeviceCount = 1
    fsdp: DeviceCount = 1
    ep: DeviceCount = 1
    cp: DeviceCount = 1
    tp: DeviceCount = 1

    @model_validator(mode="after")
    def _is_within_the_limit(self) -> Self:
        if self.devices > MAX_DEVICES:
            raise ValueError(f"it has {self.devices:,} devices. The limit is {MAX_DEVICES:,}.")
        return self

    @property
    def sizes(self) -> dict[str, int]:
        return vars(self).copy()

    @property
    def devices(self) -> int:
        return math.prod(vars(self).values())

    @property
    def data_shards(self) -> int:
        return self.dp * self.fsdp * self.ep


def mesh_text(sizes: dict[str, int]) -> str:
    return " ".join(f"{axis}={size}" for axis, size in sizes.items() if size > 1) or "one device"
