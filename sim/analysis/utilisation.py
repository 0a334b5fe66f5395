"""Model FLOPs utilisation (MFU), for runs and for the points of plans."""

import math

from hlosim.sim.hardware.schema import Chip


def mfu(step_flops: float, step_seconds: float, devices: int, chip: Chip) -> float:
    """Return the share of the chips' peak bf16 rate that the FLOPs of all devices make up.

    A chip of several devices counts whole, as it is rented whole.
    """
    rented = math.ceil(devices / chip.devices) * chip.devices
    return step_flops / (step_seconds * rented * chip.matmul.bf16) if step_seconds else 0
