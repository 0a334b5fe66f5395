"""Runs the GPU estimate's backend on a module, with no simulation."""

import hlosim
from hlosim.hlo.ops.devices import count_devices
from hlosim.hlo.ops.verifier import verify
from hlosim.schedules.flags import Flags
from hlosim.schedules.gpu.backend import GPU
from hlosim.schedules.target import Target
from support import assert_same, random_arguments


def finished(module, preset="h100", **flags):
    """The estimate's finished module. Flags are given without their prefix."""
    flags = {k if k == "optimization_level" else f"xla_gpu_{k}": v for k, v in flags.items()}
    grid, memory = count_devices(module).grid, 80 * 2**30
    target = Target("gpu", preset, grid, None, memory, memory, 0, bool, Flags(flags))
    result = GPU.compile(module, target)
    verify(result)
    assert not target.flags.unmodelled
    return result


def proved(module, **flags):
    result, arguments = finished(module, **flags), random_arguments(module)
    assert_same(hlosim.evaluate(result, arguments), hlosim.evaluate(module, arguments), 1e-4)
    return result
