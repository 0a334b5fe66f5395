"""Loops that branch on their state. A matmul takes 1 ms, and an all-reduce 1.5 ms."""

import random

import numpy as np
import pytest

import hlosim
from hlosim.sim.lowering.iterations import find_pattern
from support import counting_loop, looped, round_hardware

X = "f32[500,500]"
WORK = "dot(f32[2000,500] constant({...}), x), lhs_contracting_dims={1}, rhs_contracting_dims={0}"
BRANCHES = f"""
  talk {{ x = {X} parameter(0)\n ROOT y = {X} all-reduce(x), to_apply=sum }}
  work {{ x = {X} parameter(0)\n w = {WORK}\n ROOT y = copy(x) }}
  rest {{ ROOT x = {X} parameter(0) }}"""


def branch(test, true="talk", false="work", name="y"):
    return (
        f"{name} = conditional({test}, x, x), true_computation={true}, false_computation={false}\n"
    )


def below(value, bound):
    return f"compare({value}, s32[] constant({bound})), direction=LT"


def every(period, value="i"):
    return below(f"remainder({value}, s32[] constant({period}))", 1)


def run(body, count, before=""):
    module = looped(body, X, count, BRANCHES + before, header="is_scheduled=true", replicas=4)
    return hlosim.simulate(module, round_hardware("switch"))


def guesses(result):
    return [each for each in result.assumptions if "--branch" in each or "--trip-count" in each]


TABLE = "t = s32[1] dynamic-slice(s32[4] constant({0,1,1,0}), remainder(i, s32[] constant(4))), dynamic_slice_sizes={1}\n"


@pytest.mark.parametrize(
    ("test", "count", "talks"),
    [
        (f"c = {below('i', 5)}", 10**6, 5),
        (f"c = {every(10)}", 10**6 + 1, 10**5 + 1),
        (f"c = {every(2)}", 7, 4),
        (f"a = {every(7)}\n b = {every(1000)}\n c = or(a, b)", 700_000, 100_000 + 700 - 100),
        (f"{TABLE} c = {below('s32[] reshape(t)', 1)}", 400_000, 200_000),
    ],
)
def test_branches_on_the_counter(test, count, talks):
    result = run(f"{test}\n {branch('c')}", count)
    assert result.collectives["all-reduce"].count == talks
    assert result.step_seconds == pytest.approx(talks * 1.5e-3 + (count - talks) * 1e-3)
    assert not guesses(result)


def test_each_stage_of_a_pipeline_starts_at_its_own_iteration():
    test = "c = compare(i, s32[] convert(replica-id())), direction=GE\n"
    result = run(test + branch("c", "work", "rest"), 300_000)
    ends = {each.first_device: each.end / 1e9 for each in result.timelines}
    assert ends == pytest.approx({stage: 300_000 - stage for stage in range(4)}, abs=0.01)


def test_one_computation_called_with_two_values():
    maybe = f"""maybe {{ k = s32[] parameter(0)\n x = {X} parameter(1)
      c = {below("k", 10)}\n {branch("c", "work", "rest")} }}"""
    body = f"""a = {X} call(i, x), to_apply=maybe
      y = {X} call(add(i, s32[] constant(7)), x), to_apply=maybe"""
    assert run(body, 10**6, maybe).step_seconds == pytest.approx((10 + 3) * 1e-3)


def nested(count):
    """The inner loop runs from the outer counter up to 4."""
    body = f"""inner = (s32[], {X}) while(tuple(i, x)), condition=in_test, body=in_body
      y = get-tuple-element(inner), index=1"""
    return run(body, count, counting_loop(f"w = {WORK}\n y = copy(x)", X, 4, "in"))


def test_other_control_flow_is_followed_one_iteration_at_a_time():
    result = nested(10)
    assert (result.step_seconds, guesses(result)) == (pytest.approx((4 + 3 + 2 + 1) * 1e-3), [])


def test_a_loop_that_is_too_long_to_follow_says_so():
    for result, name in (
        (nested(10**6), "inner"),
        (run(f"c = {every(3)}\n {branch('c')}", 10**9), "y"),
    ):
        (guess,) = guesses(result)
        assert guess.startswith("`loop` is too long to follow")
        assert f"`{name}`" in guess


def test_a_branch_on_data_beside_one_on_the_counter_stays_a_guess():
    body = f"""c = {below("i", 5)}\n {branch("c")}
      d = pred[] custom-call(), custom_call_target="coin"\n {branch("d", "rest", "work", "z")}"""
    result = run(body, 10**6)
    assert result.step_seconds == pytest.approx(5 * 0.5e-3 + 10**6 * 2e-3)
    assert [each[:33] for each in guesses(result)] == ["The branch of `z` depends on data"]


def test_a_branch_on_data_that_only_late_iterations_reach_is_blamed_on_data():
    toss = f"""toss {{ x = {X} parameter(0)
      d = pred[] custom-call(), custom_call_target="coin"\n {branch("d", "rest", "work", "z")} }}"""
    result = run(f"c = {below('i', 50_000)}\n {branch('c', 'rest', 'toss')}", 10**6, toss)
    assert result.step_seconds == pytest.approx(950)
    assert [each[:33] for each in guesses(result)] == ["The branch of `z` depends on data"]


def test_a_pattern_spells_its_sequence():
    def spelled(part):
        if isinstance(part, int):
            return [part]
        return [kind for each in part.parts for kind in spelled(each)] * part.count

    def sequence(depth):
        if not depth:
            return [draw.randrange(3)]
        return [
            x for _ in range(draw.randint(1, 3)) for x in sequence(depth - 1) * draw.randint(1, 4)
        ]

    draw = random.Random(0)
    for _ in range(100):
        kinds = sequence(3)
        assert spelled(find_pattern(np.array(kinds), 10**6)) == kinds
