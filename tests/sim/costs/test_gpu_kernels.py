"""On round-number hardware: 1 GB/s of HBM, and arithmetic that is free unless a test prices it."""

import pytest

import hlosim
from hlosim.sim.costs.kernel_work import work_of
from support import SHARED, loaded, module_of, needs_data, overrides, round_hardware, topics

SCHEDULED = "is_scheduled=true"
DOT = "lhs_contracting_dims={1}, rhs_contracting_dims={0}"
MATRIX = "a = f32[1000,250] parameter(0)\n"
ZERO = "f32[] constant(0)"
UPDATE = f"{MATRIX} u = dynamic-update-slice(a, f32[100,250] parameter(1), s32[] constant(0), s32[] constant(0))"


@pytest.fixture
def hardware(tmp_path):
    def write(kernels="", vector="1e9 TFLOP/s", launch="0 s"):
        (path := tmp_path / "chip.yaml").write_text(
            f"extends: {round_hardware('switch')}\nchip: {{memory_bandwidth: 1 GB/s, "
            f"vector: {vector}, launch: {launch}, kernels: {{{kernels}}}}}"
        )
        return path

    return write


def milliseconds(body, hardware):
    return 1e3 * hlosim.simulate(module_of(body, "", SCHEDULED), hardware).step_seconds


def gather(width):
    return f"""a = f32[100000,{width}] parameter(0)
      g = gather(a, s32[1000] parameter(1)), offset_dims={{1}}, collapsed_slice_dims={{0}}, start_index_map={{0}}, index_vector_dim=1, slice_sizes={{1,{width}}}"""


def scatter(type_, extra="", combine="add(x, y)"):
    """1,001 rows into a table, and the computation that combines them."""
    before = f"combine {{ x = {type_}[] parameter(0)\n y = {type_}[] parameter(1)\n ROOT z = {combine} }}"
    body = f"""table = {type_}[5000,16] parameter(0)
      s = {type_}[5000,16] scatter(table, s32[1001,1] parameter(1), {type_}[1001,16] parameter(2)), update_window_dims={{1}}, inserted_window_dims={{0}}, scatter_dims_to_operand_dims={{0}}, index_vector_dim=1, to_apply=combine{extra}"""
    return body, before


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        (f"{MATRIX} n = negate(a)", "loop"),
        (f"{MATRIX} r = reduce(a, {ZERO}), dimensions={{1}}, to_apply=sum", "reduction"),
        (f"{MATRIX} t = f32[250,1000]{{1,0}} transpose(a), dimensions={{1,0}}", "transpose"),
        (f"{MATRIX} c = f32[1000,250]{{0,1}} copy(a)", "transpose"),
        ("a = f32[8,9,10] parameter(0)\n t = f32[9,8,10]{2,1,0} transpose(a), dimensions={1,0,2}", "loop"),
        (UPDATE, "loop"),
        (gather(8), "gather"),
        (f"{MATRIX} s = sort(a), dimensions={{1}}, to_apply=sum", "sort"),
        (f"{MATRIX} d = dot(a, f32[250,4] parameter(1)), {DOT}", "matmul"),
    ],
)  # fmt: skip
def test_kinds(body, kind):
    assert work_of(module_of(body).entry.root).kind == kind


def test_each_kind_has_its_own_bandwidth_and_all_have_a_floor(hardware):
    chip = hardware("relative_bandwidth: {transpose: 0.5}, relative_launch: 0.25", launch="1 ms")
    assert milliseconds(f"{MATRIX} n = negate(a)", chip) == pytest.approx(2.25)
    assert milliseconds(f"{MATRIX} c = f32[1000,250]{{0,1}} copy(a)", chip) == pytest.approx(4.25)


def test_memory_and_instructions_join_as_the_sides_of_a_right_triangle(hardware):
    chip = hardware("element_overhead: {loop: 5}", vector="1 GFLOP/s")
    assert milliseconds(f"{MATRIX} n = negate(a)", chip) == pytest.approx(2.5)  # of 2 and 1.5


@pytest.mark.parametrize(("axis", "expected"), [(0, 31), (1, 1.004)])
def test_only_a_column_reduction_waits_for_each_row(hardware, axis, expected):
    body = f"{MATRIX} r = reduce(a, {ZERO}), dimensions={{{axis}}}, to_apply=sum"
    assert milliseconds(body, hardware("read_latency: 1 ms")) == pytest.approx(expected, 1e-4)


def test_a_very_long_column_is_summed_in_two_short_passes(hardware):
    body = f"r = reduce(f32[16384,4] parameter(0), {ZERO}), dimensions={{0}}, to_apply=sum"
    assert milliseconds(body, hardware("read_latency: 1 ms")) == pytest.approx(2 * 128 / 32)


@pytest.mark.parametrize(
    ("metadata", "expected"),
    [('op_name="x"', 250), ('op_name="x" scheduling_name="loop_fusion"', 25), (None, 25)],
)
def test_only_an_old_dump_s_update_has_a_thread_for_each_element(hardware, metadata, expected):
    body = "loop_fusion = f32[1000,250] fusion(f32[1000,250] parameter(0), f32[100,250] parameter(1)), kind=kLoop, calls=inner"
    body += f", metadata={{{metadata}}}" if metadata else ""
    chip = hardware("element_overhead: {loop: 1}, thread_overhead: 10", vector="0.001 GFLOP/s")
    result = hlosim.simulate(module_of(body, f"inner {{ {UPDATE} }}", SCHEDULED), chip)
    assert result.step_seconds == pytest.approx(expected * 1e-3, 1e-3)


@pytest.mark.parametrize(("width", "read"), [(1, 32), (8, 32), (16, 64)])
def test_a_gather_reads_whole_sectors(hardware, width, read):
    assert milliseconds(gather(width), hardware()) == pytest.approx((4 + read + 4 * width) * 1e-3)


CUBE, REAL, HALF = 8 * 64**3, 4 * 64**3, 8 * 64 * 64 * 33


@pytest.mark.parametrize(
    ("given", "result", "kind", "lengths", "moved"),
    [
        ("c64[64,64,64]", "c64[64,64,64]", "FFT", "64", 2 * CUBE),
        ("c64[64,64,64]", "c64[64,64,64]", "FFT", "64,64,64", 6 * CUBE),
        ("c64[64,64,64]", "c64[64,64,64]", "IFFT", "64,64", 6 * CUBE),
        ("f32[64,64,64]", "c64[64,64,33]", "RFFT", "64,64,64", REAL + 5 * HALF),
        ("c64[64,64,33]", "f32[64,64,64]", "IRFFT", "64", 3 * HALF + 3 * REAL),
        ("c64[262144]", "c64[262144]", "FFT", "262144", 4 * CUBE),
        ("c64[8191]", "c64[8191]", "FFT", "8191", 8 * 8 * 8191),
    ],
)
def test_an_fft_costs_its_passes(hardware, given, result, kind, lengths, moved):
    body = f"f = {result} fft({given} parameter(0)), fft_type={kind}, fft_length={{{lengths}}}"
    assert milliseconds(body, hardware()) == pytest.approx(moved / 1e6)


def test_a_large_fft_is_bound_by_memory_on_a_real_gpu():
    body = (
        "f = c64[512,512,1024] fft(c64[512,512,1024] parameter(0)), fft_type=FFT, fft_length={1024}"
    )
    at_the_peak = 2 * 8 * 2**28 / 2039e6
    assert at_the_peak < milliseconds(body, "a100") < 1.25 * at_the_peak


COLLISIONS = "atomic_collision: 1 us, swap_collision: 1 ms"


@pytest.mark.parametrize("header", [SCHEDULED, ""])
@pytest.mark.parametrize(
    ("program", "extra_seconds"),
    [
        (scatter("bf16"), 1),
        (scatter("f32"), 1e-3),
        (scatter("f32", combine="multiply(x, y)"), 1),
        (scatter("bf16", ", unique_indices=true"), 0),
    ],
)
def test_colliding_indices_widen_the_range(hardware, program, extra_seconds, header):
    module = module_of(*program, header)
    plain, result = (hlosim.simulate(module, hardware(each)) for each in ("", COLLISIONS))
    (low, high), (plain_low, plain_high) = result.step_seconds_range, plain.step_seconds_range
    assert (result.step_seconds, low) == (plain.step_seconds, plain_low)
    # Only a dump's range allows for the worst. In text, the commonest token is one in twenty.
    assert high - plain_high == pytest.approx(extra_seconds * (1 if header else 0.05))
    assert ("--cost s=TIME" in overrides(result)) == bool(extra_seconds)


@pytest.mark.parametrize("header", [SCHEDULED, ""])
def test_a_given_time_settles_a_scatter(hardware, header):
    module = module_of(*scatter("bf16"), header)
    result = hlosim.simulate(module, hardware(COLLISIONS), costs={"s": "10 ms"})
    assert result.step_seconds_range[1] < 0.1
    assert "data dependence" not in topics(result)


def test_an_index_of_two_components_collides_along_one_axis(hardware):
    module = module_of(
        "s = f32[50,400] scatter(f32[50,400] parameter(0), s32[1000,2] parameter(1), f32[1000] parameter(2)), update_window_dims={}, inserted_window_dims={0,1}, scatter_dims_to_operand_dims={0,1}, index_vector_dim=1, to_apply=sum"
    )
    plain, result = (hlosim.simulate(module, hardware(each)) for each in ("", COLLISIONS))
    assert result.step_seconds_range[1] - plain.step_seconds_range[1] == pytest.approx(19e-6 / 20)


def loop_around(work, test):
    """A loop whose state is a counter and a matrix."""
    state = "(s32[], f32[100,100])"
    start = f"p = {state} parameter(0)\n i = s32[] get-tuple-element(p), index=0\n x = f32[100,100] get-tuple-element(p), index=1"
    before = f"""body {{ {start}\n {work}\n ROOT t = tuple(add(i, s32[] constant(1)), y) }}
      test {{ {start}\n corner = slice(x), slice={{[0:1], [0:1]}}\n ROOT c = {test} }}"""
    return (
        before,
        f"""m = f32[100,100] parameter(0)
      loop = {state} while(tuple(s32[] constant(0), m)), condition=test, body=body
      ROOT out = f32[100,100] get-tuple-element(loop), index=1""",
    )


SEVEN_TRIPS = "compare(i, s32[] constant(7)), direction=LT"
UNKNOWN_TRIPS = "compare(i, s32[] convert(f32[] reshape(corner))), direction=LT"
FUSED = "f = f32[100,100] fusion(f32[100,100] parameter(0)), kind=kCustom, calls=inner"


def test_every_run_of_a_scatter_counts(hardware):
    work = """at = s32[100,1] broadcast(i), dimensions={}
      y = f32[100,100] scatter(x, at, x), update_window_dims={1}, inserted_window_dims={0}, scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=sum"""
    before, body = loop_around(work, SEVEN_TRIPS)
    module = module_of(body, before, SCHEDULED)
    plain, result = (hlosim.simulate(module, hardware(each)) for each in ("", COLLISIONS))
    assert result.step_seconds_range[1] - plain.step_seconds_range[1] == pytest.approx(7 * 99e-6)


@pytest.mark.parametrize(("test", "trips"), [(SEVEN_TRIPS, 7), (UNKNOWN_TRIPS, 1)])
def test_a_loop_inside_a_fusion_counts_its_trips_or_says_that_it_cannot(hardware, test, trips):
    before, inner = loop_around(f"y = dot(x, x), {DOT}", test)
    result = hlosim.simulate(
        module_of(FUSED, f"{before}\n inner {{ {inner} }}", SCHEDULED), hardware()
    )
    assert result.flops == pytest.approx(trips * 2e6, 1e-4)
    assert ("trip count" in topics(result)) == (trips == 1)


def test_a_dot_that_feeds_a_collective_in_its_fusion_is_counted():
    inner = f"""inner {{ x = f32[100,100] parameter(0)\n d = dot(x, x), {DOT}
      ROOT r = f32[100,100] all-reduce(d), to_apply=sum, replica_groups={{{{0,1}}}} }}"""
    assert work_of(module_of(FUSED, inner).entry.root).flops == 2e6


@needs_data
def test_the_range_holds_a_real_step_whose_scatter_collided():
    result = hlosim.simulate(
        loaded(SHARED / "timed/maxtext_fsdp4_h100/after_optimizations.hlo.gz"), "h100:1x4"
    )
    low, high = result.step_seconds_range
    assert low < 0.1253 < high  # as measured
    assert any("--cost input_scatter_fusion=" in line for line in result.assumptions)
