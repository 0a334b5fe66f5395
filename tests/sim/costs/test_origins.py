"""A setting follows an instruction's origin through every rewrite."""

import json
import pickle

import pytest
from pytest import approx

import hlosim
from hlosim.hlo.ir.origins import Origin
from hlosim.schedules.steps.fusion import fuse
from support import FAULTS, module_of

SCAN = FAULTS / "scan.hlo"  # 8 iterations of a gather `g` and a kernel `k`
REST = 0.003  # what the instructions that are given no cost can add


def seconds(cli, source, *options):
    return json.loads(cli("run", source, "--json", *options).out)["step_seconds"]


@pytest.mark.parametrize(
    "what_if",
    ["unroll", "unroll:factor=2", "unroll:factor=3", "hoist-gathers", "prefetch-gathers", "dce"],
)
def test_no_pass_shortens_eight_kernels_of_a_given_time(cli, what_if):
    assert seconds(cli, SCAN, "--cost", "k=10ms", "--pass", what_if) == approx(0.08, abs=REST)


@pytest.mark.parametrize(
    ("passes", "gathers"),
    [
        (["unroll"], 8),
        (["hoist-gathers"], 8),  # one, of eight times the bytes
        (["unroll", "combine-collectives"], 8),
        (["prefetch-gathers"], 9),
    ],
)
def test_a_gather_keeps_its_given_time_when_stacked_or_combined(passes, gathers):
    module = hlosim.transform(hlosim.load(SCAN), passes)
    for each in (module, hlosim.parse(str(module)), pickle.loads(pickle.dumps(module))):
        result = hlosim.simulate(each, costs={"g": "10ms"})
        assert result.collectives["all-gather"].seconds == approx(gathers * 0.01)


@pytest.mark.parametrize("count", [80, 81, 3])
@pytest.mark.parametrize("what_if", ["unroll", "unroll:factor=2"])
def test_a_trip_count_is_that_of_the_loop_as_loaded(cli, count, what_if):
    options = ["--cost", "my_kernel=10ms", "--trip-count", f"layers={count}", "--pass", what_if]
    assert seconds(cli, SCAN, *options) == approx(count * 0.01, abs=REST)


def test_a_trip_count_given_after_unrolling_is_honoured_or_refused():
    unrolled = hlosim.parse(str(hlosim.transform(hlosim.load(SCAN), ["unroll:factor=3"])))
    result = hlosim.simulate(unrolled, costs={"k": "10ms"}, trip_counts={"layers": 14})
    assert result.step_seconds == approx(0.14, abs=REST)
    with pytest.raises(hlosim.HlosimError, match="unrolled by 3, with 2 iteration"):
        hlosim.simulate(unrolled, trip_counts={"layers": 15})


def test_settings_reach_into_a_call_that_is_inlined(cli):
    source, cost = FAULTS / "loop_in_call.hlo", ["--cost", "y=1ms"]
    # Each iteration also counts, and copies the kernel's result into the loop's state.
    assert seconds(cli, source, *cost, "--trip-count", "loop=100") == approx(0.101, abs=0.001)
    assert seconds(cli, source, "--cost", "b=2s") == approx(2)


@pytest.mark.parametrize("key", ["r", "all-reduce"])
def test_an_all_reduce_keeps_its_time_as_a_reduce_scatter(cli, key):
    assert seconds(cli, FAULTS / "reduce_then_slice.hlo", "--cost", f"{key}=1s") == approx(1)


def test_no_what_if_shortens_measured_kernels(cli):
    options = ["--profile", FAULTS / "scan.trace.json", "--json"]
    points = json.loads(cli("sweep", FAULTS / "scan_scheduled.hlo", *options).out)["points"]
    assert min(point["step_seconds"] for point in points) >= 0.08


def test_a_name_that_a_pass_gave_picks_that_copy_alone():
    unrolled = hlosim.transform(hlosim.load(SCAN), ["unroll"])
    name = [each.name for each in unrolled.instructions() if each.loaded_name == "k"][-1]
    assert hlosim.simulate(unrolled, costs={name: "1s"}).step_seconds == approx(1, abs=REST)


@pytest.mark.parametrize("option", ["--cost=none=1ms", "--trip-count=none=2", "--branch=none=0"])
def test_a_setting_that_matches_nothing_is_an_error(cli, option):
    outcome = cli("run", SCAN, option, "--pass", "unroll")
    assert outcome.status == 2
    assert "`none`" in outcome.err


def test_a_cost_whose_instruction_a_pass_removed_is_reported(cli):
    result = json.loads(cli("run", SCAN, "--cost", "j=1s", "--pass", "unroll", "--json").out)
    assert any("`j` no longer applies" in each for each in result["assumptions"])


def test_a_fusion_stands_for_all_its_members():
    module = module_of("x = f32[8] parameter(0)\n a = f32[8] negate(x)\n ROOT b = f32[8] abs(a)")
    fuse(module, lambda _: True, fuses_around_matmuls=False)
    assert module.entry.root.origins == (Origin("b", "abs"), Origin("a", "negate"))


def test_damaged_origins_in_text_are_refused():
    line = 'ROOT x = f32[] constant(0), frontend_attributes={hlosim_origin="x"}'
    with pytest.raises(hlosim.HlosimError, match="damaged hlosim_origin"):
        module_of(line)


@pytest.mark.parametrize("key", ["layers", "while"])
@pytest.mark.parametrize(
    "what_if", ["unroll", "unroll:factor=3", "hoist-gathers", "prefetch-gathers"]
)
def test_a_loop_whose_time_is_given_is_left_whole(cli, key, what_if):
    result = json.loads(cli("run", SCAN, "--json", "--cost", f"{key}=1s", "--pass", what_if).out)
    assert (result["step_seconds"], result["collectives"]) == (approx(1, abs=REST), {})
    assert any("given as a whole" in each for each in result["assumptions"])


def test_a_call_whose_time_is_given_is_not_inlined(cli, tmp_path):
    gather = "all-gather(p), dimensions={0}, replica_groups={{0,1}}"
    callee = f"f {{\n p = f32[8] parameter(0)\n ROOT g = f32[16] {gather}\n}}"
    body = f"""p = f32[8] parameter(0)
      a = f32[16] {gather}
      b = f32[16] {gather}
      c = f32[16] call(p), to_apply=f
      ROOT t = tuple(a, b, c)"""
    (tmp_path / "m.hlo").write_text(str(module_of(body, callee)))
    options = ["--cost", "c=1s", "--pass", "combine-collectives"]
    assert seconds(cli, tmp_path / "m.hlo", *options) == approx(1, abs=REST)
