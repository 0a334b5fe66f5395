"""Runs an estimate's backend on a module, with no simulation."""

import hlosim
from hlosim.hlo.editing.builder import Builder
from hlosim.hlo.ops.devices import count_devices
from hlosim.hlo.ops.verifier import verify
from hlosim.schedules.flags import Flags
from hlosim.schedules.gpu.backend import GPU
from hlosim.schedules.target import Target
from hlosim.schedules.tpu.backend import TPU
from hlosim.sim.hardware.files import load_hardware
from hlosim.sim.simulation import Options, cost_model
from support import assert_same, random_arguments


def finished(module, preset="h100", **flags):
    """The GPU estimate's finished module. Flags are given without their prefix."""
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


def finished_for_tpu(module, preset="v6e", flags=None, proved=True, memory_bytes=None):
    """The estimate's module, with every device's values shown to be the same."""
    hardware = load_hardware(preset)
    costs, chip = cost_model(module, hardware, Options(), []), hardware.chip
    memory = memory_bytes or chip.memory
    target = Target(
        "tpu", preset, costs.grid, costs, memory, memory, chip.vmem, bool, Flags(flags or {})
    )
    result = TPU.compile(module, target)
    verify(result)
    if proved:
        arguments = random_arguments(module)
        assert_same(*(hlosim.evaluate(_rounding(each), arguments) for each in (result, module)))
    return result


def _rounding(module):
    """A copy whose dots round their operands to bf16 at the default precision, as a TPU's do."""
    builder = Builder(copy := module.clone())
    for computation in copy.computations:
        for dot in computation.having("dot"):
            if dot.shape.element_type == "f32" and "operand_precision" not in dot.attributes:
                rounded = (builder.convert(each, "bf16") for each in dot.operands)
                dot.operands = [builder.convert(each, "f32") for each in rounded]
        computation.restore_order()
    return copy
