"""On round-number hardware: 1 TFLOP/s, and where a test says so, 1 GB/s of HBM."""

import json

import pytest

import hlosim
from support import corpus, loaded, looped, module_of, round_hardware

SCHEDULED = "is_scheduled=true"
HBM = "memory_bandwidth: 1 GB/s"
DOT = "lhs_contracting_dims={1}, rhs_contracting_dims={0}"


@pytest.fixture
def run(tmp_path):
    def simulate(body, chip="", more="", before="", header=SCHEDULED, **options):
        (path := tmp_path / "chip.yaml").write_text(
            f"extends: {round_hardware('switch')}\nchip: {{{chip}}}\n{more}"
        )
        return hlosim.simulate(module_of(body, before, header), path, **options)

    return simulate


def square(type_="bf16", extra=""):
    """2 GFLOP."""
    return f"a = {type_}[1000,1000] parameter(0)\n d = dot(a, a), {DOT}{extra}"


RATES = "vector: 0.1 TFLOP/s, matmul: {bf16: 1 TFLOP/s, f32: 0.5 TFLOP/s, fp8: 2 TFLOP/s}"
HIGHEST = ", operand_precision={highest,highest}"


@pytest.mark.parametrize(
    ("body", "chip", "milliseconds"),
    [
        (square(), "", 2),
        (square(), "matmul_efficiency: 0.5, launch: 1 ms, matmul_launch: 2 ms", 7),
        (square(), "matmul_half_outputs: 1e6, matmul_half_depth: 500", 2 * 2 * 1.5),
        (square(), HBM, 6),
        (square(), f"{HBM}, serial_fraction: 0.5", 7),
        (square("f8e4m3fn"), RATES, 1),
        (square("f32"), RATES, 4),
        (square("f32", HIGHEST), RATES, 20),
        (square("f32", HIGHEST), "kind: tpu", 12),
        (square("c64"), RATES, 16),
        (square("s32"), RATES, 20),
        ("a = s8[9000000] parameter(0)\n s = dynamic-slice(a, s32[] constant(0)), dynamic_slice_sizes={1000000}", HBM, 2),
        ("a = s8[9000,1000] parameter(0)\n i = s8[1000] parameter(1)\n g = gather(a, i), offset_dims={1}, collapsed_slice_dims={0}, start_index_map={0}, index_vector_dim=1, slice_sizes={1,1000}", HBM, 2.001),
        ("a = s8[9000000] parameter(0)\n u = s8[1000000] parameter(1)\n d = dynamic-update-slice(a, u, s32[] constant(0))", HBM, 2),
        ("a = c64[125,1000] parameter(0)\n f = fft(a), fft_type=FFT, fft_length={125,1000}", HBM, 4),
        ('a = u32[250000] parameter(0)\n s = (u32[250000], u8[64]) custom-call(a), custom_call_target="__cub$DeviceRadixSort"', HBM, 8),
        ("a = f32[1000,8192] parameter(0)\n s = sort(a), dimensions={1}, to_apply=sum", HBM, 2 * 32.768 * 6),
    ],
)  # fmt: skip
def test_times(run, body, chip, milliseconds):
    assert run(body, chip).step_seconds == pytest.approx(milliseconds * 1e-3, 1e-5)


def test_a_new_bf16_peak_takes_the_other_peaks_along(tmp_path):
    (path := tmp_path / "half.yaml").write_text(
        "extends: h100\nchip: {matmul: {bf16: 494.5 TFLOP/s}}"
    )
    module = module_of(square("f32").replace("1000", "16384"))
    assert hlosim.simulate(module, path).step_seconds == pytest.approx(
        2 * hlosim.simulate(module, "h100").step_seconds, 1e-3
    )


IMAGE, FILTER, OUT = "bf16[2,10,10,4]", "bf16[3,3,4,8]", "bf16[2,8,8,8]"
CONVOLUTION = "window={size=3x3}, dim_labels=b01f_01io->b01f"
Q = "bf16[2,1024,8,64]"
ATTENTION = 2 * 2 * 2 * 8 * 1024 * 1024 * 64


def fmha(**config):
    shape = {"intermediate_tensor_shape": {"dimensions": ["2", "8", "1024", "1024"]}}
    return f"backend_config={json.dumps({'cudnn_fmha_backend_config': shape | config})}"


@pytest.mark.parametrize(
    ("target", "operands", "result", "attributes", "flops"),
    [
        ("__cudnn$convForward", [IMAGE, FILTER], OUT, CONVOLUTION, 2 * 1024 * 36),
        ("__cudnn$convBackwardInput", [OUT, FILTER], IMAGE, CONVOLUTION, 2 * 1024 * 36),
        ("__cudnn$convBackwardFilter", [IMAGE, OUT], FILTER, CONVOLUTION, 2 * 1024 * 36),
        ("__cudnn$fmhaSoftmax", [Q] * 3, Q, fmha(mask_type="NO_MASK"), ATTENTION),
        ("__cudnn$fmhaSoftmax", [Q] * 3, Q, fmha(mask_type="CAUSAL"), ATTENTION / 2),
        ("__cudnn$fmhaSoftmaxBackward", [Q] * 3, Q, fmha(), ATTENTION * 2.5),
        ("te_fused_attn_forward_ffi", [Q] * 3, Q, "backend_config={kv_max_seqlen = 1024 : i64, mask_type = 2 : i64}", ATTENTION / 2),
        ("__cublas$gemm", ["bf16[3,5]", "bf16[5,7]"], "bf16[3,7]", 'backend_config={"gemm_backend_config":{"dot_dimension_numbers":{"lhs_contracting_dimensions":["1"]}}}', 210),
        ("tpu_custom_call", [Q], Q, 'backend_config={"custom_call_config":{"cost_estimate":{"flops":"12345678"}}}', 12345678),
    ],
)  # fmt: skip
def test_library_calls(run, target, operands, result, attributes, flops):
    given = ", ".join(f"{shape} parameter({number})" for number, shape in enumerate(operands))
    found = run(
        f'c = ({result}, u8[16]) custom-call({given}), custom_call_target="{target}", {attributes}'
    )
    assert (found.flops, found.step_seconds) == (flops, pytest.approx(flops / 1e12))
    assert not any(target in line for line in found.assumptions)


def test_dequantised_operands_make_an_fp8_matmul(run):
    body = f"""q = f8e4m3fn[1000,1000] parameter(0)
      scale = bf16[1000,1000] broadcast(bf16[] parameter(1)), dimensions={{}}
      a = multiply(bf16[1000,1000] convert(q), scale)
      t = transpose(a), dimensions={{1,0}}
      d = dot(a, t), {DOT}"""
    assert run(body, RATES, header="").step_seconds == pytest.approx(1e-3)


def test_offloaded_data_is_on_the_host_and_its_copies_overlap(run):
    body = f"""x = f32[500,500] parameter(0)
      a = dot(x, x), {DOT}
      away = f32[500,500] custom-call(a), custom_call_target="MoveToHost"
      flat = f32[250000] reshape(away)
      b = dot(f32[4000,500] parameter(1), a), {DOT}
      back = f32[250000] custom-call(flat), custom_call_target="MoveToDevice"
      r = tuple(b, back)"""
    result = run(body, header="")
    assert result.memory.peak_bytes_by_space["host"] == 10**6
    assert 2.25e-3 <= result.step_seconds <= 3.25e-3  # of 4.25 ms end to end


def test_an_async_copy_into_a_slice_on_the_host_moves_only_the_slice(run):
    def seconds(rows):
        stack = f"f32[{rows},250000]{{1,0:S(5)}}"
        inputs = (
            f"s = {stack} parameter(0)\n x = f32[1,250000] parameter(1)\n i = s32[] parameter(2)"
        )
        before = f"""update {{ {inputs}\n ROOT u = {stack} dynamic-update-slice(s, x, i, i) }}
          wrapped {{ {inputs}\n ROOT f = {stack} fusion(s, x, i), kind=kCustom, calls=update }}"""
        body = f"""{inputs}
          start = (({stack}, f32[1,250000], s32[]), {stack}, u32[]) async-start(s, x, i), calls=wrapped
          ROOT done = {stack} async-done(start)"""
        return run(body, before=before).step_seconds

    assert seconds(32) == seconds(2) > 0


OVERLAPPED = """x = f32[500,500] parameter(0)
  s = (f32[500,500], f32[500,500]) collective-permute-start(x), source_target_pairs={{0,1},{1,0}}
  w = %s
  d = f32[500,500] collective-permute-done(s)"""


def test_a_transfer_takes_cores_while_it_runs(run):
    result = run(
        OVERLAPPED % f"dot(f32[4000,500] parameter(1), x), {DOT}",
        more="interconnect: {compute_share: 0.2}",
    )
    assert (result.step_seconds, result.overlap_slowdown_seconds) == pytest.approx((2.2e-3, 0.2e-3))


def test_an_array_that_is_passed_twice_is_read_once(run):
    result = run("x = f32[1000000] parameter(0)\n y = multiply(x, x)", "memory_bandwidth: 1 GB/s")
    assert result.step_seconds == pytest.approx(8e-3)


def test_a_transfer_takes_hbm_bandwidth_while_it_runs(run):
    result = run(OVERLAPPED % "negate(f32[2500000] parameter(1))", "memory_bandwidth: 10 GB/s")
    assert result.step_seconds == pytest.approx((20e6 + 2e6) / 10e9)


MYSTERY = f"""a = f32[500,500] parameter(0)
  d = dot(a, a), {DOT}
  c = f32[500,500] custom-call(negate(d)), custom_call_target="mystery"
  r = f32[500,500] all-reduce(c), to_apply=sum, replica_groups={{{{0,1}}}}"""


@pytest.mark.parametrize(
    ("costs", "milliseconds"),
    [({}, 1.25), ({"mystery": "2 ms"}, 3.25), ({"c": {"flops": 3e9}}, 4.25), ({"d": "1 ms"}, 2), ({"r": 0}, 0.25), ({"all-reduce": "4 ms"}, 4.25)],
)  # fmt: skip
def test_given_costs(run, costs, milliseconds):
    result = run(MYSTERY, "kind: tpu", header="", costs=costs)
    assert result.step_seconds == pytest.approx(milliseconds * 1e-3)
    assert any("--cost mystery=" in line for line in result.assumptions) == costs.keys().isdisjoint(
        {"mystery", "c"}
    )


@pytest.mark.parametrize(("costs", "message"), [({"mistery": 1}, "Did you mean `mystery`"), ({"c": {"flop": 1}}, "Did you mean `flops`")])  # fmt: skip
def test_a_wrong_cost(run, costs, message):
    with pytest.raises(hlosim.HlosimError, match=message):
        run(MYSTERY, costs=costs)


def test_a_loop_can_be_given_a_cost():
    assert (
        hlosim.simulate(
            looped("y = negate(x)"), round_hardware("switch"), costs={"loop": 2}
        ).step_seconds
        == 2
    )


@pytest.mark.parametrize(("cycles", "wish", "milliseconds"), [(2500000, None, 2.5), (2500000, False, 2), (9000000, None, 2), (9000000, True, 9), (1000000, None, 2)])  # fmt: skip
def test_the_compiler_s_cycles_count_only_on_its_own_chip(run, cycles, wish, milliseconds):
    body = square(extra=f', backend_config={{"window_config":{{"estimated_cycles":"{cycles}"}}}}')
    assert run(body, "kind: tpu, clock: 1 GHz", compiler_cycles=wish).step_seconds == pytest.approx(
        milliseconds * 1e-3
    )


@pytest.mark.parametrize("path", corpus("tpu/*_v[56]e.hlo.gz"))
def test_real_dumps_are_told_apart_by_generation(path):
    for chip in ("v5e", "v6e"):
        is_used = "compiler's own estimated_cycles" in " ".join(
            hlosim.simulate(loaded(path), chip).assumptions
        )
        assert is_used == (chip in path.name)


def test_the_buffers_at_the_peak(run):
    result = run(f"""w = f32[250,500] parameter(0)
      g = f32[500,500] all-gather(w), dimensions={{0}}, metadata={{op_name="fetch" source_file="m.py" source_line=7}}
      fast = f32[100]{{0:S(1)}} parameter(1)
      h = f32[500,500]{{1,0:T(8,128)}} dot(g, g), {DOT}
      r = f32[] reduce(h, f32[] constant(0)), dimensions={{0,1}}, to_apply=sum""")
    memory = result.memory
    assert (memory.peak_at, memory.peak_bytes_by_space) == (
        "h",
        {"hbm": 1_500_000 + 504 * 512 * 4 + 8, "vmem": 400, "host": 0},
    )
    assert [
        (b.name, b.kind, b.padding_bytes, b.until, b.op_name, b.source)
        for b in memory.peak_buffers[:3]
    ] == [
        ("h", "temporary", 504 * 512 * 4 - 10**6, "r", "", ""),
        ("g", "gathered", 0, "h", "fetch", "m.py:7"),
        ("w", "argument", 0, "", "", ""),
    ]
    assert [b.bytes for b in memory.peak_buffers[3:]] == [4, 4]  # the result and the constant


def test_source_lines_come_from_the_stack_frame_tables():
    buffers = hlosim.simulate(loaded("corpus/gpu/moe_ep8.hlo.gz")).memory.peak_buffers
    assert any(each.source.startswith("workloads.py:") for each in buffers)


def test_a_change_to_the_chip_scales_the_compiler_s_cycles(tmp_path):
    (path := tmp_path / "slow.yaml").write_text("extends: v5e\nchip: {memory_bandwidth: 410 GB/s}")
    stock, slow = (
        hlosim.simulate(loaded("corpus/tpu/heat_4x4_v5e.hlo.gz"), each) for each in ("v5e", path)
    )
    assert slow.step_seconds == pytest.approx(
        2 * stock.step_seconds, 0.1
    )  # a stencil is bound by HBM
    assert "scaled for your changes" in " ".join(slow.assumptions)


def test_a_forced_algorithm_that_cannot_be_had_is_listed(run):
    assert "`tree` does not apply" in " ".join(run(MYSTERY, more="algorithm: tree").assumptions)


def test_a_v6e_streams_as_fast_as_it_was_traced_to():
    big = "f32[5,1024,1024,256]"
    module = module_of(f"x = {big} parameter(0)\n y = {big} add(x, x)", "", "is_scheduled=true")
    assert hlosim.simulate(module, "v6e:1").step_seconds == pytest.approx(8.0e-3, rel=0.1)


@pytest.mark.parametrize(("preset", "data_sheet"), [("v5e", 820e9), ("v6e", 1640e9)])
def test_a_tpu_streams_at_about_four_fifths_of_its_bandwidth(preset, data_sheet):
    """The compiler's cycles give 80% on a v5e, and a timed copy on a v6e gives 83%."""
    module = module_of("""
      x = f32[16384,16384] parameter(0)
      y = f32[16384,16384] negate(x)""")
    seconds = hlosim.simulate(module, f"{preset}:1").step_seconds
    assert 2 * 4 * 16384**2 / seconds / data_sheet == pytest.approx(0.8, abs=0.04)
