"""Offloading as JAX writes it, with `annotate_device_placement`."""

import pytest
from pytest import approx

import hlosim
from hlosim.sim.hardware.files import load_hardware
from support import FAULTS

GIB, ARRAY = 2**30, "f32[16384,16384]"


def placed(name, operand, memory):
    return (
        f'{name} = {ARRAY} custom-call({operand}), custom_call_target="annotate_device_placement", '
        f'custom_call_has_side_effect=true, frontend_attributes={{_xla_buffer_placement="{memory}"}}'
    )


def step(space, *lines):
    layout = f"{{({ARRAY}{{1,0{space}}})->{ARRAY}{{1,0}}}}"
    body = "\n".join([f"x = {ARRAY} parameter(0)", *lines])
    return hlosim.parse(f"HloModule m, entry_computation_layout={layout}\nENTRY e {{\n{body}\n}}")


def trips(module, chip):
    """How many times a GiB crosses to or from the host, and the GiB of arguments in HBM."""
    result = hlosim.simulate(module, f"{chip}:1")
    crossings = result.step_seconds * load_hardware(chip).chip.host_bandwidth / GIB
    return round(crossings), result.argument_bytes / GIB


@pytest.mark.parametrize("chip", ["h100", "v6e"])
@pytest.mark.parametrize("host", ["pinned_host", "unpinned_host"])
def test_only_a_change_of_memory_is_a_copy(chip, host):
    work = f"y = {ARRAY} negate(here)"
    assert trips(step("", placed("here", "x", "device"), work), chip) == (0, 1)
    assert trips(step(":S(5)", placed("here", "x", "device"), work), chip) == (1, 0)
    twice = placed("away", "y", host), placed("still", "away", host)
    assert trips(step(":S(5)", placed("here", "x", "device"), work, *twice), chip) == (2, 0)


def test_offloaded_activations_match_the_real_compiler():
    """jax 0.10.2's finished module takes 56.6 ms, and XLA allocates 1,728 MiB of HBM."""
    result = hlosim.simulate(hlosim.load(FAULTS / "offload_as_traced.hlo"), "h100")
    assert result.step_seconds == approx(0.0566, rel=0.15)
    assert result.peak_memory_bytes < 2.1 * GIB


def test_stablehlo_keeps_its_arguments_on_the_host(tmp_path):
    pytest.importorskip("jaxlib")
    array = "tensor<16384x16384xf32>"
    (path := tmp_path / "step.mlir").write_text(f"""module @step {{
      func.func public @main(%x: {array}, %y: {array} {{mhlo.memory_kind = "pinned_host"}})
          -> {array} {{
        %0 = stablehlo.custom_call @annotate_device_placement(%y) {{has_side_effect = true,
          mhlo.frontend_attributes = {{_xla_buffer_placement = "device"}}}} : ({array}) -> {array}
        %1 = stablehlo.add %0, %x : {array}
        return %1 : {array}
      }}
    }}""")
    assert trips(hlosim.load(path), "h100") == (1, 1)
