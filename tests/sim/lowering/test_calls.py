"""Whatever calls a computation is looked into, on any thread, and in time that suits its size."""

import pytest
from pytest import approx

import hlosim
from support import FAULTS, counting_loop, module_of, round_hardware

GIB = 2**30


def run(name, hardware=None, **options):
    return hlosim.simulate(hlosim.load(FAULTS / f"{name}.hlo"), hardware, **options)


def sizes(result):
    return {kind: (each.count, each.bytes) for kind, each in result.collectives.items()}


@pytest.mark.parametrize("name", ["tpu7x_offloaded", "tpu7x_offloaded_newer"])
def test_collectives_on_sparsecore_are_transfers(name):
    result = run(name, "7x:4")
    assert sizes(result) == {"all-gather": (1, GIB), "all-reduce": (1, GIB)}
    assert not any("costed by the bytes" in each for each in result.assumptions)
    assert result.peak_memory_bytes < 5.6 * GIB  # 1.125 given, 2 delivered, 2 copied, and scratch


def test_a_transfer_on_sparsecore_takes_as_long_as_a_plain_one():
    result = run("sparsecore", "v6e:2x4")
    assert result.step_seconds == approx(hlosim.collective_seconds("v6e:2x4", "all-gather", GIB))


def test_a_second_stream_does_its_matmul():
    result = run("gpu_second_stream", "h100:1")
    assert result.flops == approx(2 * 8192**3, rel=1e-3)
    assert any("another stream" in each for each in result.assumptions)


@pytest.mark.parametrize("start", ["call-start(t), to_apply=f", "async-start(t), calls=f"])
def test_a_loop_inside_an_asynchronous_call_runs_all_its_iterations(start):
    state = "(s32[], f32[8])"
    before = counting_loop('y = f32[8] custom-call(x), custom_call_target="k"', count=5)
    before += f"f {{\n p = {state} parameter(0)\n ROOT w = {state} while(p), condition=loop_test, body=loop_body\n}}"
    body = f"""x = f32[8] parameter(0)
      zero = s32[] constant(0)
      t = {state} tuple(zero, x)
      s = (({state}), {state}) {start}
      ROOT d = {state} {start.split("-")[0]}-done(s)"""
    result = hlosim.simulate(module_of(body, before), "h100", costs={"k": "1s"})
    assert result.step_seconds == approx(5, rel=1e-3)


def test_a_kernel_s_own_transfer_takes_its_link_s_time():
    result = run("tpu_kernel_that_sends", round_hardware("torus", 4))
    assert result.step_seconds == approx(256 * 2**20 / 1e9, rel=0.01)


def test_an_ordering_token_rides_along():
    result = run("token_reduce_scatter", "a100")
    assert (result.devices, sizes(result)) == (4, {"reduce-scatter": (1, 4096 * 1024 * 2 + 2)})


def test_the_hint_for_a_branch_by_index_is_that_of_lax_cond():
    (hint,) = [each for each in run("cond_by_index", "h100").assumptions if "--branch" in each]
    assert "1 is true" in hint


def test_a_long_loop_that_settles_is_followed_to_its_end():
    result = run("long_solver", "h100", costs={"sine": "1ms", "tanh": "0"})
    assert result.step_seconds == approx((5 + 39999 * 4) * 1e-3, rel=0.02)
    assert any("--trip-count refinement=N" in each for each in result.assumptions)


@pytest.mark.parametrize("use", [hlosim.simulate, lambda m: hlosim.transform(m, ["dce"])])
def test_calls_that_multiply_are_refused(use):
    with pytest.raises(hlosim.HlosimError, match="limit of 1,000,000 instructions"):
        use(hlosim.load(FAULTS / "calls30.hlo"))
