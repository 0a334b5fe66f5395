"""The types of the options' values, with the limits past which a value is refused."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from hlosim.schedules.flags import FlagValue
from hlosim.schedules.gpu.flags import AUTOTUNE_RESULTS, PROFILE
from hlosim.sim.costs.overrides import GivenCost

FILE_FLAGS = (PROFILE, AUTOTUNE_RESULTS)
"""The flags whose value is a path that the compiler reads."""

MAX_COUNT = 10**12
MAX_GIVEN_FLOPS = 1e24


def _within_limits(cost: GivenCost) -> GivenCost:
    if not (cost.flops or 0) <= MAX_GIVEN_FLOPS:
        raise ValueError(f"`flops` cannot be `{cost.flops}`. The limit is {MAX_GIVEN_FLOPS:g}.")
    return cost


def _typed(value: FlagValue) -> FlagValue:
    """Read `true`, `1e9` and `1.0` as XLA needs them: a truth value or a whole number."""
    if isinstance(value, str) and value.lower() in ("true", "false"):
        return value.lower() == "true"
    if isinstance(value, str) and re.fullmatch(r"-?\d{1,19}", value):
        return int(value)
    if isinstance(value, str) and re.fullmatch(r"-?\d+(\.\d*)?([eE][-+]?\d{1,2})?", value):
        value = float(value)
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _flag_name(name: str) -> str:
    if not re.fullmatch(r"(--)?[A-Za-z]\w{0,199}", name, re.ASCII):
        raise ValueError(
            f"`{name}` cannot be a flag. Write one such as xla_gpu_enable_triton_gemm."
        )
    return name.removeprefix("--")


def spelt_out(count: object) -> object:
    """Read the `15B` and `2T` in which people give the tokens of a training run."""
    if parts := re.fullmatch(r"(\d+(?:\.\d+)?) ?([BT])", str(count).upper()):
        return f"{parts[1]}e{9 if parts[2] == 'B' else 12}"
    return count


CompilerChoice = Literal["estimate", "xla"]
Flag = Annotated[FlagValue, AfterValidator(_typed)]
FlagName = Annotated[str, AfterValidator(_flag_name)]
Count = Annotated[int, Field(ge=0, le=MAX_COUNT)]
Cost = Annotated[GivenCost, AfterValidator(_within_limits)]
# HLO text writes `%while.3`, and people paste that.
InstructionName = Annotated[str, AfterValidator(lambda name: name.removeprefix("%"))]
