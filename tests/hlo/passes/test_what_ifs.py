import pytest

import hlosim
from hlosim.hlo.ir import attributes
from support import (
    DATA,
    after,
    counting_loop,
    expression,
    kept,
    loaded,
    looped,
    module_of,
    opcodes,
    round_hardware,
)

PAIR = "channel_id=1, use_global_device_ids=true, replica_groups={{0,1}}"
GATHER = f"dimensions={{0}}, {PAIR}"
W = "w = f32[2] parameter(0)\n v = f32[2] parameter(1)\n"
SCHEDULED = "is_scheduled=true"
UNCOMBINED = {"xla_gpu_all_gather_combine_threshold_bytes": 0}
HARDWARE = round_hardware("switch")
FORMS = {
    "synchronous": f"g = f32[4] all-gather(w), {GATHER}",
    "asynchronous": f"s = (f32[2], f32[4]) all-gather-start(w), {GATHER}\n g = f32[4] all-gather-done(s)",
    "combined": f"both = (f32[4], f32[4]) all-gather(v, w), {GATHER}\n g = get-tuple-element(both), index=1",
    "called": "g = call(w), to_apply=gathers",
}
CALLEE = f"gathers {{ p = f32[2] parameter(0)\n r = f32[4] all-gather(p), {GATHER} }}"
FAR_APART = "\n a = negate(g)\n b = negate(a)\n c = negate(b)\n r = add(c, g)"  # by 3


def gathers(module):
    return [
        each for each in module.instructions() if each.opcode in ("all-gather", "all-gather-start")
    ]


def executed(module, kind="all-gather"):
    schedule = "dumped" if module.is_scheduled else "latency-hiding"
    return hlosim.run(module, HARDWARE, schedule=schedule, flags=UNCOMBINED).collectives[kind].count


@pytest.mark.parametrize("header", ["", SCHEDULED])
@pytest.mark.parametrize("form", FORMS)
def test_regather_on_both_sides_of_the_distance(form, header):
    module = module_of(W + FORMS[form] + FAR_APART, CALLEE * (form == "called"), header)
    left_alone = kept(module, "regather:distance=3")  # its header notes that the pass ran
    assert str(left_alone).splitlines()[1:] == str(module).splitlines()[1:]
    channels = [
        each.attributes["channel_id"] for each in gathers(kept(module, "regather:distance=2"))
    ]
    assert channels == ["1", "2"]


def test_regather_copies_cheap_operations():
    body = f"{W} whole = f32[4] all-gather(w), {GATHER}\n g = f32[2,2] convert(f32[2,2] reshape(whole)){FAR_APART}"
    result = kept(module_of(body), "regather")
    assert expression(result.entry.root.operands[1]) == "convert(reshape(all-gather(w)))"
    assert [opcodes(result)[each] for each in ("all-gather", "reshape", "convert")] == [2, 2, 2]


@pytest.mark.parametrize("form", ["synchronous", "asynchronous", "combined"])
def test_regather_removes_an_unused_gather(form):
    assert gathers(kept(module_of(f"{W}{FORMS[form]}\n r = negate(v)"), "regather")) == []


def test_a_gather_added_to_a_schedule_is_hidden_and_frees_memory():
    dot = "lhs_contracting_dims={1}, rhs_contracting_dims={0}"
    module = module_of(
        f"""w = f32[250,500] parameter(0)
        x = f32[500,500] parameter(1)
        s = (f32[250,500], f32[500,500]) all-gather-start(w), {GATHER}
        g = f32[500,500] all-gather-done(s)
        a = dot(x, g), {dot}
        wide = f32[10,500,500] broadcast(a), dimensions={{1,2}}
        b = reduce(wide, f32[] constant(0)), dimensions={{0}}, to_apply=sum
        c = dot(b, x), {dot}
        d = dot(c, x), {dot}
        r = dot(d, g), {dot}
        corner = f32[1,1] slice(r), slice={{[0:1], [0:1]}}""",
        header=SCHEDULED,
    )
    before, now = (hlosim.simulate(each, HARDWARE) for each in (module, after(module, "regather")))
    assert now.collectives["all-gather"].count == 2
    assert now.step_seconds == pytest.approx(before.step_seconds)  # two dots cover it exactly
    assert now.peak_memory_bytes == before.peak_memory_bytes - 10**6


def test_control_edges_keep_a_gather_where_it_is():
    body = f"{W} n = negate(v)\n {FORMS['synchronous']}, control-predecessors={{n}}{FAR_APART}"
    assert "control edges" in kept(module_of(body), "regather").notes[0]


@pytest.mark.parametrize(
    ("count", "options", "loops", "bodies"),
    [(5, "", [], 5), (5, "full=true", [], 5), (0, "", [], 0), (5, "factor=2", [2], 3), (6, "factor=3", [2], 3), (5, "factor=9", [], 5), (5, "factor=1", [None], 1)],
)  # fmt: skip
def test_unroll(count, options, loops, bodies):
    body = f"y = f32[8] all-reduce(x), {PAIR}, to_apply=sum"
    result = kept(looped(body, count=count, partitions=2), f"unroll:{options}")
    annotated = [
        attributes.config_value(i, "known_trip_count", "n")
        for i in result.instructions()
        if i.opcode == "while"
    ]
    assert [n and int(n) for n in annotated] == loops
    channels = {
        i.attributes["channel_id"] for i in result.instructions() if i.opcode == "all-reduce"
    }
    assert len(channels) == opcodes(result)["all-reduce"] == bodies


def test_unroll_folds_the_counter():
    result = kept(looped("y = multiply(x, add(i, i))", "s32[]"), "unroll")
    assert expression(result.entry.root) == "multiply(multiply(multiply(x, 0), 2), 4)"


@pytest.mark.parametrize(("options", "message"), [("loop=lop", "Did you mean `loop`"), ("factor=2,full=true", "either"), ("factor=0", "`factor` cannot be `0`")])  # fmt: skip
def test_unroll_refuses_bad_options(options, message):
    with pytest.raises(hlosim.HlosimError, match=message):
        after(looped("y = negate(x)"), f"unroll:{options}")


def test_unroll_takes_the_named_loop_alone():
    before = counting_loop("y = negate(x)") + counting_loop("y = abs(x)", name="other")
    start = "tuple(s32[] constant(0), x)"
    body = f"x = f32[8] parameter(0)\n a = while({start}), condition=loop_test, body=loop_body\n b = while({start}), condition=other_test, body=other_body\n r = tuple(a, b)"
    found = opcodes(kept(module_of(body, before), "unroll:loop=b"))
    assert (found["while"], found["negate"], found["abs"]) == (1, 1, 3)


def scanned(shard, form="synchronous", header="", rows=2):
    """Three iterations, each of which gathers `w` and adds it to what it carries."""
    state = f"(s32[], f32[4], f32[3,{rows}])"
    before = f"""{CALLEE * (form == "called")}
    test {{ t = {state} parameter(0)\n i = get-tuple-element(t), index=0\n c = compare(i, s32[] constant(3)), direction=LT }}
    body {{
      t = {state} parameter(0)
      i = get-tuple-element(t), index=0
      x = get-tuple-element(t), index=1
      stack = get-tuple-element(t), index=2
      o = s32[] constant(0)
      v = slice(x), slice={{[0:2]}}
      row = dynamic-slice(stack, i, o), dynamic_slice_sizes={{1,{rows}}}
      {shard}
      {FORMS[form]}
      {"h = get-tuple-element(both), index=0" if form == "combined" else "h = negate(x)"}
      r = tuple(add(i, s32[] constant(1)), add(h, g), stack)
    }}"""
    body = f"x = f32[4] parameter(0)\n stack = f32[3,{rows}] parameter(1)\n loop = while(tuple(s32[] constant(0), x, stack)), condition=test, body=body"
    return module_of(body, before, header, partitions=2)


SLICE = "w = f32[2] reshape(row)"
INVARIANT = "last = slice(stack), slice={[2:3], [0:2]}\n w = f32[2] reshape(last)"


@pytest.mark.parametrize("header", ["", SCHEDULED])
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("shard", [SLICE, INVARIANT])
def test_hoisting_gathers_once_and_prefetching_once_more(shard, form, header):
    module, left = scanned(shard, form, header), 3 * (form == "combined")
    assert executed(module) == 3
    assert executed(kept(module, "hoist-gathers")) == 1 + left
    assert executed(kept(module, "prefetch-gathers")) == 4 + left


@pytest.mark.parametrize(
    "shard",
    [
        "b = opt-barrier(tuple(row, x))\n e = get-tuple-element(b), index=0\n w = f32[2] reshape(e)",
        "m = f32[2,2]{0,1} bitcast(f32[1,4] convert(row))\n e = slice(m), slice={[0:1], [0:2]}\n w = f32[2] reshape(e)",
        "m = transpose(f32[2,2] reshape(row)), dimensions={1,0}\n w = reduce(m, f32[] constant(0)), dimensions={0}, to_apply=sum",
        "top = reduce(row, f32[] constant(0)), dimensions={0,1}, to_apply=largest\n b = f32[2] broadcast(top), dimensions={}\n w = clamp(f32[] constant(1), b, top)",
        "me = s32[] convert(partition-id())\n own = dynamic-slice(stack, i, me), dynamic_slice_sizes={1,2}\n w = f32[2] reshape(own)",
        "w = fusion(stack, i), kind=kLoop, calls={ a = f32[3,4] parameter(0)\n n = s32[] parameter(1)\n d = dynamic-slice(a, n, s32[] constant(1)), dynamic_slice_sizes={1,2}\n e = f32[2] bitcast(d) }",
    ],
)  # fmt: skip
def test_hoisting_carries_the_work_on_a_slice_along(shard):
    rows = 2 if "barrier" in shard else 4
    assert executed(kept(scanned(shard, rows=rows), "hoist-gathers")) == 1


@pytest.mark.parametrize(
    ("name", "shard", "reason"),
    [
        ("hoist-gathers", "w = negate(v)", "earlier iterations"),
        ("prefetch-gathers", "w = add(v, f32[2] reshape(row))", "earlier iterations"),
        ("prefetch-gathers", f"w = f32[2] all-reduce(f32[2] reshape(row)), {PAIR}, to_apply=sum", "another transfer"),
        ("hoist-gathers", "w = f32[2] broadcast(f32[] convert(i)), dimensions={}", "not made from slice i"),
        ("hoist-gathers", "d = dynamic-slice(stack, i, o), dynamic_slice_sizes={2,1}\n w = f32[2] reshape(d)", "size 1"),
        ("hoist-gathers", "d = dynamic-slice(stack, add(i, s32[] convert(partition-id())), o), dynamic_slice_sizes={1,2}\n w = f32[2] reshape(d)", "differ between devices"),
        ("hoist-gathers", "d = dynamic-slice(stack, negate(i), o), dynamic_slice_sizes={1,2}\n w = f32[2] reshape(add(d, row))", "not made from slice i"),
        ("hoist-gathers:max_bytes=47", SLICE, "max_bytes"),
    ],
)  # fmt: skip
def test_what_stays_in_its_loop_and_why(name, shard, reason):
    module = scanned(shard)
    result = after(module, name)
    assert str(result) == str(module)
    assert reason in result.notes[0]


def test_max_bytes_is_inclusive():
    assert executed(kept(scanned(SLICE), "hoist-gathers:max_bytes=48")) == 1


def test_gathers_of_unrolled_iterations_merge():
    assert executed(kept(scanned(INVARIANT), "unroll", "all-gather-cse")) == 1
    assert executed(kept(scanned(INVARIANT), "all-gather-cse")) == 3


@pytest.mark.parametrize("header", ["", SCHEDULED])
def test_prefetching_hides_all_but_the_first_gather(header):
    """Each iteration gathers for 0.5 ms and multiplies for 1 ms."""
    body = f"""w = f32[250,500] broadcast(f32[] convert(i)), dimensions={{}}
      g = f32[500,500] all-gather(w), {GATHER}
      y = dot(x, g), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}"""
    module = looped(body, "f32[2000,500]", 10, header=header)
    before, now = (
        hlosim.simulate(m, HARDWARE) for m in (module, after(module, "prefetch-gathers"))
    )
    assert (before.step_seconds, now.step_seconds) == pytest.approx((15e-3, 10.5e-3))
    assert now.peak_memory_bytes > before.peak_memory_bytes


REDUCE = f"{PAIR}, to_apply=sum"


def combined(lines, options="", header=""):
    result = kept(module_of(W + lines, header=header), f"combine-collectives:{options}")
    return [len(i.operands) for i in result.entry.instructions if "channel_id" in i.attributes]


@pytest.mark.parametrize("header", ["", SCHEDULED])
@pytest.mark.parametrize(
    ("a", "b", "operands"),
    [
        (f"f32[2] all-reduce(w), {REDUCE}", f"f32[2] all-reduce(v), {REDUCE}".replace("{{0,1}}", "[1,2]<=[2]"), [2]),
        (f"f32[4] all-gather(w), {GATHER}", f"(f32[4], f32[4]) all-gather(v, w), {GATHER}", [3]),
        (f"f32[1] reduce-scatter(w), {REDUCE}, dimensions={{0}}", f"f32[1] reduce-scatter(v), {REDUCE}, dimensions={{0}}", [2]),
        (f"f32[2] all-reduce(w), {REDUCE}", f"f32[2] all-reduce(negate(a)), {REDUCE}", [1, 1]),
        (f"f32[2] all-reduce(w), {REDUCE}", f"f32[2] all-reduce(v), {PAIR}, to_apply=largest", [1, 1]),
        (f"f32[2] all-reduce(w), {REDUCE}", f"s32[2] all-reduce(s32[2] convert(v)), {PAIR}, to_apply=int_sum", [1, 1]),
        (f"f32[4] all-gather(w), {GATHER}", f"f32[4] all-gather(v), {GATHER}".replace("0,1", "1,0"), [1, 1]),
        (f"f32[4] all-gather(w), {GATHER}", f"f32[2] all-reduce(v), {REDUCE}", [1, 1]),
    ],
)  # fmt: skip
def test_what_combines(a, b, operands, header):
    assert (
        combined(f"a = {a}\n early = tuple(a)\n b = {b}\n r = tuple(early, b)", header=header)
        == operands
    )


@pytest.mark.parametrize(
    ("threshold", "operands"), [(7, [1, 1, 1]), (15, [1, 1, 1]), (16, [2, 1]), (24, [3])]
)
def test_the_combined_size(threshold, operands):
    lines = "".join(
        f"{name} = f32[2] all-reduce-start(w), {REDUCE}\n {name}d = f32[2] all-reduce-done({name})\n"
        for name in "abc"
    )
    assert (
        combined(lines + "r = tuple(ad, bd, cd)", f"threshold_bytes={threshold}", SCHEDULED)
        == operands
    )


def test_combining_never_closes_a_cycle():
    lines = f"""a = f32[2] all-reduce(w), {REDUCE}
      g = f32[4] all-gather(v), {GATHER}
      h = f32[4] all-gather(a), {GATHER}
      b = f32[4] all-reduce(g), {REDUCE}
      r = tuple(h, b)"""
    assert sorted(combined(lines)) == [1, 1, 2]


def test_combining_saves_latency_and_loses_overlap(tmp_path):
    dot = "lhs_contracting_dims={1}, rhs_contracting_dims={0}"
    lines = ["h0 = f32[2000,500] parameter(0)"]
    for n in range(1, 5):
        lines.append(f"g{n} = f32[500,500] all-gather(f32[250,500] parameter({n})), {GATHER}")
        lines.append(f"h{n} = dot(h{n - 1}, g{n}), {dot}")
    module = module_of("\n".join(lines))

    def steps(launch):
        (path := tmp_path / f"{launch}.yaml").write_text(
            f"extends: {HARDWARE}\ninterconnect: {{launch: {launch} ms}}"
        )
        return [
            1e3 * hlosim.run(m, path, schedule="latency-hiding", flags=UNCOMBINED).step_seconds
            for m in (module, after(module, "combine-collectives"))
        ]

    assert steps(0) == pytest.approx([0.5 + 4, 4 * 0.5 + 4])
    assert steps(10) == pytest.approx([4 * 10.5 + 1, 10 + 4 * 0.5 + 4])


def test_combined_gradients_still_become_reduce_scatters():
    lines = "".join(
        f"{x}s = f32[2] all-reduce({x}), {REDUCE}\n {x}d = dynamic-slice({x}s, partition-id()), dynamic_slice_sizes={{1}}\n"
        for x in "wv"
    )
    module = kept(
        module_of(f"{W}{lines} loss = f32[2] all-reduce(w), {REDUCE}\n r = tuple(wd, vd, loss)"),
        "combine-collectives",
    )
    found = hlosim.simulate(module, HARDWARE).collectives
    assert {kind: (each.count, each.bytes) for kind, each in found.items()} == {
        "reduce-scatter": (1, 16),
        "all-reduce": (1, 8),
    }


@pytest.mark.parametrize(
    "name", ["regather", "unroll", "hoist-gathers", "prefetch-gathers", "combine-collectives"]
)
def test_tpu_chains_are_left_alone_with_a_pointer_to_an_earlier_dump(name):
    notes = hlosim.transform(loaded(DATA / "corpus/tpu/llama_1b_fsdp16_v5e.hlo.gz"), [name]).notes
    assert any("chains" in note and "before the backend" in note for note in notes)


def test_a_bitcast_in_a_callee_keeps_the_layout_of_its_parameter():
    callee = f"f {{ a = f32[2,3]{{1,0}} parameter(0)\n r = f32[12] all-gather(f32[6] bitcast(a)), {GATHER} }}"
    module = module_of(
        f"x = f32[2,3]{{0,1}} parameter(0)\n g = call(x), to_apply=f{FAR_APART}", callee
    )
    assert len(gathers(kept(module, "regather"))) == 2


def test_unrolled_iterations_still_wait_for_the_loop_s_control_predecessors():
    body = """x = f32[8] parameter(0)
      first = abs(x)
      loop = while(tuple(s32[] constant(0), x)), condition=loop_test, body=loop_body, control-predecessors={first}"""
    result = kept(module_of(body, counting_loop("y = negate(x)")), "unroll")
    earliest = next(each for each in result.entry.instructions if each.opcode == "negate")
    assert [each.name for each in earliest.control_predecessors] == ["first"]


def test_unrolling_past_the_limit_is_refused():
    module = hlosim.parse("""HloModule m
      more { i = s32[] parameter(0)
        n = s32[] constant(10000000)
        ROOT c = pred[] compare(i, n), direction=LT }
      next { j = s32[] parameter(0)
        one = s32[] constant(1)
        ROOT k = s32[] add(j, one) }
      ENTRY e { zero = s32[] constant(0)
        ROOT w = s32[] while(zero), condition=more, body=next }""")
    with pytest.raises(hlosim.HlosimError, match="5,000,000 instructions"):
        hlosim.transform(module, ["unroll:full=true"])
