"""What XLA's flags change in the runtime, whoever compiled the module."""

from hlosim.schedules.flags import Flags
from hlosim.schedules.gpu.flags import MULTI_STREAMING
from hlosim.sim.hardware.schema import Hardware

_STREAMS = 2


def with_runtime_streams(hardware: Hardware, flags: Flags) -> Hardware:
    """Give a GPU a second channel if multi-streaming is on. Otherwise its collectives queue."""
    if hardware.chip.kind != "gpu" or not flags.value(MULTI_STREAMING, False):
        return hardware
    channels = max(hardware.interconnect.channels, _STREAMS)
    links = hardware.interconnect.model_copy(update={"channels": channels})
    return hardware.model_copy(update={"interconnect": links})
