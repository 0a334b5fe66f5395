"""What cannot be costed widens the range, and is named in the headline if it could matter."""

import json
import shlex

import pytest
from pytest import approx

import hlosim
from hlosim.reports.html.page import run_page
from hlosim.reports.summaries.runs import summarise_run
from hlosim.sim.result import Result
from support import SAMPLES, looped, module_of

MATRIX, HEADS = "bf16[8192,8192]", "bf16[2,8192,32,128]"
MINE = 'custom-call(@), custom_call_target="my$kernel"'


def calling(call, operands, result=MATRIX):
    lines = [f"p{number} = {shape} parameter({number})" for number, shape in enumerate(operands)]
    names = ", ".join(f"p{number}" for number in range(len(operands)))
    return module_of("\n".join([*lines, f"y = {result} {call.replace('@', names)}"]))


@pytest.mark.parametrize(
    ("call", "name", "hardware"),
    [
        (MINE, "my$kernel", "h100:1"),
        ("tomorrows-opcode(@)", "tomorrows-opcode", "h100:1"),
        ('custom-call(@), custom_call_target="tpu_custom_call"', "y", "v5e:1"),
        ('custom-call(@), custom_call_target="mosaic_gpu_v2"', "y", "h100:1"),
    ],
)
def test_the_range_holds_the_matmul_that_it_may_be_and_the_override_works(call, name, hardware):
    module = calling(call, [MATRIX] * 2)
    result = hlosim.simulate(module, hardware)
    dot = calling("dot(@), lhs_contracting_dims={1}, rhs_contracting_dims={0}", [MATRIX] * 2)
    matmul_seconds = hlosim.simulate(dot, hardware).step_seconds
    assert result.step_seconds < matmul_seconds < result.step_seconds_range[1] < 4 * matmul_seconds
    (uncosted,) = result.uncosted
    assert shlex.split(uncosted.override) == ["--cost", f"{name}=TIME"]
    headline = summarise_run(result).verdict[0]
    assert "lower bound" in headline
    assert uncosted.override in headline
    assert b"lower bound" in run_page(summarise_run(result, in_full=True), result)
    given = hlosim.simulate(module, hardware, costs={name: "3 ms"})
    assert (given.step_seconds, given.uncosted, given.is_lower_bound) == (approx(3e-3), [], False)


@pytest.mark.parametrize(
    ("operands", "result", "flops"),
    [
        ([HEADS] * 3, HEADS, 2 * 2 * 2 * 32 * 8192**2 * 128),
        (["bf16[8192,4096]", "bf16[4096,131072]"], "f32[8192]", 2 * 8192 * 4096 * 131072),
        (["bf16[8192,4096]", "bf16[4096,16384]", "bf16[16384,4096]"], "bf16[8192,4096]", 4 * 8192 * 4096 * 16384),
        ([MATRIX], MATRIX, 2 * 8192**3),
    ],
    ids=["attention", "a fused loss", "two layers", "a square"],
)  # fmt: skip
def test_the_range_holds_other_work_that_has_those_shapes(operands, result, flops):
    high = hlosim.simulate(calling(MINE, operands, result), "h100:1").step_seconds_range[1]
    assert 1.5 < high / (flops / 989e12) < 10


def test_a_small_one_beside_much_known_work_stays_out_of_the_headline():
    module = module_of(
        f"""x = {MATRIX} parameter(0)
        v = f32[8] parameter(1)
        y = {MATRIX} dot(x, x), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}
        w = f32[8] custom-call(v), custom_call_target="tiny"
        ROOT both = ({MATRIX}, f32[8]) tuple(y, w)"""
    )
    result = hlosim.simulate(module, "h100:1")
    assert [kernels.name for kernels in result.uncosted] == ["tiny"]
    assert "lower bound" not in summarise_run(result).verdict[0]


def test_each_run_in_a_loop_counts():
    body = 'y = f32[8] custom-call(x), custom_call_target="mine"'
    one, many = (hlosim.simulate(looped(body, count=n), "h100:1").uncosted[0] for n in (1, 50))
    assert (many.count, many.most_seconds) == (50, approx(50 * one.most_seconds))


def test_nothing_bounds_a_call_to_python():
    call = 'custom-call(@), custom_call_target="xla_ffi_python_gpu_callback"'
    result = hlosim.simulate(calling(call, ["f32[]"], "f32[]"), "h100:1")
    assert result.is_lower_bound
    assert not result.uncosted[0].is_bounded
    assert "could take" not in summarise_run(result).verdict[0]


def test_it_is_stored_and_older_results_open_without_it():
    result = hlosim.simulate(calling(MINE, [MATRIX] * 2), "h100:1")
    again = Result.from_dict(json.loads(json.dumps(result.to_dict())))
    assert (again.uncosted, again.is_lower_bound) == (result.uncosted, True)
    older = Result.from_dict(json.loads((SAMPLES / "result-format-1.json").read_text()))
    assert (older.uncosted, older.is_lower_bound) == ([], False)


def test_no_range_is_faster_than_the_peak_rate():
    side = 16384
    module = hlosim.parse(f"""x = bf16[{side},{side}] parameter(0)
      y = bf16[{side},{side}] dot(x, x), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}""")
    low, _ = hlosim.run(module, "v5e:1").step_seconds_range
    assert low == pytest.approx(2 * side**3 / 197e12)
