"""The TPU estimate: its rewrites against the evaluator, and its rules against real dumps."""

import itertools

import pytest
from hypothesis import given, settings

import hlosim
from estimates import finished_for_tpu as finished
from hlosim.hlo.ops.async_forms import stem_of
from hlosim.hlo.ops.opcodes import sequenced_computations
from hlosim.hlo.support.errors import SettingError
from hlosim.schedules.memory.assignment import Assignment
from hlosim.schedules.tpu.flags import on_sparse_core
from hlosim.sim.costs.kernel_work import work_of
from programs import programs
from support import looped, module_of

ALL = "channel_id=1, use_global_device_ids=true, replica_groups=[1,{0}]<=[{0}]".format
DOT = "lhs_contracting_dims={1}, rhs_contracting_dims={0}"
RING = "channel_id=2, source_target_pairs={{0,1},{1,0}}"
ASYNC = {"xla_enable_async_all_gather": True}
SCATTER = {
    "xla_tpu_use_minor_sharding_for_major_trivial_input": True,
    "xla_tpu_relayout_group_size_threshold_for_reduce_scatter": 1,
    "xla_tpu_assign_all_reduce_scatter_layout": True,
}


def run(module):
    return [each for c in sequenced_computations(module) for each in c.instructions]


def transfers(module):
    kinds = ("all-", "reduce-scatter", "collective-")
    return [each.opcode for each in run(module) if each.opcode.startswith(kinds)]


def most_in_flight(module, kind):
    steps = [each.opcode for each in run(module) if stem_of(each) == kind]
    return max(itertools.accumulate(x.endswith("start") - x.endswith("done") for x in steps))


def layers(count=4, width=8, rows=8):
    lines = [f"h0 = f32[{rows},{width}] parameter(0)"]
    for n in range(1, count + 1):
        lines += [
            f"w{n} = f32[{width // 2},{width}] parameter({n})",
            f"g{n} = f32[{width},{width}] all-gather(w{n}), dimensions={{0}}, {ALL(2)}",
            f"h{n} = dot(h{n - 1}, g{n}), {DOT}",
        ]
    return module_of("\n".join(lines))


def scattered(devices, groups=None):
    return module_of(
        f"""x = f32[3,{2 * devices}] parameter(0)
        ROOT part = f32[3,2] reduce-scatter(x), dimensions={{1}}, to_apply=sum,
            {groups or ALL(devices)}"""
    )


@pytest.mark.parametrize(
    ("preset", "flags", "synchronous"),
    [
        *((preset, {}, 4) for preset in ("v4", "v5p", "v6e")),
        ("v5e", {}, 1),  # the first has no matmul to carry it
        ("7x", {}, 0),
        ("v6e", ASYNC, 1),
        ("v6e", {"xla_enable_async_all_gather": "kEnabled"}, 1),
        ("v5e", {"xla_enable_async_all_gather": False}, 4),
        ("v5e", {"xla_tpu_enable_async_collective_fusion": False}, 4),
        ("v5e", {"xla_tpu_enable_latency_hiding_scheduler": False}, 4),
        ("v6e", {"xla_tpu_enable_sparse_core_collective_offload_all_gather": True}, 4),
        ("v6e", on_sparse_core("all-gather"), 0),
        ("v4", {"xla_tpu_enable_sparse_core_collective_offload_all_gather": True}, 4),
    ],
)
def test_which_gathers_are_synchronous(preset, flags, synchronous):
    result = finished(layers(4, 512, 100_000), preset, flags, proved=False)
    assert transfers(result).count("all-gather") == synchronous


@pytest.mark.parametrize("kind", ["all-gather", "reduce-scatter"])
def test_an_offload_is_not_modelled_while_its_kind_may_still_be_fused(kind):
    sizes = {"model": "llama3-8b", "layers": 2, "sequence": 1024, "batch": 8}
    job = {"workload": {"transformer": sizes}, "hardware": "v6e:8"}
    whole = {name: value for name, value in on_sparse_core(kind).items() if "collective" in name}
    half = {name: value for name, value in whole.items() if value}
    change = hlosim.diff(job, job | {"flags": half}).to_dict()
    assert (change["speedup"], change["verdict"]) == (1, "unsure")
    assert change["after"]["unmodelled_flags"] == list(half)
    assert not hlosim.run(job | {"flags": whole}).unmodelled_flags


def test_slow_gathers_span_one_matmul_each_and_do_not_queue_up():
    expected = ["all-gather", *["all-gather-start", "all-gather-done"] * 3]
    assert transfers(finished(layers(), "v5e")) == expected


def test_a_flag_that_is_neither_on_off_nor_auto_is_refused():
    with pytest.raises(SettingError, match="needs true, false or auto, not `maybe`"):
        finished(layers(), flags={"xla_enable_async_all_gather": "maybe"})


@pytest.mark.parametrize("rows", [8, 100_000])
def test_one_gather_is_in_flight_however_slow_gathers_are(rows):
    assert most_in_flight(finished(layers(8, 2048, rows), "v5e", proved=False), "all-gather") == 1


def test_gathers_stay_synchronous_if_overlap_would_pass_the_memory_limit():
    result = finished(layers(), "v5e", memory_bytes=100)
    assert transfers(result) == ["all-gather"] * 4
    assert "memory limit" in result.notes[-1]


def test_at_most_five_permutes_are_in_flight():
    lines = [f"x{n} = f32[4] parameter({n})" for n in range(8)]
    for n in range(8):
        pairs = f"{{{{0,{n + 1}}},{{{n + 1},0}}}}"
        lines.append(f"p{n} = f32[4] collective-permute(x{n}), source_target_pairs={pairs}")
    lines.append(f"ROOT all = f32[32] concatenate({', '.join(f'p{n}' for n in range(8))}),")
    module = module_of("\n".join(lines) + " dimensions={0}")
    assert most_in_flight(finished(module), "collective-permute") == 5


def test_each_permute_of_a_collective_matmul_spans_one_matmul():
    body = f"""p = f32[8,8] collective-permute(x), {RING}
        a = f32[8,8] dot(x, x), {DOT}
        unfused_a = f32[8,8] opt-barrier(a)
        b = f32[8,8] add(unfused_a, p)
        q = f32[8,8] collective-permute(b), {RING}
        t = f32[8,8] transpose(x), dimensions={{1,0}}
        c = f32[8,8] dot(t, x), {DOT}
        unfused_c = f32[8,8] opt-barrier(c)
        y = f32[8,8] add(unfused_c, q)"""
    module = finished(looped(body, "f32[8,8]", count=1))
    events = [
        each.opcode.split("-")[-1] if "permute" in each.opcode else "matmul"
        for each in run(module)
        if "permute" in each.opcode or "dot" in (origin.opcode for origin in each.origins)
    ]
    assert events == ["start", "matmul", "done"] * 2


@pytest.mark.parametrize(
    ("devices", "preset", "flags", "expected"),
    [
        (8, "v6e", {}, ["reduce-scatter"]),
        (16, "v6e", {}, ["all-reduce"]),
        (16, "v6e", SCATTER, ["reduce-scatter"]),
        (16, "v6e", {"xla_tpu_assign_all_reduce_scatter_layout": True}, ["all-reduce"]),
        (16, "7x", {}, ["reduce-scatter-start", "reduce-scatter-done"]),
    ],
)
def test_when_a_reduce_scatter_is_one(devices, preset, flags, expected):
    assert transfers(finished(scattered(devices), preset, flags)) == expected


@pytest.mark.parametrize(
    "groups",
    [
        "channel_id=1, use_global_device_ids=true, replica_groups=[2,16]<=[4,8]T(1,0)",
        "replica_groups={{" + ",".join(map(str, reversed(range(16)))) + "}}",
    ],
)
def test_each_device_slices_its_own_part_of_the_all_reduce_which_keeps_its_origin(groups):
    (reduction,) = (x for x in run(finished(scattered(16, groups))) if x.opcode == "all-reduce")
    assert reduction.loaded_name == "part"


def twice(opcode, rest, shape):
    return module_of(
        f"""x = f32[4] parameter(0)
        y = f32[4] parameter(1)
        a = {shape} {opcode}(x), {rest}, {ALL(2)}
        b = {shape} {opcode}({"x" if opcode == "all-gather" else "y"}), {rest}, {ALL(2)}
        ROOT c = add(a, b)"""
    )


@pytest.mark.parametrize(("threshold", "count"), [(32, 1), (31, 2)])
def test_all_reduces_combine_up_to_the_threshold(threshold, count):
    flags = {"xla_tpu_arf_combiner_threshold_in_bytes": threshold}
    module = twice("all-reduce", "to_apply=sum", "f32[4]")
    assert transfers(finished(module, flags=flags)) == ["all-reduce"] * count


def test_a_pass_of_the_users_takes_the_place_of_the_compilers_combiner():
    module = twice("all-reduce", "to_apply=sum", "f32[4]")
    module = hlosim.transform(module, ["combine-collectives:threshold_bytes=1"])
    assert transfers(finished(module)) == ["all-reduce"] * 2


def test_the_compiler_merges_near_gathers_unless_a_flag_or_a_pass_says_otherwise():
    module = module_of(
        f"""x = f32[4] parameter(0)
        a = f32[8] all-gather(x), dimensions={{0}}, {ALL(2)}
        b = negate(a)
        c = negate(b)
        d = negate(c)
        e = f32[8] all-gather(x), dimensions={{0}}, {ALL(2)}
        ROOT f = add(d, e)"""
    )
    assert len(transfers(finished(module))) == 1
    flags = {"xla_tpu_spmd_threshold_for_allgather_cse": 0}
    assert len(transfers(finished(module, flags=flags))) == 2
    replaced = hlosim.transform(module, ["all-gather-cse:distance_threshold=0"])
    assert len(transfers(finished(replaced))) == 2


def scanned(body, stack="f32[3,4,8]"):
    """A loop that makes `y` from `x` and from `w`, a slice of an input that `body` takes."""
    state = f"(s32[], f32[8,8], {stack})"
    computations = f"""
    test {{
      s = {state} parameter(0)
      i = s32[] get-tuple-element(s), index=0
      n = s32[] constant(3)
      ROOT more = pred[] compare(i, n), direction=LT
    }}
    body {{
      s = {state} parameter(0)
      i = s32[] get-tuple-element(s), index=0
      x = f32[8,8] get-tuple-element(s), index=1
      stack = {stack} get-tuple-element(s), index=2
      zero = s32[] constant(0)
      {body}
      y = f32[8,8] dot(x, w), {DOT}
      one = s32[] constant(1)
      next = s32[] add(i, one)
      ROOT out = {state} tuple(next, y, stack)
    }}"""
    entry = f"""x = f32[8,8] parameter(0)
      stack = {stack} parameter(1)
      zero = s32[] constant(0)
      first = negate(x)
      start = {state} tuple(zero, first, stack)
      loop = {state} while(start), condition=test, body=body
      last = f32[8,8] get-tuple-element(loop), index=1
      ROOT result = negate(last)"""
    return module_of(entry, computations)


GATHERED = f"""layer = f32[1,4,8] dynamic-slice(stack, i, zero, zero), dynamic_slice_sizes={{1,4,8}}
    shard = f32[4,8] reshape(layer)
    narrow = bf16[4,8] convert(shard)
    whole = bf16[8,8] all-gather(narrow), dimensions={{0}}, {ALL(2)}
    w = f32[8,8] convert(whole)"""


def spaces(module):
    (loop,) = (each for each in module.entry.instructions if each.opcode == "while")
    outside, inside = loop.operands[0].shape, loop.callee("body").parameters[0].shape
    found = [[each.memory_space for each in shape.elements] for shape in (outside, inside)]
    assert found[0] == found[1]
    return found[0]


def test_a_stack_of_weights_is_narrowed_once_before_its_loop():
    entry = finished(scanned(GATHERED)).entry.instructions
    (convert,) = (each for each in entry if each.opcode == "convert")
    assert (convert.shape.text_without_layout, convert.loaded_name) == ("bf16[3,4,8]", "narrow")


def test_weights_are_narrowed_in_the_loop_if_a_copy_of_them_would_not_fit():
    def on(memory_bytes):
        return finished(scanned(GATHERED), memory_bytes=memory_bytes, flags=no_vmem)

    no_vmem = {"xla_tpu_scoped_vmem_limit_kib": 128 * 1024}
    peak = Assignment(on(None)).peak_bytes
    assert [any("narrowed" in x for x in on(n).notes) for n in (peak, peak - 1)] == [False, True]
    assert "convert" not in [each.opcode for each in on(peak - 1).entry.instructions]


def test_pipelining_gathers_for_the_next_iteration_behind_this_ones_matmul():
    flags = ASYNC | {"xla_tpu_enable_ici_ag_pipelining": True}
    assert transfers(finished(scanned(GATHERED), flags=ASYNC)) == ["all-gather"]
    in_loop_then_before = ["all-gather-start", "all-gather-done", "all-gather"]
    assert transfers(finished(scanned(GATHERED), flags=flags)) == in_loop_then_before


@pytest.mark.parametrize(
    ("stack", "starts", "copies"), [("f32[8,24]", "zero, i", 1), ("f32[24,8]", "i, zero", 0)]
)
def test_only_an_input_sliced_along_its_lanes_changes_layout(stack, starts, copies):
    body = f"w = f32[8,8] dynamic-slice(stack, {starts}), dynamic_slice_sizes={{8,8}}"
    entry = finished(scanned(body, stack)).entry.instructions
    assert sum(each.opcode == "copy" and each.shape.minor_to_major == (0, 1) for each in entry) == (
        copies
    )


def test_loop_state_lives_in_vmem_and_an_argument_is_copied_there_if_it_is_read_whole():
    assert spaces(finished(scanned("w = negate(stack)", "f32[8,8]"))) == [0, 1, 1]
    assert spaces(finished(scanned(GATHERED)))[:3] == [0, 1, 0]


def test_scoped_vmem_leaves_less_for_buffers():
    flags = {"xla_tpu_scoped_vmem_limit_kib": 128 * 1024}
    assert spaces(finished(scanned("w = negate(stack)", "f32[8,8]"), flags=flags)) == [0, 0, 0]


@pytest.mark.parametrize("header", ["", "is_scheduled=true"])
def test_a_scalar_instruction_takes_a_cycle(header):
    module = module_of("x = s32[] parameter(0)\ny = add(x, x)\nz = multiply(y, y)", header=header)
    assert hlosim.simulate(module, "v6e:1").step_seconds == pytest.approx(2 / 1.75e9, rel=0.01)


@settings(max_examples=25)
@given(programs())
def test_random_programs_keep_their_values(program):
    module, _ = program
    module.attributes.pop("is_scheduled", None)
    assert finished(module, "v5e").is_scheduled


def test_a_matmul_reads_all_the_rows_that_a_gather_made_for_it():
    module = module_of(
        f"""x = bf16[128,512] parameter(0)
        picks = s32[1024,1] parameter(1)
        w = bf16[512,512] parameter(2)
        rows = bf16[1024,512] gather(x, picks), offset_dims={{1}}, collapsed_slice_dims={{0}},
            start_index_map={{0}}, index_vector_dim=1, slice_sizes={{1,512}}
        ROOT y = dot(rows, w), {DOT}"""
    )
    matmul = finished(module, proved=False).entry.root
    assert sum(work_of(matmul).moved_bytes.values()) == 2 * (1024 + 512 + 1024) * 512
