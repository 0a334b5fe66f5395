"""Each printed form of an asynchronous operation means the same."""

import json

import numpy as np
import pytest
from pytest import approx

import hlosim
import xla
from hlosim.hlo.ops.verifier import verify
from hlosim.sim.profiles.traced_programs import traced_names
from support import DATA, module_of, named, opcodes, round_hardware, text_of

PAIR = "replica_groups={{0,1}}"
OPERATIONS = {
    "all-reduce": ("f32[4,250]", f"{PAIR}, to_apply=sum"),
    "all-gather": ("f32[8,250]", f"{PAIR}, dimensions={{0}}"),
    "reduce-scatter": ("f32[2,250]", f"{PAIR}, dimensions={{0}}, to_apply=sum"),
    "all-to-all": ("f32[4,250]", f"{PAIR}, dimensions={{0}}"),
    "collective-permute": ("f32[4,250]", "source_target_pairs={{0,1},{1,0}}"),
}
CONFIGS = {
    "all-reduce": {},
    "all-gather": {"all_gather_dimension": 0},
    "reduce-scatter": {"scatter_dimension": 0, "tiled": True},
    "all-to-all": {"split_dimension": 0, "concat_dimension": 0, "split_count": 2},
    "collective-permute": {"permutation": [[0, 1], [1, 0]]},
}
X = "x = f32[4,250] parameter(0)"
ARGUMENTS = [[np.arange(1000, dtype=np.float32).reshape(4, 250) * scale] for scale in (1, 3)]


def explicit(kind, result, config):
    config = json.dumps({"replica_groups": [[0, 1]], **config})
    reducer = ", called_computations={sum}" if "reduce" in kind else ""
    return (
        f's = {result} custom-call(x), custom_call_target="{kind}-start"{reducer}, frontend_attributes={{async_collective_config={config}}}',
        f'ROOT d = {result} custom-call(s), custom_call_target="{kind}-done"',
    )


def spelled(kind, spelling):
    result, attributes = OPERATIONS[kind]
    state, before = f"((f32[4,250]), {result})", ""
    if spelling == "plain":
        lines = [f"ROOT d = {result} {kind}(x), {attributes}"]
    elif spelling == "as_text":
        lines = [f"s = {state} {kind}-start(x), {attributes}", f"ROOT d = {result} {kind}-done(s)"]
    elif spelling == "dump":
        before = f"f {{\n {X}\n ROOT inner = {result} {kind}(x), {attributes}\n}}"
        lines = [f"s = {state} async-start(x), calls=f", f"ROOT d = {result} async-done(s)"]
    else:
        lines = explicit(kind, result, CONFIGS[kind])
    return module_of("\n".join([X, *lines]), before, "replica_count=2")


@pytest.mark.parametrize("spelling", ["as_text", "dump", "explicit"])
@pytest.mark.parametrize("kind", OPERATIONS)
def test_each_spelling_has_the_values_and_the_transfer_of_the_plain_collective(kind, spelling):
    module, plain = spelled(kind, spelling), spelled(kind, "plain")
    assert named(module, "s").opcode == f"{kind}-start"
    np.testing.assert_array_equal(*(hlosim.evaluate(x, ARGUMENTS) for x in (module, plain)))
    ours, expected = (hlosim.run(x, round_hardware("switch")) for x in (module, plain))
    assert ours.exposed_communication_seconds == expected.exposed_communication_seconds > 0


@xla.needed
@pytest.mark.parametrize("spelling", ["as_text", "dump", "explicit"])
@pytest.mark.parametrize("kind", OPERATIONS)
def test_xla_reads_back_what_is_printed(kind, spelling):
    got = xla.run(str(spelled(kind, spelling)), ARGUMENTS, replicas=2)
    expected = xla.run(str(spelled(kind, "plain")), ARGUMENTS, replicas=2)
    np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize("name", ["data_parallel", "double_buffered_scan", "scan_residuals"])
def test_the_two_texts_of_one_executable_give_one_result(name):
    text, dump = (
        hlosim.run(DATA / "two_texts" / f"{name}.{form}.hlo.gz", "h100")
        for form in ("as_text", "dump")
    )
    for figure in ("step_seconds", "peak_memory_bytes", "flops", "collectives"):
        assert getattr(text, figure) == getattr(dump, figure)


def test_an_explicit_all_to_all_joins_its_pieces_along_another_dimension():
    config = {"split_dimension": 0, "concat_dimension": 1, "split_count": 2}
    lines = [X, *explicit("all-to-all", "f32[2,500]", config)]
    module = module_of("\n".join(lines), header="replica_count=2")
    verify(module)
    expected = [np.concatenate([x[n : n + 2] for (x,) in ARGUMENTS], axis=1) for n in (0, 2)]
    np.testing.assert_array_equal(hlosim.evaluate(module, ARGUMENTS), expected)


def test_an_explicit_start_may_reach_its_done_through_a_call():
    start, done = explicit("all-gather", "f32[8,250]", CONFIGS["all-gather"])
    before = f"begin {{\n {X}\n ROOT {start}\n}}"
    module = module_of(f"{X}\n s = f32[8,250] call(x), to_apply=begin\n {done}", before)
    assert hlosim.run(module, "h100").collectives["all-gather"].bytes == 8000


def test_an_explicit_start_without_its_config_is_refused():
    with pytest.raises(hlosim.HlosimError, match=r"`s` .* async_collective_config"):
        module_of(f'{X}\n s = f32[8,250] custom-call(x), custom_call_target="all-gather-start"')


def test_a_generic_start_may_reach_its_done_through_a_tuple():
    state = "((f32[4,250]), f32[4,250])"
    before = f"f {{\n {X}\n ROOT inner = f32[4,250] all-reduce(x), {PAIR}, to_apply=sum\n}}"
    body = f"""{X}
      s = {state} async-start(x), calls=f
      t = ({state}) tuple(s)
      g = {state} get-tuple-element(t), index=0
      ROOT d = f32[4,250] async-done(g)"""
    module = module_of(body, before, "replica_count=2, is_scheduled=true")
    assert opcodes(module)["all-reduce-done"] == 1
    # Each of two devices sends half of its 4,000 bytes twice, at 1 GB/s.
    assert hlosim.run(module, round_hardware("switch")).step_seconds == approx(4e-6)


def test_a_profile_finds_a_start_by_the_name_of_what_it_wrapped():
    module = hlosim.parse(str(spelled("all-reduce", "dump")))
    assert traced_names(module)["inner"] == "s"


FOLLOWER = """t = (f32[8], f32[8]) parameter(0)
  first = f32[8] negate(%s)
  ROOT second = f32[8] negate(first), control-predecessors={%%first, %%get-tuple-element.7}"""


def test_a_tuple_read_that_a_dump_leaves_out_is_no_control_predecessor():
    module = hlosim.parse(text_of(FOLLOWER % "%t#0"))
    assert named(module, "second").control_predecessors == (named(module, "first"),)


def test_an_unknown_control_predecessor_is_refused_where_nothing_is_left_out():
    with pytest.raises(hlosim.HlosimError, match=r"`get-tuple-element\.7` is not defined"):
        hlosim.parse(text_of(FOLLOWER % "f32[8] constant(0)"))
