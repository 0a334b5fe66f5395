"""Attention and grouped matmuls on TPUs: as Pallas calls, and as the generator writes them."""

import json

import pytest
from pytest import approx

import hlosim
from hlosim.sim.costs.masks import Mask
from support import FAULTS, module_of


def called(name, operands, result, flops=0, settings=None, hardware="v6e:1", **stated):
    lines = [f"p{number} = {shape} parameter({number})" for number, shape in enumerate(operands)]
    names = ", ".join(f"p{number}" for number in range(len(operands)))
    cost = {key: str(value) for key, value in {"flops": flops, **stated}.items()}
    metadata = json.dumps({"xprof_metadata": json.dumps(settings or {})})
    lines.append(
        f'{name} = {result} custom-call({names}), custom_call_target="tpu_custom_call", '
        f"frontend_attributes={{kernel_metadata={metadata}}}, "
        f"backend_config={json.dumps({'custom_call_config': {'cost_estimate': cost}})}"
    )
    return hlosim.simulate(module_of("\n".join(lines)), hardware)


def splash(heads=16, length=8192, width=128, share=1.0, indices=(), **more):
    array, flops = f"bf16[2,{heads},{length},{width}]", int(8 * heads * length**2 * width * share)
    return called("splash_mha_fwd", [*indices, *[array] * 3], array, flops, **more)


def gmm(rows, depth, width, groups, hardware):
    operands = [f"bf16[{rows},{depth}]", f"bf16[{groups},{depth},{width}]"]
    flops = 2 * rows * depth * width
    return called("gmm", operands, f"bf16[{rows},{width}]", flops, hardware=hardware)


def generated(hardware, **sizes):
    model = {"layers": 1, "d_model": 2048, "d_ffn": 1024, "heads": 16, "vocab": 128}
    step = {"task": "prefill", "sequence": 8192, "batch": 2}
    return hlosim.run({"workload": {"transformer": model | step | sizes}, "hardware": hardware})


@pytest.mark.parametrize(
    ("hardware", "width", "share", "ms"),
    [  # Tokamax's timings
        ("v6e:1", 64, 1, 6.54),
        ("v6e:1", 128, 1, 3.55),
        ("v6e:1", 128, 0.5, 2.43),
        ("v6e:1", 256, 1, 2.10),
        ("v5p:1", 64, 1, 5.42),
        ("v5p:1", 128, 0.5, 1.92),
        ("v5p:1", 256, 1, 2.85),
    ],
)
def test_attention_takes_about_its_measured_time(hardware, width, share, ms):
    result = splash(2048 // width, width=width, share=share, hardware=hardware)
    assert result.step_seconds == approx(ms / 1e3, rel=0.15)


@pytest.mark.parametrize(("stated", "listed", "live"), [(1, 20, 20), (0.625, 32, 20), (1, 32, 32)])
def test_only_the_live_blocks_count(stated, listed, live):
    settings = {"block_q": 2048, "block_kv": 1024}
    result = splash(share=stated, indices=[f"s8[{listed}]"], settings=settings)
    assert result.flops == approx(splash().flops * live / 32)


def test_a_window_narrows_the_grid_of_jax_s_own_splash():
    settings = {"block_q": 512, "block_kv": 512}
    whole, narrow = (splash(share=0, indices=[f"s8[1,16,{n}]"], settings=settings) for n in (16, 3))
    assert (whole.flops, narrow.flops) == approx((splash().flops / 2, splash().flops * 3 / 16))


def test_a_share_of_the_queries_sees_half_of_the_keys():
    queries, keys = "bf16[2,16,2048,128]", "bf16[2,16,8192,128]"
    result = called("splash_mha_fwd", [queries, keys, keys], queries)
    assert result.flops == approx(splash().flops / 4 / 2)


def test_the_range_allows_for_xla_s_slower_ragged_dot():
    own, tuned = (
        hlosim.simulate(hlosim.load(FAULTS / f"{name}.hlo"), "v6e:1")
        for name in ("tpu_ragged_dot", "gmm")
    )
    assert tuned.step_seconds_range[1] < 2 * tuned.step_seconds < own.step_seconds_range[1]


def test_attention_s_exponentials_are_in_its_rate():
    assert splash(transcendentals=2 * 16 * 8192**2).step_seconds == splash().step_seconds


def test_keys_may_have_their_sequence_last():
    queries, keys = "bf16[2,16,8192,128]", "bf16[2,16,128,8192]"
    flops, settings = int(splash().flops), {"k_layout": 2}
    swapped = called("splash_mha_fwd", [queries, keys, queries], queries, flops, settings)
    assert swapped.step_seconds == approx(splash().step_seconds)


@pytest.mark.parametrize(("causal", "window"), [(False, 0), (True, 0), (True, 128), (True, 2048)])
def test_keys_in_whole_blocks_against_a_count_of_the_blocks(causal, window):
    length, block = 32768, 512
    live = sum(
        (not causal or key <= query) and (not window or query - (key + block - 1) < window)
        for query in range(0, length, block)
        for key in range(0, length, block)
    )
    found = Mask(length, length, causal, window).keys_in_blocks(block)
    assert found == approx(live * block**2 / length, rel=0.04)


def test_the_generator_s_attention_takes_as_long_as_the_kernel():
    seconds = generated("v6e:1").breakdown.by_kind["attention"]
    assert seconds == approx(splash(share=0.5).step_seconds, rel=0.02)


@pytest.mark.parametrize(("hardware", "ms"), [("v6e:1", 5.56), ("v5p:1", 16.3)])
def test_a_grouped_matmul_takes_about_its_measured_time(hardware, ms):
    assert gmm(262144, 4096, 1536, 128, hardware).step_seconds == approx(ms / 1e3, rel=0.15)


def test_the_generator_s_experts_are_grouped_kernels_with_nothing_fused_in():
    result = generated("v5p:1", experts=16, experts_per_token=2, batch=8)
    rows = 8 * 8192 * 2
    experts = [x for x in result.costliest if x.flops == 2 * rows * 2048 * 1024 * x.count]
    assert sum(each.count for each in experts) == 3
    kernel = gmm(rows, 2048, 1024, 16, "v5p:1").step_seconds
    assert sum(each.seconds for each in experts) == approx(3 * kernel, rel=0.01)


def test_a_v6e_has_one_matmul_rate_unless_its_file_gives_two(tmp_path):
    def seconds(count, hardware):
        dot = "dot(x{}, x0), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}"
        lines = [f"x{n + 1} = bf16[32768,32768] {dot.format(n)}" for n in range(count)]
        module = module_of("\n".join(["x0 = bf16[32768,32768] parameter(0)", *lines]))
        return hlosim.simulate(module, hardware).step_seconds

    stock, limited = "v6e:1", tmp_path / "limited.yaml"
    limited.write_text("extends: v6e\nsize: 1\nchip: {sustained_matmul_efficiency: 0.485}")
    assert seconds(40, stock) == approx(10 * seconds(4, stock))
    assert seconds(4, limited) == seconds(4, stock)
    assert seconds(40, limited) == approx(2 * seconds(40, stock) - 1, rel=0.05)
