import json

import pytest

import hlosim
from hlosim.sim.calibration import calibrate
from hlosim.sim.costs.kernel_work import work_of
from hlosim.sim.costs.matmul_times import matmul_overhead, matmul_seconds
from hlosim.sim.costs.matmuls import Matmul
from hlosim.sim.hardware.files import load_hardware, preset_names
from hlosim.sim.hardware.schema import Chip
from hlosim.sim.simulation import Options, simulate
from support import looped, module_of

ROUND = {
    "kind": "gpu",
    "matmul": {"bf16": 1e12},
    "vector": 1e15,
    "memory": 1e12,
    "memory_bandwidth": 1e18,
    "host_bandwidth": 1e9,
}
SQUARE = "y = bf16[1000,1000] dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}"
"""It takes 2 ms at the peak."""


def step(count, **figures):
    hardware = load_hardware("h100").model_copy(update={"chip": Chip(**ROUND, **figures)})
    return simulate(looped(SQUARE, "bf16[1000,1000]", count), hardware, Options())


@pytest.mark.parametrize(
    ("count", "ms", "rate"),
    [(4, 8, "burst"), (6, 10 + 2 * 2, "sustained"), (50, 10 + 2 * 90, "sustained")],
)
def test_matmuls_slow_down_only_after_the_burst(count, ms, rate):
    result = step(count, sustained_matmul_efficiency=0.5, burst="10 ms")
    assert result.compute_seconds == pytest.approx(ms / 1000, rel=1e-4)
    assert any(f"at their {rate} rate" in each for each in result.assumptions)


def test_a_chip_with_one_rate_keeps_it():
    assert step(50, burst="10 ms").compute_seconds == pytest.approx(0.1, rel=1e-4)


@pytest.mark.parametrize(("efficiency", "ms"), [(0.8, 10 + 92 / 0.5), (0.5, 200), (0.25, 400)])
def test_the_sustained_rate_is_never_above_the_burst_s(efficiency, ms):
    result = step(50, matmul_efficiency=efficiency, sustained_matmul_efficiency=0.5, burst="10 ms")
    assert result.compute_seconds == pytest.approx(ms / 1000, rel=1e-4)


def test_every_gpu_sustains_less_than_its_burst():
    chips = [load_hardware(name).chip for name in preset_names()]
    assert all(
        each.sustained_matmul_efficiency < each.matmul_efficiency
        for each in chips
        if each.kind == "gpu"
    )


def test_calibrating_to_bursts_moves_the_sustained_rate_with_them(tmp_path):
    rows = [f"{n},{n},{n},bf16,{2 * n**3 / 400e12}" for n in range(4096, 16384, 1024)]
    (tmp_path / "a.csv").write_text("\n".join(["m,n,k,dtype,seconds", *rows]))
    figures, stock = calibrate([tmp_path / "a.csv"], "h100", None).figures, load_hardware("h100")
    assert figures["chip.sustained_matmul_efficiency"] == pytest.approx(
        stock.chip.sustained_matmul_efficiency * 400 / 989 / stock.chip.matmul_efficiency, rel=0.05
    )


@pytest.mark.parametrize(
    ("queries", "window", "visible", "keys_read"),
    [(1000, 0, 500, 1000), (1000, 100, 95, 1000), (1, 100, 100, 100), (100, 0, 950, 1000)],
)
def test_causal_attention_counts_and_reads_what_its_queries_see(
    queries, window, visible, keys_read
):
    config = {
        "intermediate_tensor_shape": {"dimensions": [1, 8, queries, 1000]},
        "mask_type": "CAUSAL",
        "sliding_window_length": window,
    }
    module = module_of(f"""
      q = bf16[1,{queries},8,64] parameter(0)
      k = bf16[1,1000,2,64] parameter(1)
      v = bf16[1,1000,2,64] parameter(2)
      c = (bf16[1,{queries},8,64], u8[0]) custom-call(q, k, v),
        custom_call_target="__cudnn$fmhaSoftmax",
        backend_config={json.dumps({"cudnn_fmha_backend_config": config})}""")
    work = work_of(module.entry.root)
    assert work.flops == pytest.approx(4 * queries * 8 * 64 * visible)
    assert work.moved_bytes[0] == pytest.approx(4 * 64 * (queries * 8 + keys_read * 2), abs=1)


@pytest.mark.parametrize(("width", "seconds"), [(256, 4), (128, 4), (64, 5)])
def test_attention_is_slower_with_few_keys_and_narrow_heads(width, seconds):
    chip = Chip(
        **ROUND, attention_efficiency=0.5, attention_half_keys=100, attention_softmax_share=0.25
    )
    attention = Matmul("bf16", 1e12, depth=width, is_attention=True, visible_keys=100)
    assert matmul_seconds(attention, chip) == pytest.approx(seconds)


def attention_ms(way, **figures):
    """Time causal attention beside a matmul. At the peak it takes 2 ms, or 5 ms backwards."""
    shape = "bf16[1,1000,8,125]"
    module = module_of(f"""
      x = bf16[1000,1000] parameter(0)
      q = {shape} parameter(1)
      {SQUARE}
      c = ({shape}, u8[0]) custom-call(q, q, q), custom_call_target="te_fused_attn_{way}_ffi",
        backend_config={{kv_max_seqlen = 1000 : i64, mask_type = 2 : i64}}
      both = (bf16[1000,1000], ({shape}, u8[0])) tuple(y, c)""")
    hardware = load_hardware("h100").model_copy(update={"chip": Chip(**ROUND, **figures)})
    return 1000 * simulate(module, hardware, Options()).breakdown.by_kind["attention"]


@pytest.mark.parametrize(("way", "ms"), [("forward", 2 / 0.8), ("backward", 5 / 0.4)])
def test_attention_has_a_rate_for_each_pass(way, ms):
    found = attention_ms(way, attention_efficiency=0.8, attention_backward_speed=0.5)
    assert found == pytest.approx(ms, rel=1e-4)


@pytest.mark.parametrize(
    ("figures", "efficiency"),
    [
        ({"sustained_matmul_efficiency": 0.5}, 0.5),
        ({"sustained_matmul_efficiency": 0.9}, 0.8),
        ({"sustained_matmul_efficiency": 0.5, "burst": "10 ms"}, 0.8),
        ({"matmul_efficiency": 0.5}, 0.8),
    ],
)
def test_attention_is_no_faster_than_throttled_matmuls(figures, efficiency):
    found = attention_ms("forward", attention_efficiency=0.8, **figures)
    assert found == pytest.approx(2 / efficiency, rel=1e-4)


def test_one_row_reads_one_group_and_pays_for_a_whole_tile():
    module = module_of("""
      x = bf16[1,100] parameter(0)
      w = bf16[8,100,50] parameter(1)
      sizes = s32[8] parameter(2)
      y = bf16[1,50] ragged-dot(x, w, sizes), lhs_contracting_dims={1}, rhs_contracting_dims={1},
        lhs_ragged_dims={0}, rhs_group_dims={0}""")
    work, chip = work_of(module.entry.root), Chip(**ROUND, grouped_half_rows=63, grouped_speed=0.5)
    assert work.moved_bytes[0] == 2 * (100 + 100 * 50 + 50) + 4 * 8
    assert matmul_seconds(work.matmuls[0], chip) == pytest.approx(2 * 64 * 100 * 50 / 0.5e12)


@pytest.mark.parametrize(("fp8_rate", "seconds"), [(2e12, 1.25), (None, 2)])
def test_fp8_falls_short_of_its_own_peak_only_where_there_is_one(fp8_rate, seconds):
    chip = Chip(**ROUND | {"matmul": {"bf16": 1e12, "fp8": fp8_rate}}, fp8_speed=0.8)
    assert matmul_seconds(Matmul("f8e4m3fn", 2e12), chip) == pytest.approx(seconds)
    assert matmul_seconds(Matmul("bf16", 2e12), chip) == pytest.approx(2)


def test_part_of_a_matmul_s_traffic_is_not_hidden():
    chip = Chip(**ROUND, matmul_serial_fraction=0.25, matmul_launch=0.125)
    assert matmul_overhead([Matmul("bf16", 2e12)], 1, chip) == pytest.approx(0.375)


@pytest.mark.parametrize("preset", preset_names())
def test_a_long_step_stays_under_the_peak(preset):
    module = looped(SQUARE.replace("1000", "8192"), "bf16[8192,8192]", 500)
    result = hlosim.simulate(module, preset)
    assert 0.3 < result.flops / result.step_seconds / load_hardware(preset).chip.matmul.bf16 < 1
