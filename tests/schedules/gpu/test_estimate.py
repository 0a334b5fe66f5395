import numpy as np
import pytest
from hypothesis import given, settings

import hlosim
from estimates import finished, proved
from hlosim.hlo.ops.async_forms import is_done, is_forced_synchronous, is_start, stem_of
from hlosim.hlo.ops.collectives import collectives_of
from hlosim.hlo.ops.groups import Grid
from hlosim.hlo.ops.opcodes import sequenced_computations
from hlosim.schedules.flags import Flags
from hlosim.schedules.gpu.flags import KernelFlags
from hlosim.schedules.gpu.latency_estimator import ESTIMATED_CHIPS, SpeedOfLight
from programs import programs
from support import FAULTS, after, looped, module_of, named

PAIR = "use_global_device_ids=true, replica_groups={{0,1}}"
DOT = "lhs_contracting_dims={1}, rhs_contracting_dims={0}"
EARLY, LATE = "enable_pipelined_all_gather", "enable_pipelined_all_reduce"
OVERLAP = "experimental_parallel_collective_overlap_limit"
MIB = 2**20


def pattern(computation):
    """`[` is a start, `]` a done, `G` a matmul and `W` a loop."""
    letters = {"dot": "G", "while": "W"}
    return "".join(
        "[" if is_start(each) else "]" if is_done(each) else letters.get(each.opcode, "")
        for each in computation.instructions
    )


def arrays(module, kind):
    """How many arrays each collective of this kind carries."""
    return [len(each.inputs) for each in collectives_of(module) if each.kind == kind]


def gather(n, operand, shape, dimension=0):
    return f"g{n} = {shape} all-gather({operand}), dimensions={{{dimension}}}, channel_id={n + 1}, {PAIR}"


def layers(count, rows):
    """XLA thinks that a gather takes 239 us, and a matmul 4 us and 0.18 us more for each row."""
    lines = [f"h0 = bf16[{rows},8192] parameter(0)"]
    for n in range(1, count + 1):
        lines.append(gather(n, f"bf16[4096,8192] parameter({n})", "bf16[8192,8192]"))
        lines.append(f"h{n} = dot(h{n - 1}, g{n}), {DOT}")
    return module_of("\n".join(lines))


def scan(count=4, step=1, shard="row", stored="own"):
    """Each iteration gathers a row of weights, and stores its part of a summed gradient."""
    state = f"(s32[], f32[4], f32[{count},2], f32[{count},2])"
    first, test = (0, f"s32[] constant({count})), direction=LT")
    if step < 0:
        first, test = (count - 1, "s32[] constant(0)), direction=GE")
    computations = f"""
    test {{
      s = {state} parameter(0)
      i = get-tuple-element(s), index=0
      ROOT more = compare(i, {test}
    }}
    body {{
      s = {state} parameter(0)
      i = get-tuple-element(s), index=0
      x = get-tuple-element(s), index=1
      weights = get-tuple-element(s), index=2
      out = get-tuple-element(s), index=3
      zero = s32[] constant(0)
      sliced = dynamic-slice(weights, i, zero), dynamic_slice_sizes={{1,2}}
      row = f32[2] reshape(sliced)
      held = f32[2] opt-barrier(row)
      head = slice(x), slice={{[0:2]}}
      {gather(1, shard, "f32[4]")}
      y = add(x, g1)
      summed = f32[4] all-reduce(y), channel_id=9, {PAIR}, to_apply=sum
      offset = multiply(partition-id(), u32[] constant(2))
      own = dynamic-slice(summed, offset), dynamic_slice_sizes={{2}}
      earlier = slice(out), slice={{[0:1], [0:2]}}
      mixed = add(own, f32[2] reshape(earlier))
      filled = dynamic-update-slice(out, f32[1,2] reshape({stored}), i, zero)
      ROOT next = tuple(add(i, s32[] constant({step})), y, weights, filled)
    }}"""
    entry = f"""
      given = tuple(s32[] constant({first}), f32[4] parameter(0), f32[{count},2] parameter(1), f32[{count},2] parameter(2))
      loop = {state} while(given), condition=test, body=body"""
    return module_of(entry, computations, partitions=2)


def outside_loops(module):
    return sorted(stem_of(each) for each in module.entry.instructions if is_start(each))


def test_every_step_keeps_the_values_of_random_programs():
    @settings(max_examples=40)
    @given(programs())
    def check(program):
        module = program[0]
        module.attributes.pop("is_scheduled", None)
        proved(module)
        proved(module, optimization_level=19, experimental_collective_cse_distance_threshold=99)

    check()


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("count", [2, 3, 5])
@pytest.mark.parametrize(
    ("flags", "moved"),
    [
        ({}, set()),
        ({EARLY: True}, {"all-gather", "reduce-scatter"}),
        ({LATE: True}, {"all-gather", "reduce-scatter"}),
        ({EARLY: True, LATE: True}, {"all-gather", "reduce-scatter"}),
        ({"pipeline_all_gather": "on"}, {"all-gather", "reduce-scatter"}),
        ({"pipeline_all_gather": "off", EARLY: True}, set()),
    ],
)
def test_pipelining_writes_out_an_iteration_and_keeps_values(flags, moved, count, step):
    assert set(outside_loops(proved(scan(count, step), **flags))) == moved


def test_pipelined_collectives_run_as_often_as_before():
    flags = {f"xla_gpu_{EARLY}": True, f"xla_gpu_{LATE}": True}
    flags |= {f"xla_gpu_{k}_combine_threshold_bytes": 0 for k in ("all_gather", "reduce_scatter")}
    found = hlosim.simulate(scan(5), "h100:2", flags=flags).collectives
    assert {kind: each.count for kind, each in found.items()} == {
        "all-gather": 5,
        "reduce-scatter": 5,
    }


@pytest.mark.parametrize(
    ("flag", "options"),
    [
        (EARLY, {"shard": "held"}),
        (EARLY, {"shard": "head"}),
        (LATE, {"stored": "mixed"}),
        (EARLY, {"count": 1}),
        (LATE, {"count": 1}),
    ],
)
def test_what_depends_on_a_barrier_or_on_other_iterations_is_not_pipelined(flag, options):
    assert not outside_loops(proved(scan(**options), **{flag: True}))


@pytest.mark.parametrize(
    ("flags", "gathers", "loops"),
    [
        ({"enable_while_loop_double_buffering": True}, 2, 1),
        ({"enable_while_loop_unrolling": "WHILE_LOOP_UNROLLING_FULL_UNROLL"}, 4, 0),
    ],
)
def test_unrolling_comes_after_the_combiners(flags, gathers, loops):
    result = proved(scan(4), **flags)
    assert arrays(result, "all-gather") == [1] * gathers
    assert pattern(result.entry).count("W") == loops


@pytest.mark.parametrize(("flags", "copies"), [({}, 0), ({EARLY: True}, 1)])
def test_a_weight_that_arrives_while_the_last_is_in_use_is_copied(flags, copies):
    body = f"""
        counter = f32[] convert(i)
        shard = f32[2,4] broadcast(counter), dimensions={{}}
        {gather(0, "shard", "f32[4,4]")}
        y = dot(x, g0), {DOT}"""
    result = proved(looped(body, "f32[4,4]", partitions=2), **flags)
    (loop,) = (each for each in result.instructions() if each.opcode == "while")
    state = loop.callee("body").root.operands
    assert sum(x.opcode == "copy" and is_done(x.operands[0]) for x in state) == copies


def independent_gathers(*sizes):
    lines = [
        gather(n, f"s8[{size // 2}] parameter({n})", f"s8[{size}]") for n, size in enumerate(sizes)
    ]
    return module_of(
        "\n".join([*lines, f"r = tuple({', '.join(f'g{n}' for n in range(len(sizes)))})"])
    )


def test_combiners_count_results_and_skip_what_is_over_the_limit():
    module = independent_gathers(16 * MIB, 32 * MIB, 14 * MIB, 2 * MIB)
    assert sorted(arrays(finished(module), "all-gather")) == [1, 1, 2]
    assert arrays(finished(module, all_gather_combine_threshold_bytes=64 * MIB), "all-gather") == [
        4
    ]
    assert arrays(finished(module, all_gather_combine_threshold_bytes=0), "all-gather") == [1] * 4


def test_a_users_combining_takes_the_place_of_the_compilers():
    module = after(independent_gathers(2, 2, 2, 2), "combine-collectives:threshold_bytes=4")
    assert arrays(finished(module), "all-gather") == [2, 2]


def test_gathers_along_different_dimensions_combine_unless_the_flag_says_not():
    lines = [
        gather(0, "f32[2,3] parameter(0)", "f32[4,3]"),
        gather(1, "s32[2,3] parameter(1)", "s32[2,6]", 1),
    ]
    module = module_of("\n".join([*lines, "r = tuple(g0, g1)"]))
    result = proved(module)
    assert arrays(result, "all-gather") == [2]
    (start,) = filter(is_start, result.entry.instructions)
    assert [each.name for each in start.origins] == ["g0", "g1"]
    assert arrays(proved(module, enable_all_gather_combine_by_dim=True), "all-gather") == [1, 1]


def test_permutes_combine():
    permute = "f32[2] collective-permute(f32[2] parameter({})), channel_id={}, source_target_pairs={{{{0,1}},{{1,0}}}}"
    module = module_of(f"a = {permute.format(0, 1)}\n b = {permute.format(1, 2)}\n r = tuple(a, b)")
    assert arrays(proved(module), "collective-permute") == [2]


def test_repeated_gathers_merge_only_on_one_channel_or_under_the_flag():
    def module(channel):
        second = gather(1, "w", "f32[4]").replace("channel_id=2", f"channel_id={channel}")
        return module_of(
            f"w = f32[2] parameter(0)\n {gather(0, 'w', 'f32[4]')}\n {second}\n r = add(g0, g1)"
        )

    flag = {"experimental_collective_cse_distance_threshold": 100}
    assert arrays(proved(module(1)), "all-gather") == [1]
    assert arrays(proved(module(2)), "all-gather") == [2]
    assert arrays(proved(module(2), **flag), "all-gather") == [1]


@pytest.mark.parametrize(("reducer", "root", "count"), [("sum", "c", 1), ("largest", "c", 3), ("sum", "tuple(c, r1)", 3)])  # fmt: skip
def test_a_sum_of_sums_is_reduced_once(reducer, root, count):
    lines = [
        f"r{n} = f32[2] all-reduce(f32[2] parameter({n})), channel_id={n + 1}, {PAIR}, to_apply={reducer}"
        for n in range(3)
    ]
    last = "" if root == "c" else f"r = {root}"
    module = module_of("\n".join([*lines, "c = add(add(r0, r1), r2)", last]))
    assert sum(arrays(proved(module), "all-reduce")) == count


@pytest.mark.parametrize(("axis", "kernels"), [(1, 1), (0, 3)])
def test_a_softmax_over_rows_is_one_kernel(axis, kernels):
    over, kept = f"dimensions={{{axis}}}", f"dimensions={{{1 - axis}}}"
    module = module_of(f"""
        x = f32[4,4] parameter(0)
        top = reduce(x, f32[] constant(-inf)), {over}, to_apply=largest
        tops = f32[4,4] broadcast(top), {kept}
        e = exponential(subtract(x, tops))
        total = reduce(e, f32[] constant(0)), {over}, to_apply=sum
        totals = f32[4,4] broadcast(total), {kept}
        y = divide(e, totals)""")
    fusions = [each for each in proved(module).entry.instructions if each.opcode == "fusion"]
    assert len(fusions) == kernels
    assert {"top", "e", "total", "y"} <= {o.name for each in fusions for o in each.origins}


def test_a_gather_is_held_over_as_much_compute_as_is_thought_to_cover_it():
    assert pattern(finished(layers(4, rows=2048)).entry) == "[][G][G][G]G"


def test_gathers_pile_up_at_the_top_when_compute_runs_out():
    result = finished(layers(7, rows=512))
    assert pattern(result.entry) == "[][][][][][GGG][GGG]G"
    starts = filter(is_start, result.entry.instructions)
    assert list(map(is_forced_synchronous, starts)) == [True] * 5 + [False] * 2


@pytest.mark.parametrize("limit", [1, 2])
def test_the_overlap_limit_bounds_the_collectives_in_flight(limit):
    order = pattern(finished(layers(7, rows=512), **{OVERLAP: limit}).entry)
    assert max(np.cumsum([(each == "[") - (each == "]") for each in order])) == limit


def test_over_the_memory_limit_overlap_is_given_up():
    result = finished(layers(4, rows=512), memory_limit_slop_factor=0)
    assert pattern(result.entry) == "[]G" * 4
    assert "memory limit" in " ".join(result.notes)


@pytest.mark.parametrize(
    ("preset", "flags", "is_on"),
    [
        ("h100", {}, True),
        ("b200", {}, True),
        ("a100", {}, False),
        ("a100", {"enable_latency_hiding_scheduler": True}, True),
        ("a100", {"optimization_level": "O1"}, True),
        ("a100", {"optimization_level": 2}, True),
        ("a100", {"optimization_level": 0}, False),
        ("h100", {"enable_latency_hiding_scheduler": False}, False),
        ("h100", {"enable_latency_hiding_scheduler": False, "optimization_level": "O1"}, False),
        ("h100", {"enable_analytical_sol_latency_estimator": False}, False),
    ],
)
def test_when_the_scheduler_runs(preset, flags, is_on):
    notes = finished(layers(2, rows=512), preset, **flags).notes
    assert any("scheduler is off" in each for each in notes) != is_on


@pytest.mark.parametrize(
    ("flags", "is_pipelined"),
    [
        ({}, True),
        ({"xla_gpu_enable_pipelined_reduce_scatter": False}, False),
        ({"xla_gpu_enable_pipelined_reduce_scatter": False, "optimization_level": "O1"}, True),
        ({"xla_gpu_pipeline_reduce_scatter": "default"}, False),
        ({"xla_gpu_pipeline_reduce_scatter": "off", "optimization_level": "O1"}, False),
    ],
)
def test_an_old_pipelining_flag_s_false_is_the_default_and_not_off(flags, is_pipelined):
    assert ("reduce-scatter" in KernelFlags.of(Flags(flags)).pipelined) == is_pipelined


def test_collectives_can_be_kept_synchronous():
    result = finished(scan(), disable_async_collectives="ALLGATHER")
    opcodes = {each.opcode for c in sequenced_computations(result) for each in c.instructions}
    assert {"all-gather", "reduce-scatter-start"} <= opcodes


@pytest.mark.parametrize(
    "flags",
    [
        {OVERLAP: 0},
        {"pipeline_all_reduce": "yes"},
        {"disable_async_collectives": "GATHER"},
        {"optimization_level": 7},
    ],
)
def test_a_value_that_the_compiler_would_refuse_names_its_flag(flags):
    with pytest.raises(hlosim.HlosimError, match=next(iter(flags))):
        finished(scan(), **flags)


@pytest.mark.parametrize(
    ("operation", "logged_us"),
    [
        ("bf16[8192,8192] all-gather(w), dimensions={0}, replica_groups=[1,16]<=[16]", 888.1),
        ("bf16[1024,8192] all-gather(w), dimensions={0}, replica_groups=[8,2]<=[2,8]T(1,0)", 444.4),
        ("bf16[512,8192] collective-permute(w), source_target_pairs={{0,8},{8,0}}", 439.4),
        ("bf16[512,8192] collective-permute(w), source_target_pairs={{0,1},{1,2}}", 128.5),
    ],
)
def test_estimated_latencies_are_those_that_the_compiler_logs(operation, logged_us):
    module = module_of(f"w = bf16[512,8192] parameter(0)\n moved = {operation}", replicas=16)
    estimator = SpeedOfLight(ESTIMATED_CHIPS["h100"], Grid(16, 1))
    assert estimator.latency(named(module, "moved")) == pytest.approx(logged_us, rel=0.03)


def test_a_faster_chip_is_no_slower(tmp_path):
    (path := tmp_path / "fast.yaml").write_text("extends: h100\nchip: {matmul: {bf16: 1500e12}}")
    stock, fast = (hlosim.simulate(hlosim.load(FAULTS / "fsdp.hlo"), h) for h in ("h100", path))
    assert fast.step_seconds <= stock.step_seconds
    assert fast.peak_memory_bytes == stock.peak_memory_bytes


@pytest.mark.parametrize(
    ("offset", "kind"),
    [
        ("multiply(id, rows)", "reduce-scatter"),
        ("multiply(and(id, u32[] constant(7)), rows)", "all-reduce"),
        ("select(is_low, multiply(id, rows), rows)", "all-reduce"),
    ],
)
def test_a_sum_sliced_at_axis_index_stays_an_all_reduce(offset, kind):
    """As jax 0.10.2 and 0.12.1 compile these offsets for eight H100s."""
    module = hlosim.parse(f"""HloModule m, num_partitions=8
      sum {{ a = f32[] parameter(0)  b = f32[] parameter(1)  c = f32[] add(a, b) }}
      ENTRY main {{
        x = f32[512] parameter(0)
        id = u32[] partition-id()
        rows = u32[] constant(64)
        is_low = pred[] compare(id, rows), direction=LT
        all = f32[512] all-reduce(x), channel_id=1, use_global_device_ids=true,
          replica_groups=[1,8]<=[8], to_apply=sum
        own = f32[64] dynamic-slice(all, {offset}), dynamic_slice_sizes={{64}}
      }}""")
    assert list(hlosim.run(module, "h100:1x8").collectives) == [kind]
