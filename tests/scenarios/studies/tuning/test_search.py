"""The search, on made-up compilers whose best flags are known."""

import math
import random

import pytest

from hlosim.scenarios.compilers.flags import Condition, Knob
from hlosim.scenarios.studies.tuning.search import NO_GAIN, Choice, Measure, Search


def knob(name, *choices, **kind):
    """A knob with a choice for each string, whose letters are its flags."""
    made = Knob(name, {}, Condition(bool, ""), **kind)
    return [Choice(made, each, dict.fromkeys(each, True)) for each in choices or [name]]


def switches(names):
    return [choice for name in names for choice in knob(name)]


def searched(choices, landscape, compiles=22, limit=100):
    """`landscape` maps a set of flags to (time, memory), or to None if it does not compile."""
    asked = []

    def compile_each(combinations):
        asked.extend(frozenset(each.flags) for each in combinations)
        found = (landscape(set(each.flags)) for each in combinations)
        return [each and Measure(*each) for each in found]

    search = Search(choices, compile_each, compiles, Measure(*landscape(set())), [limit], True)
    search.run()
    assert len(set(asked)) == len(asked) <= compiles
    return search, asked


def best(*arguments, **options):
    return "".join(searched(*arguments, **options)[0].best.flags)


def test_flags_that_pay_only_together_are_found_and_idle_ones_go():
    def landscape(on):
        return 100 - 8 * ("a" in on) + 2 * ("b" in on) - 9 * (on >= {"b", "c"}), 1

    assert best(switches("abcde"), landscape) == "abc"


def test_flags_that_pay_alone_but_clash_are_not_joined():
    def landscape(on):
        return 100 - 8 * ("a" in on) - 5 * ("b" in on) - 3 * ("c" in on) + 9 * (on >= {*"ab"}), 1

    assert best(switches("abc"), landscape) == "ac"


def test_a_later_choice_of_a_knob_is_tried_when_the_first_does_harm():
    assert (
        best(knob("k", "a", "b"), lambda on: (100 + 12 * ("a" in on) - 2 * ("b" in on), 1)) == "b"
    )


def test_the_idle_flags_of_a_choice_are_taken_out():
    search, _ = searched(knob("k", "abc"), lambda on: (100 - 10 * ("b" in on), 1))
    assert (search.best.flags, search.unproven_flags) == ({"b": True}, [])


def test_flags_that_no_compile_was_left_for_are_named():
    search, _ = searched(knob("k", "abc"), lambda on: (100 - 10 * ("b" in on), 1), compiles=1)
    assert search.unproven_flags == ["a", "b", "c"]


def test_a_choice_that_fails_costs_one_compile():
    search, asked = searched(switches("abc"), lambda on: None if "b" in on else (9 - len(on), 1))
    assert "".join(search.best.flags) == "ac"
    assert [each for each in asked if "b" in each] == [{"b"}]


def test_memory_flags_wait_until_memory_is_short():
    choices = [*knob("a"), *knob("m", is_for_memory=True)]

    def landscape(on):
        return 100 - 20 * ("a" in on) + 5 * ("m" in on), 90 + 20 * ("a" in on) - 15 * ("m" in on)

    assert searched(choices, landscape, limit=200)[1] == [{"a"}]
    assert best(choices, landscape, limit=100) == "am"
    assert best(choices, landscape, limit=80) == "m"


@pytest.mark.parametrize(("gain", "expected"), [(0.5, "a"), (5, "ao")])
def test_a_distrusted_flag_must_gain_clearly(gain, expected):
    choices = [*knob("o", is_distrusted=True), *knob("a")]
    search, _ = searched(choices, lambda on: (100 - 9 * ("a" in on) - gain * ("o" in on), 1))
    assert "".join(search.best.flags) == expected
    assert "".join(search.best_trusted.flags) == "a"
    assert len(search.passed_over) == (expected == "a")


@pytest.mark.parametrize("seed", range(60))
def test_on_any_landscape_it_keeps_its_budget_and_takes_the_best_that_fits(seed):
    choices = [*switches("abcd"), *knob("k", "ef", "g"), *knob("m", "m", "n", is_for_memory=True)]

    def landscape(on):
        draw = random.Random(f"{seed}{sorted(on)}")
        return None if on and draw.random() < 0.15 else (draw.uniform(1, 2), draw.uniform(60, 130))

    search, asked = searched(choices, landscape, compiles=seed // 2)
    found = filter(None, map(landscape, [set(), *asked]))
    fastest = min((time for time, memory in found if memory <= 100), default=math.inf)
    time, memory = landscape(set(search.best.flags))
    assert memory <= 100 or fastest == math.inf
    assert time * (1 - 2 * NO_GAIN) <= fastest
