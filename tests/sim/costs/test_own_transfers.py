"""Kernels that also communicate, on links of 1 GB/s and NICs of 0.1 GB/s."""

import pytest
from pytest import approx

import hlosim
from support import FAULTS, module_of, round_hardware


def engine_gemm(collective_op, lhs, result):
    return module_of(
        f"""x = bf16[{lhs}] parameter(0)
        w = bf16[64,32] parameter(1)
        s = f32[0] constant({{}})
        y = (bf16[{result}], u8[1024]) custom-call(x, s, w, s), custom_call_target="te_gemm_v2_ffi", backend_config={{config = {{collective_op = {collective_op} : i64}}}}""",
        header="num_partitions=8",
    )


@pytest.mark.parametrize(
    ("collective_op", "lhs", "result", "kind", "size_bytes"),
    [
        (1, "2,1024,64", "2,4096,32", "all-gather", 8192 * 64 * 2),
        (1, "1024,2,64", "4096,2,32", "all-gather", 8192 * 64 * 2),
        (2, "2,4096,64", "2,1024,32", "reduce-scatter", 8192 * 32 * 2),
        (2, "8192,64", "2048,32", "reduce-scatter", 8192 * 32 * 2),
    ],
)
def test_a_gemm_with_a_collective_among_four(collective_op, lhs, result, kind, size_bytes):
    found = hlosim.simulate(
        engine_gemm(collective_op, lhs, result), round_hardware("switch", "1x8")
    )
    assert found.flops == approx(2 * 8192 * 64 * 32)
    assert found.collectives[kind].bytes == size_bytes
    assert found.step_seconds == approx(3 / 4 * size_bytes / 1e9)  # the arithmetic is hidden


def test_a_gemm_without_one_sends_nothing():
    assert not hlosim.simulate(engine_gemm(0, "2,4096,64", "2,4096,32"), "h100:1x8").collectives


def test_a_given_time_includes_the_transfer():
    module = hlosim.load(FAULTS / "engine_gather_gemm.hlo")
    result = hlosim.simulate(module, "h100:1x8", costs={"call": "1 us"})
    assert result.step_seconds == approx(1e-6)


def expert_call(target, operands, result, hosts=1):
    module = module_of(
        f"""handle = u8[4096] parameter(0)
        choices = s32[1024,2] parameter(1)
        tokens = bf16[1024,512] parameter(2)
        received = bf16[1,4096,512] parameter(3)
        y = {result} custom-call(handle, {operands}), custom_call_target="{target}", backend_config={{top_k = 2 : i64}}""",
        header=f"num_partitions={8 * hosts}",
    )
    return hlosim.simulate(module, round_hardware("switch", f"{hosts}x8"))


DISPATCH = ("te_ep_dispatch_ffi", "choices, tokens", "bf16[1,4096,512]")
ROUTED_BYTES = 1024 * 2 * 512 * 2


@pytest.mark.parametrize(
    "call",
    [
        DISPATCH,
        ("te_ep_combine_ffi", "received", "bf16[1024,512]"),
        ("te_ep_dispatch_bwd_ffi", "received", "bf16[1024,512]"),
        ("te_ep_combine_bwd_ffi", "tokens", "bf16[1,4096,512]"),
    ],
)
def test_each_token_goes_to_each_of_its_experts(call):
    assert expert_call(*call).step_seconds == approx(7 / 8 * ROUTED_BYTES / 1e9)


def test_routing_gathers_every_device_s_choices():
    result = expert_call("te_ep_prepare_ffi", "choices", "s32[8]")
    assert result.collectives["all-gather"].bytes == 8 * 1024 * 2 * 4


def test_the_range_allows_for_experts_on_other_hosts():
    result = expert_call(*DISPATCH, hosts=2)
    assert result.step_seconds_range[1] > ROUTED_BYTES / 2 / 0.1e9 > result.step_seconds


def test_a_transfer_of_unknown_size_makes_the_time_a_lower_bound():
    module = module_of(
        """x = bf16[65536] parameter(0)
        y = bf16[65536] custom-call(x), custom_call_target="mosaic_gpu_v2", backend_config={uses_xla_collective_metadata = true}""",
        header="num_partitions=8",
    )
    result = hlosim.simulate(module, round_hardware("switch", "1x8"))
    assert result.is_lower_bound
    assert result.step_seconds_range[1] == approx(2 * 7 / 8 * 131072 / 1e9)
