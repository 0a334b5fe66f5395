"""What XLA's flags change in the runtime, whoever compiled the module."""

from hlosim.hlo.ir import Module
from hlosim.hlo.ir.marks import is_eager
from hlosim.schedules.flags import Flags
from hlosim.schedules.gpu.flags import MULTI_STREAMING
from hlosim.sim.hardware.schema import Hardware

_STREAMS = 2
_EAGER_STREAMS = 8
"""PyTorch has one for each group of devices."""


def with_runtime_streams(hardware: Hardware, module: Module, flags: Flags) -> Hardware:
    """Give a GPU a second channel if multi-streaming is on. Otherwise its collectives queue."""
    if hardware.chip.kind != "gpu" or not (is_eager(module) or flags.value(MULTI_STREAMING, False)):
        return hardware
    streams = _EAGER_STREAMS if is_eager(module) else _STREAMS
    channels = max(hardware.interconnect.channels, streams)
    links = hardware.interconnect.model_copy(update={"channels": channels})
    return hardware.model_copy(update={"interconnect": links})
