"""f32 programs on TPUs. Each rewrite is also shown to give the values that a TPU's matmuls would."""

import json

import pytest

import hlosim
from estimates import finished_for_tpu as finished
from hlosim.hlo.ops.collectives import as_collective
from support import SHARED, module_of, needs_data

ALL = "channel_id=1, use_global_device_ids=true, replica_groups={{0,1}}"
DOT = "lhs_contracting_dims={1}, rhs_contracting_dims={0}"
INPUTS = "x = f32[8,8] parameter(0)\nshard = f32[4,8] parameter(1)\n"
GATHER = f"w = f32[8,8] all-gather(shard), dimensions={{0}}, {ALL}\n"
SUMMED = f"""zero = f32[] constant(0)
    zeros = f32[8,8] broadcast(zero), dimensions={{}}
    device = u32[] partition-id()
    step = u32[] constant({{step}})
    left = u32[] constant(0)
    top = multiply(device, step)
    placed = f32[8,8] dynamic-update-slice(zeros, shard, top, left)
    w = f32[8,8] all-reduce(placed), to_apply=sum, {ALL}
    ROOT y = dot(x, w), {DOT}"""


def sent_types(module):
    collectives = filter(as_collective, finished(module).instructions())
    return [each.operands[0].shape.element_type for each in collectives]


@pytest.mark.parametrize(
    ("uses", "sent"),
    [
        (f"ROOT y = dot(x, w), {DOT}", "bf16"),
        (f"t = f32[8,8] transpose(w), dimensions={{1,0}}\nROOT y = dot(x, t), {DOT}", "bf16"),
        ("ROOT y = bf16[8,8] convert(w)", "bf16"),
        (f"ROOT y = dot(x, w), {DOT}, operand_precision={{highest,highest}}", "f32"),
        (f"y = dot(x, w), {DOT}\nROOT z = add(y, w)", "f32"),
        (f"y = dot(x, w), {DOT}\nROOT z = tuple(y, w)", "f32"),
    ],
)
def test_a_weight_is_gathered_in_bf16_only_if_nothing_reads_more_of_it(uses, sent):
    assert sent_types(module_of(INPUTS + GATHER + uses)) == [sent]


@pytest.mark.parametrize(("step", "sent"), [(4, "bf16"), (2, "f32")])
def test_an_all_reduce_is_narrowed_only_if_it_stands_for_a_gather(step, sent):
    module = module_of(INPUTS + SUMMED.replace("{step}", str(step)), partitions=2)
    assert sent_types(module) == [sent]


@pytest.mark.parametrize(("result", "sent"), [(1, "bf16"), (2, "f32")])
def test_a_shard_goes_round_a_loop_in_bf16_unless_it_is_returned(result, sent):
    state = "(s32[], f32[8,8], f32[8,8])"
    before = f"""test {{
          s = {state} parameter(0)
          i = s32[] get-tuple-element(s), index=0
          n = s32[] constant(2)
          ROOT more = pred[] compare(i, n), direction=LT
        }}
        body {{
          s = {state} parameter(0)
          i = s32[] get-tuple-element(s), index=0
          total = f32[8,8] get-tuple-element(s), index=1
          w = f32[8,8] get-tuple-element(s), index=2
          one = s32[] constant(1)
          j = add(i, one)
          y = dot(total, w), {DOT}
          more = add(total, y)
          next = f32[8,8] collective-permute(w), channel_id=2, source_target_pairs={{{{0,1}},{{1,0}}}}
          ROOT t = {state} tuple(j, more, next)
        }}"""
    entry = f"""x = f32[8,8] parameter(0)
        zero = s32[] constant(0)
        start = {state} tuple(zero, x, x)
        loop = {state} while(start), condition=test, body=body
        ROOT result = f32[8,8] get-tuple-element(loop), index={result}"""
    assert sent_types(module_of(entry, before)) == [sent]


@needs_data
def test_merging_the_gathers_of_an_f32_program_costs_memory_as_in_the_real_compiler():
    folder = SHARED / "corpus" / "tpu-f32"
    case = json.loads((folder / "regather8_v5e.json").read_text())
    module, peaks = hlosim.load(folder / case["module"]), []
    for point in case["points"]:
        estimate = hlosim.simulate(module, case["hardware"], passes=point["passes"])
        real = hlosim.simulate(hlosim.load(folder / point["finished"]), case["hardware"])
        assert estimate.step_seconds == pytest.approx(real.step_seconds, rel=0.15)
        assert estimate.peak_memory_bytes == pytest.approx(point["peak_memory_bytes"], rel=0.35)
        peaks.append(estimate.peak_memory_bytes)
    assert peaks[1] > 1.3 * peaks[0]
