"""The rule by which a change is called faster or slower."""

import math
from dataclasses import replace

import pytest

import hlosim
from hlosim.sim.analysis import widths
from hlosim.sim.analysis.cost_uncertainty import Uncosted
from hlosim.sim.verdicts import judge

SIZES = {"layers": 2, "d_model": 2048, "d_ffn": 8192, "heads": 16, "vocab": 4096, "sequence": 2048}


def scenario(hardware="h100", flags=None, **changes):
    transformer = SIZES | {"batch": 16, "mesh": {"fsdp": 4}, "remat": "full"} | changes
    return {"workload": {"transformer": transformer}, "hardware": hardware, "flags": flags or {}}


@pytest.fixture(scope="module")
def base():
    return hlosim.run(scenario())


def sooner(result, share):
    """Take a share of the step off its waits."""
    return replace(result, step_seconds=result.step_seconds * (1 - share))


def test_a_speedup_is_in_tokens_for_each_second_and_device(base):
    found = hlosim.diff(scenario(), scenario(batch=64, mesh={"fsdp": 8})).to_dict()
    expected = (64 / 8 / found["after"]["step_seconds"]) / (16 / 4 / base.step_seconds)
    assert found["speedup"] == pytest.approx(expected)
    assert found["speedup_range"][0] < expected < found["speedup_range"][1]


def test_it_is_in_steps_if_a_side_does_not_know_its_tokens(base):
    wider = replace(base, devices=8, tokens_per_step=None)
    assert judge(base, wider).speedup == pytest.approx(0.5)


def test_a_large_gain_is_faster_and_its_reverse_slower(base):
    after = hlosim.run(scenario(remat="none"))
    there, back = judge(base, after), judge(after, base)
    assert (there.verdict, back.verdict, there.kind) == ("faster", "slower", "kernels")
    assert there.doubt is None
    assert back.speedup_range == pytest.approx([1 / end for end in there.speedup_range[::-1]])


@pytest.mark.parametrize(("share", "verdict"), [(0, "unsure"), (0.02, "unsure"), (0.4, "faster")])
def test_a_change_of_order_must_gain_more_than_its_error(base, share, verdict):
    found = judge(base, sooner(base, share))
    assert (found.kind, found.verdict) == ("overlap", verdict)
    assert (found.doubt is None) == (verdict == "faster")


def test_two_frameworks_share_no_error_so_they_are_judged_like_two_chips(base):
    found = judge(base, hlosim.run(scenario(framework="megatron")))
    assert (found.kind, found.verdict) == ("hardware", "unsure")
    assert "framework" in found.doubt


def test_a_flag_that_is_not_modelled_leaves_any_gain_unsure(base):
    flag = {"xla_gpu_enable_something_new": True}
    found = judge(base, hlosim.run(scenario(remat="none", flags=flag)))
    assert found.verdict == "unsure"
    assert found.speedup_range[0] <= 1 < found.speedup
    assert "xla_gpu_enable_something_new" in found.doubt
    both = [hlosim.run(scenario(remat=remat, flags=flag)) for remat in ("full", "none")]
    assert judge(*both).verdict == "faster"


def test_another_chip_is_a_change_of_hardware(base):
    found = judge(base, hlosim.run(scenario("a100")))
    assert (found.kind, found.verdict) == ("hardware", "slower")


def test_work_that_moves_into_a_kernel_with_no_cost_is_no_sure_gain(base):
    kernel = Uncosted("mine", 1, 0, base.step_seconds, True, "")
    found = judge(base, replace(sooner(base, 0.4), uncosted=[kernel]))
    assert found.verdict == "unsure"
    assert "could not be costed" in found.doubt


def test_a_sweep_judges_each_point_against_its_first():
    swept = scenario() | {"sweep": {"remat": ["full", "none"]}}
    found = hlosim.sweep(swept, jobs=1).answer.to_dict()
    first, second = found["points"]
    assert (first["verdict"], second["verdict"], found["verdict"]) == ("unsure", "faster", "faster")
    assert found["speedup"] == pytest.approx(first["step_seconds"] / second["step_seconds"])


def test_a_step_s_range_goes_by_its_kind_and_no_scatter_stretches_it(base):
    experts = hlosim.run(scenario(experts=8, experts_per_token=2))
    for result, kind in ((base, "gpu dense"), (experts, "gpu experts")):
        low, high = (end / result.step_seconds for end in result.step_seconds_range)
        faster, slower = map(math.exp, widths.STEP[kind])
        assert 0.95 / faster < low <= 1.001 / faster
        assert slower <= high < 1.2 * slower
