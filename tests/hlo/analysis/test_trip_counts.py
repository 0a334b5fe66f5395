import pytest

from hlosim.hlo.analysis.known_values import Scope
from hlosim.hlo.analysis.trip_counts import trip_counts
from hlosim.hlo.ops.groups import Grid
from support import module_of


def counts(first, test, update, bound="constant(10)", step=1, type_="s32", config=""):
    module = module_of(
        f"""data = {type_}[] parameter(0)
        first = {type_}[] {first}
        ROOT loop = {type_}[] while(first), condition=test, body=step{config}""",
        f"""test {{ i = {type_}[] parameter(0)\n n = {type_}[] {bound}\n c = pred[] compare{test} }}
        step {{ i = {type_}[] parameter(0)\n k = {type_}[] constant({step})\n j = {update} }}""",
    )
    found = trip_counts(module.entry.root, Scope(Grid(partitions=3)))
    return None if found is None else found.tolist()


@pytest.mark.parametrize(
    ("first", "test", "update", "step", "values"),
    [
        (0, "(i, n), direction=LT", "add(i, k)", 1, range(10)),
        (5, "(i, n), direction=LE", "add(k, i)", 2, range(5, 11, 2)),
        (0, "(n, i), direction=GT", "add(i, k)", 3, range(0, 10, 3)),
        (20, "(i, n), direction=GE", "subtract(i, k)", 5, [20, 15, 10]),
        (2, "(i, n), direction=NE", "add(i, k)", 4, [2, 6]),
        (11, "(i, n), direction=LT", "add(i, k)", 1, []),
        (1, "(i, n), direction=LT", "multiply(i, k)", 2, [1, 2, 4, 8]),
        (-(10**9), "(i, n), direction=LT", "add(i, k)", 1, range(-(10**9), 10)),
    ],
)
def test_from_the_induction_variable(first, test, update, step, values):
    assert counts(f"constant({first})", test, update, step=step) == [len(values)]


def test_a_counter_wraps_in_its_own_type():
    assert counts("constant(250)", "(i, n), direction=NE", "add(i, k)", type_="u8") == [16]


def test_each_device_may_have_its_own():
    found = counts("constant(0)", "(i, n), direction=LT", "add(i, k)", "partition-id()", 1, "u32")
    assert found == [0, 1, 2]


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ("", None),
        (', backend_config={"known_trip_count":{"n":"7"}}', [7]),
        (', backend_config="{\\"known_trip_count\\":{\\"n\\":\\"7\\"}}"', [7]),
        (', backend_config={"known_trip_count":{}}', [0]),
    ],
)
def test_a_loop_over_data_needs_an_annotation(config, expected):
    assert counts("copy(data)", "(i, n), direction=LT", "add(i, k)", config=config) == expected
