import pytest

from hlosim.schedules.memory.liveness import Liveness
from support import looped, module_of

X = "x = f32[250] parameter(0)\n"  # 1,000 bytes


def peak(body, header=""):
    return Liveness(module_of(X + body, header=header)).peak_bytes


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("a = f32[250] reverse(x), dimensions={0}", 2000),
        ("a = reverse(x), dimensions={0}\n b = reverse(a), dimensions={0}\n c = reverse(b), dimensions={0}", 3000),
        ("a = negate(x)\n b = negate(a)", 3000),
        ("a = negate(x)\n t = tuple(a, x)\n g = get-tuple-element(t), index=0\n b = f32[25,10] bitcast(g)", 2000),
        ("a = negate(x)\n b = f32[25,10] reshape(a)", 3000),
        ("a = negate(x)\n u = f32[250] dynamic-update-slice(a, x, s32[] constant(0))", 2004),
        ("a = f32[250]{0:T(256)} negate(x)", 2024),
        ("a = f32[250]{0:S(1)} negate(x)", 1000),
        ('a = negate(x)\n b = f32[250] custom-call(a), custom_call_target="f", output_to_operand_aliasing={{}: (0, {})}', 2000),
        ("a = negate(x)\n s = (f32[250], f32[500]) all-gather-start(a), dimensions={0}\n b = negate(x)\n d = f32[500] all-gather-done(s)\n t = tuple(b, d)", 5000),
    ],
)  # fmt: skip
def test_peaks_worked_by_hand(body, expected):
    assert peak(body) == expected


@pytest.mark.parametrize(
    "header", ["input_output_alias={ {}: (0, {}, may-alias) }", "buffer_donor={ (0, {}) }"]
)
def test_a_donated_argument_holds_the_result(header):
    assert (peak("a = negate(x)"), peak("a = negate(x)", header)) == (2000, 1000)


def test_a_loop_needs_one_iteration_s_temporaries_however_long_it_runs():
    body = "big = f32[10,250] broadcast(x), dimensions={1}\n y = f32[250] reduce(big, f32[] constant(0)), dimensions={0}, to_apply=sum"
    peaks = {Liveness(looped(body, "f32[250]", count)).peak_bytes for count in (2, 2000)}
    assert len(peaks) == 1
    assert peaks.pop() == pytest.approx(1000 + 10_000, abs=16)  # and a few scalars
