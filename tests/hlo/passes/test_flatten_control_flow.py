import pytest

import hlosim
from hlosim.hlo.ir import attributes
from hlosim.hlo.passes.flatten_control_flow import FlattenControlFlow
from support import after, counting_loop, expression, looped, module_of, named, opcodes

PASS = "flatten-control-flow"


def flattened(module, options=""):
    return after(module, f"{PASS}:{options}")


def iterations(module, options=""):
    """For modules that count them, from the argument 5."""
    return hlosim.evaluate(flattened(module, options), [[5]])[0].item() - 5


def counter(test="compare(i, n), direction=LE", bound=40, config=""):
    """Its state is no tuple."""
    return module_of(
        f"x = s32[] parameter(0)\n loop = while(x), condition=test, body=step{config}",
        f"""test {{ i = s32[] parameter(0)\n n = s32[] constant({bound})\n c = {test} }}
        step {{ i = s32[] parameter(0)\n j = add(i, s32[] constant(1)) }}""",
    )


@pytest.mark.parametrize(
    ("test", "bound", "options", "expected"),
    [
        ("compare(i, n), direction=LE", 40, "", 40),  # it really runs 36 times
        ("compare(i, n), direction=LT", 40, "max_loop_count=7", 7),
        ("compare(i, n), direction=NE", 40, "max_outer_loop_count=8", 8),
        ("compare(n, i), direction=GT", 9, "", 9),
        ("compare(n, i), direction=GE", 9, "", 9),
        ("compare(n, i), direction=NE", 9, "", 9),
        ("compare(i, n), direction=GT", 9, "", 1),
        ("compare(n, i), direction=LT", 9, "", 1),
        ("compare(i, n), direction=EQ", 9, "", 1),
        ("compare(i, negate(n)), direction=LT", -9, "", 1),
        ("compare(f32[] convert(i), f32[] constant(9)), direction=LT", 9, "", 1),
        ("compare(i, n), direction=LT", 0, "while_execution_count=6,max_loop_count=2", 6),
        ("compare(i, n), direction=LT", -3, "while_execution_count=6,max_outer_loop_count=2", 2),
        ("compare(i, n), direction=LE", 40, "flatten_while_loop=false", 36),
    ],
)
def test_the_loop_count(test, bound, options, expected):
    assert iterations(counter(test, bound), options) == expected


def run(name, x):
    state = "(s32[], s32[])"
    return f"""{name}_run = {state} while(tuple(s32[] constant(0), {x})), condition={name}_test, body={name}_body
      y = get-tuple-element({name}_run), index=1"""


INNER = counting_loop("y = add(x, s32[] constant(1))", "s32[]", 5, "inner")
RUNS_INNER = f"{INNER} runs_inner {{ x = s32[] parameter(0)\n {run('inner', 'x')} }}"


def test_only_loops_that_no_loop_encloses_are_outer_and_each_caller_gets_its_own():
    outer = counting_loop("y = call(x), to_apply=runs_inner", "s32[]", 4, "outer")
    module = module_of(
        f"x = s32[] parameter(0)\n a = call(x), to_apply=runs_inner\n {run('outer', 'a')}",
        RUNS_INNER + outer,
    )
    assert iterations(module, "max_outer_loop_count=2") == 2 + 2 * 5
    assert iterations(module, "max_loop_count=3") == 3 + 3 * 3


def test_loops_may_share_their_body_and_condition():
    twice = f"x = s32[] parameter(0)\n {run('inner', 'x')}\n again = while(tuple(s32[] constant(0), y)), condition=inner_test, body=inner_body\n r = get-tuple-element(again), index=1"
    assert iterations(module_of(twice, INNER), "max_loop_count=3") == 6


def test_a_body_that_returns_its_parameter_gains_one_element_and_the_root_none():
    module = module_of(
        "x = (s32[], f32[2]) parameter(0)\n loop = while(x), condition=test, body=same",
        "test { s = (s32[], f32[2]) parameter(0)\n c = pred[] constant(true) }\n same { s = (s32[], f32[2]) parameter(0) }",
    )
    result = flattened(module)
    assert named(result, "loop").shape.text_without_layout == "(s32[], f32[2], s32[])"
    assert [x.tolist() for x in hlosim.evaluate(result, [[(3, [1, 2])]])[0]] == [3, [1, 2]]


def test_elements_are_still_taken_from_the_loop_itself():
    result = flattened(looped("y = negate(x)"))
    assert result.entry.root.name == "result"
    assert expression(result.entry.root.operands[0].operands[0]).endswith(", 0)")


def test_the_annotation_follows_and_the_result_says_that_the_count_was_forced():
    module = counter(config=', backend_config={"known_trip_count":{"n":"36"}}')
    result = hlosim.parse(str(flattened(module, "max_loop_count=8")))
    assert attributes.config_value(named(result, "loop"), "known_trip_count", "n") == "8"
    assert "forced by flattening. The real one is 36." in " ".join(
        hlosim.simulate(result).assumptions
    )


TALKS = """x = f32[4] parameter(0)
  t = token[] after-all()
  in = (f32[4], token[]) infeed(t)
  out = token[] outfeed(x, t), outfeed_shape=f32[4]
  r = (f32[4], u32[], token[]) recv(t), channel_id=1
  rd = (f32[4], token[]) recv-done(opt-barrier(r)), channel_id=1
  s = (f32[4], u32[], token[]) send(x, t), channel_id=2, is_host_transfer=true
  sd = token[] send-done(s), channel_id=2, is_host_transfer=true
  ar = f32[4] all-reduce(x), to_apply=sum, backend_config={"a":1}
  gs = (f32[4], f32[8]) all-gather-start(x), dimensions={0}
  gd = f32[8] all-gather-done(gs)
  as = ((f32[4]), f32[4], u32[]) async-start(x), calls=talks
  au = ((f32[4]), f32[4], u32[]) async-update(as)
  ad = f32[4] async-done(au)
  custom = fusion(x), kind=kCustom, calls=talks
  plain = fusion(x), kind=kLoop, calls=talks
  id = partition-id()
  slice = u32[] custom-call(), custom_call_target="SliceId"
  all = tuple(in, rd, ar, gd, ad, custom, plain, id, slice)"""
INSIDE = "talks { p = f32[4] parameter(0)\n inner = f32[4] all-reduce(p), to_apply=sum }"
NOTHING = "remove_comm=false,remove_infeed_outfeed=false"


def replaced(options=""):
    module = module_of(TALKS, INSIDE, "is_scheduled=true")
    result, before = flattened(module, options), {i.name: i.opcode for i in module.instructions()}
    return {
        each.name: attributes.custom_call_target(each) or each.opcode
        for each in result.instructions()
        if before.get(each.name, each.opcode) != each.opcode
    }


def stubs(names, tokens=""):
    return dict.fromkeys(names.split(), "AllocateBuffer") | dict.fromkeys(
        tokens.split(), "NopReturnToken"
    )


IDS = {"id": "constant", "slice": "constant"}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("", stubs("in r rd s ar gs gd as au ad custom", "out sd") | IDS),
        ("remove_comm=false", stubs("in", "out")),
        (NOTHING, {}),
        (f"{NOTHING},remove_host_transfer=true", stubs("s", "sd")),
        (f"{NOTHING},remove_id=true", IDS),
    ],
)
def test_what_is_replaced(options, expected):
    assert replaced(options) == expected


def test_a_stub_keeps_its_place_shape_operands_and_config_and_records_the_collective():
    module = module_of(TALKS, INSIDE, "is_scheduled=true")
    result = flattened(module)
    stub = named(result, "ar")
    assert (expression(stub), stub.shape.dims, stub.attributes["backend_config"]) == (
        "custom-call(x)",
        (4,),
        '{"a":1}',
    )
    assert "all-reduce(%x)" in stub.attributes["metadata"]
    assert attributes.flag(named(result, "out"), "custom_call_has_side_effect")
    assert expression(result.entry.root.operands[0]) == "tuple(custom-call(), after-all())"
    order = [each.name for each in module.entry.instructions]
    assert [each.name for each in result.entry.instructions if each.name in order] == order


def test_replacing_an_id_is_a_change():
    module = hlosim.parse("id = replica-id()")
    assert [FlattenControlFlow().apply(module) for _ in range(2)] == [True, False]


@pytest.mark.parametrize(
    ("selector", "options", "expected"),
    [
        ("pred", "", 5),
        ("pred", "flatten_conditional=true", -5),
        ("pred", "flatten_conditional=true,conditional_value=true", 5),
        ("s32", "flatten_conditional=true,conditional_value=true", -5),
    ],
)
def test_conditionals(selector, options, expected):
    branches = (
        "true_computation=a, false_computation=b"
        if selector == "pred"
        else "branch_computations={a, b}"
    )
    module = module_of(
        f"x = s32[] parameter(0)\n p = {selector}[] parameter(1)\n c = conditional(p, x, x), {branches}",
        "a { x = s32[] parameter(0) }\n b { x = s32[] parameter(0)\n n = negate(x) }",
    )
    assert hlosim.evaluate(flattened(module, options), [[5, selector == "pred"]]) == [expected]


def test_dynamic_shapes():
    module = module_of(
        "x = f32[8] parameter(0)\n n = s32[] parameter(1)\n d = set-dimension-size(x, n), dimensions={0}\n r = negate(d)"
    )
    assert "<=8" in str(flattened(module))
    result = flattened(module, "remove_dynamic_shapes=true")
    assert ("<=" in str(result), opcodes(result)["set-dimension-size"]) == (False, 0)


def test_a_run_without_communication_says_so():
    module = module_of(
        "x = f32[4] parameter(0)\n a = f32[4] all-reduce(x), to_apply=sum", replicas=4
    )
    result = hlosim.simulate(flattened(module))
    assert (result.collectives, "flattened into stubs" in " ".join(result.assumptions)) == (
        {},
        True,
    )


def test_unrolling_does_not_hide_that_a_count_was_forced():
    result = hlosim.simulate(
        after(looped("y = negate(x)", count=40), f"{PASS}:max_loop_count=8", "unroll")
    )
    assert "forced: `loop` to 8" in " ".join(result.assumptions)
