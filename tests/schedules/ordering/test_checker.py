"""The checker catches an order that breaks each rule, and agrees with execution in place."""

from random import Random

import numpy as np
import pytest

import hlosim
from hlosim.schedules.ordering.checker import faults
from in_place_programs import random_program, run_in_place
from random_orders import searcher_of, wander
from support import module_of, named, random_arguments

V, W = "f32[4]", "f32[8]"
GROUPS = "replica_groups={{0,1}}"
DONATES = "is_scheduled=true, input_output_alias={ {0}: (0, {}, may-alias) }"
UPDATE = f"""
update {{
  old = {V} parameter(0)
  piece = f32[2] parameter(1)
  at = s32[] constant(0)
  new = {V} dynamic-update-slice(old, piece, at)
  ROOT view = {V} bitcast(new)
}}"""
CALLEES = f"""
in_place {{
  given = {V} parameter(0)
  zeros = f32[2] constant({{0, 0}})
  first = s32[] constant(0)
  ROOT updated = {V} dynamic-update-slice(given, zeros, first)
}}
same {{
  ROOT kept = {V} parameter(0)
}}
fresh {{
  source = {V} parameter(0)
  ROOT made = {V} negate(source)
}}
both {{
  state = {V} parameter(0)
  from_old = {V} exponential(state)
  next_state = {V} abs(state)
  ROOT pair = ({V}, {V}) tuple(next_state, from_old)
}}
exchanging {{
  shard = {V} parameter(0)
  across = {V} all-to-all(shard), {GROUPS}, dimensions={{0}}
  summed = {V} all-reduce(shard), {GROUPS}, to_apply=sum
  ROOT mixed = {V} add(across, summed)
}}"""
LOOP = f"""
test {{
  s = ({V}, {V}) parameter(0)
  ROOT more = pred[] constant(true)
}}
body {{
  t = ({V}, {V}) parameter(0)
  u = {V} get-tuple-element(t), index=0
  v = {V} get-tuple-element(t), index=1
  uses_old = {V} add(u, v)
  makes_new = {V} negate(u)
  ROOT out = ({V}, {V}) tuple(makes_new, uses_old)
}}"""


def program(lines, results="reader, writer", before="", header="is_scheduled=true"):
    """`own` is an array that may be written over."""
    given = f"w = {V} parameter(0)\np = f32[2] parameter(1)\nown = {V} negate(w)"
    return module_of(f"{given}\n{lines}\nROOT result = ({V}, {V}) tuple({results})", before, header)


def moved(module, name, before):
    module = module.clone()
    instruction, later = named(module, name), named(module, before)
    (order,) = (x.instructions for x in module.computations if instruction in x.instructions)
    order.remove(instruction)
    order.insert(order.index(later), instruction)
    return module


READER = f"reader = {V} exponential(own)"
GATHER = f"start = ({V}, {W}) all-gather-start(own), {GROUPS}, dimensions={{0}}\ndone = {W} all-gather-done(start)"
EFFECT = f"{V} custom-call(w), custom_call_has_side_effect=true, custom_call_target="
BROKEN = {
    "a donated argument": (program(f"reader = {V} exponential(w)\nwriter = {V} abs(w)", "writer, reader", header=DONATES), "writer", "reader", "other results"),
    "an update": (program(f"at = s32[] constant(0)\n{READER}\nwriter = {V} dynamic-update-slice(own, p, at)"), "writer", "reader", "other results"),
    "a fused update": (program(f"{READER}\nwriter = {V} fusion(own, p), kind=kLoop, calls=update", before=UPDATE), "writer", "reader", "other results"),
    "a reader behind a view": (program(f"view = {V} bitcast(own)\nreader = {V} abs(view)\nwriter = {V} fusion(own, p), kind=kLoop, calls=update", before=UPDATE), "writer", "reader", "other results"),
    "an aliased call": (program(f'{READER}\nwriter = {V} custom-call(own), custom_call_target="f", output_to_operand_aliasing={{{{}}: (0, {{}})}}'), "writer", "reader", "other results"),
    "an all-reduce": (program(f"{READER}\nstart = {V} all-reduce-start(own), {GROUPS}, to_apply=sum\nwriter = {V} all-reduce-done(start)"), "start", "reader", "other results"),
    "an operand in flight": (program(f"{GATHER}\nwriter = {V} fusion(own, p), kind=kLoop, calls=update\nreader = {V} slice(done), slice={{[0:4]}}", before=UPDATE), "writer", "done", "other results"),
    "a loop's operand": (program(f"other = {V} abs(w)\nstate = ({V}, {V}) tuple(own, other)\n{READER}\nloop = ({V}, {V}) while(state), condition=test, body=body\nwriter = {V} get-tuple-element(loop), index=0", before=LOOP), "loop", "reader", "other results"),
    "a loop's state": (program(f"other = {V} abs(w)\nstate = ({V}, {V}) tuple(own, other)\nloop = ({V}, {V}) while(state), condition=test, body=body\nwriter = {V} get-tuple-element(loop), index=1", "writer, w", before=LOOP), "makes_new", "uses_old", "`body` gives other"),
    "a branch's update": (program(f"which = s32[] constant(0)\n{READER}\nwriter = {V} conditional(which, own, w), branch_computations={{in_place, fresh}}", before=CALLEES), "writer", "reader", "other results"),
    "a branch that hands on": (program(f"which = s32[] constant(1)\n{READER}\nwriter = {V} conditional(which, own, w), branch_computations={{same, fresh}}", before=CALLEES), "writer", "reader", "other results"),
    "a call's update": (program(f"{READER}\nwriter = {V} call(own), to_apply=in_place", before=CALLEES), "writer", "reader", "other results"),
    "a donated argument in a call": (program(f"called = ({V}, {V}) call(w), to_apply=both\nwriter = {V} get-tuple-element(called), index=0\nreader = {V} get-tuple-element(called), index=1", "writer, reader", CALLEES, DONATES), "next_state", "from_old", "`both` gives other"),
    "a donated argument through a call": (program(f"reader = {V} exponential(w)\nnew = {V} abs(w)\nwriter = {V} call(new), to_apply=in_place", "writer, reader", CALLEES, DONATES), "new", "reader", "other results"),
    "a donated argument through a branch": (program(f"which = s32[] constant(0)\nreader = {V} exponential(w)\nnew = {V} abs(w)\nwriter = {V} conditional(which, new, new), branch_computations={{fresh, same}}", "writer, reader", CALLEES, DONATES), "new", "reader", "other results"),
    "an update of what a call hands on": (program(f"at = s32[] constant(0)\nback = {V} call(own), to_apply=same\n{READER}\nwriter = {V} dynamic-update-slice(back, p, at)", before=CALLEES), "writer", "reader", "other results"),
    "collectives in a branch": (program(f"which = s32[] constant(0)\nwriter = {V} conditional(which, own, own), branch_computations={{exchanging, fresh}}", "writer, w", CALLEES), "summed", "across", "collectives of the branch"),
    "a ragged all-to-all": (program(f"n = s32[2] constant({{1, 1}})\n{READER}\nwriter = {V} ragged-all-to-all(w, own, n, n, n, n), {GROUPS}"), "writer", "reader", "other results"),
    "an operand": (program(f"{READER}\nwriter = {V} abs(reader)"), "writer", "reader", "which it needs"),
    "a control edge": (program(f"{READER}\nwriter = {V} abs(w), control-predecessors={{reader}}"), "writer", "reader", "control edge"),
    "side effects": (program(f'reader = {EFFECT}"a"\nwriter = {EFFECT}"b"'), "writer", "reader", "side effects"),
    "one in flight": (program(f"{GATHER}\nsecond = ({V}, {W}) all-gather-start(w), {GROUPS}, dimensions={{0}}\nend = {W} all-gather-done(second)", "w, own"), "second", "done", "in flight"),
}  # fmt: skip


@pytest.mark.parametrize("rule", BROKEN)
def test_an_order_that_breaks_a_rule_is_caught(rule):
    module, name, before, complaint = BROKEN[rule]
    assert faults(module, module.clone()) == []
    assert complaint in " ".join(faults(module, moved(module, name, before)))


@pytest.mark.parametrize("rule", BROKEN)
def test_no_order_that_the_search_can_reach_breaks_a_rule(rule):
    module, random = BROKEN[rule][0], Random(0)
    searcher = searcher_of(module, "h100:1x2")[0]
    for _ in range(20):
        wander(searcher, random, 10)
        assert faults(module, searcher.found().module) == []


def test_a_reader_may_pass_a_call_that_only_hands_its_operand_on():
    module = program(f"writer = {V} call(own), to_apply=same\n{READER}", before=CALLEES)
    assert faults(module, moved(module, "reader", "writer")) == []


def test_the_same_move_is_allowed_without_donation():
    module = program(f"reader = {V} exponential(w)\nwriter = {V} abs(w)", "writer, reader")
    assert faults(module, moved(module, "writer", "reader")) == []


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("all-gather-start(%own)", "all-gather-start(%w)"),
        ("{{0,1}}", "{{1,0}}"),
        ("[0:4]", "[4:8]"),
    ],
)
def test_an_edit_that_changes_a_value_is_caught(old, new):
    module = program(f"{GATHER}\nreader = {V} slice(done), slice={{[0:4]}}", "reader, own")
    assert faults(module, hlosim.parse(str(module).replace(old, new)))


def test_a_lost_donation_is_caught():
    lines = f"writer = {V} abs(w)"
    assert faults(program(lines, "writer, own", header=DONATES), program(lines, "writer, own"))


def nudged(module, random):
    """Move a few instructions as far as their operands allow, with no thought for memory."""
    module = module.clone()
    for _ in range(3):
        order = random.choice(
            [x for x in module.computations if len(x.instructions) > 5]
        ).instructions
        instruction = order.pop(random.randrange(len(order)))
        order.insert(
            max((order.index(x) + 1 for x in instruction.operands), default=0), instruction
        )
    return module


def test_it_rejects_exactly_the_orders_that_can_run_to_other_values():
    wrong = passed = needless = 0
    for seed in range(150):
        module = random_program(random := Random(seed))
        other, arguments = nudged(module, random), random_arguments(module, seed)
        is_same = np.array_equal(run_in_place(other, arguments), run_in_place(module, arguments))
        found = [fault for fault in faults(module, other) if "in flight" not in fault]
        assert is_same or found, seed
        wrong, passed, needless = wrong + (not is_same), passed + (not found), needless + (is_same and bool(found))  # fmt: skip
    # Equal values can be luck, since the numbers are small and a race may go either way.
    assert wrong > 20 and passed > 60 and needless < wrong / 3
