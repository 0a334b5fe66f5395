from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hlosim
from hlosim.hlo.passes import PASSES
from programs import programs
from support import after, assert_same, kept, random_arguments

KEEPING = [name for name in PASSES if name != "flatten-control-flow"]
OTHER_OPTIONS = [
    *("all-gather-cse:through_barriers=true", "all-gather-cse:distance_threshold=2"),
    *(
        "simplify:layout_sensitive=true",
        "regather:distance=3",
        "unroll:factor=2",
        "unroll:factor=3",
    ),
    *("hoist-gathers:max_bytes=600", "combine-collectives:threshold_bytes=400"),
]
VARIANTS = 52


def outline(module):
    return {i.name: (i.opcode, [x.name for x in i.operands]) for i in module.instructions()}


def test_each_pass_keeps_values_and_fires_on_its_pattern_and_not_on_near_misses():
    seen = Counter()

    @settings(max_examples=250)
    @given(programs())
    def check(program):
        module, expectations = program
        arguments = random_arguments(module)
        before, values = outline(module), hlosim.evaluate(module, arguments)
        for name in KEEPING:
            result = hlosim.transform(module, [name])
            if (now := outline(result)) != before:
                assert_same(hlosim.evaluate(result, arguments), values)  # which verifies it first
            assert result.is_scheduled == module.is_scheduled
            for each in (each for each in expectations if each.pass_name == name):
                assert (now.get(each.instruction) != before[each.instruction]) == each.fires, each
                seen[name, each.variant, each.fires] += 1

    check()
    assert {(name, fires) for name, _, fires in seen} == {
        (n, f) for n in KEEPING for f in (True, False)
    }
    assert len(seen) == VARIANTS


@settings(max_examples=120)
@given(programs(), st.lists(st.sampled_from(KEEPING + OTHER_OPTIONS), min_size=2, max_size=5))
def test_passes_keep_values_in_any_order_and_the_result_can_be_simulated(program, passes):
    assert hlosim.simulate(kept(program[0], *passes)).step_seconds > 0


@settings(max_examples=30)
@given(programs())
def test_a_flattened_program_runs_on_one_device(program):
    flat = after(program[0], "flatten-control-flow")
    alone = hlosim.parse(str(flat), replicas=1, partitions=1)
    assert len(hlosim.evaluate(alone, random_arguments(alone))) == 1


@pytest.mark.parametrize("name", ["simplify", "fold-table-lookups", "prefetch-gathers", "unroll"])
@settings(max_examples=20)
@given(programs())
def test_a_second_run_finds_nothing(name, program):
    once = hlosim.transform(program[0], [name])
    assert not PASSES[name]().apply(once)
