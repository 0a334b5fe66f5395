import pytest

import hlosim
from hlosim.hlo.analysis.trip_counts import execution_counts
from support import DATA, kept, module_of

GATHER = "dimensions={0}, replica_groups={{0,1}}"


def gathers_run(module):
    counts = execution_counts(module, None)
    return sum(n * len(each.having("all-gather")) for each, n in counts.items())


def layers_in_calls(count):
    """As under shard_map: a call for the forward pass, and one for the backward pass."""
    weights = [f"w{n} = f32[2,4] parameter({n + 1})" for n in range(count)]
    forward, backward = (["x0 = f32[4,4] parameter(0)", *weights] for _ in range(2))
    for n in range(count):
        forward += [
            f"g{n} = f32[4,4] all-gather(w{n}), {GATHER}",
            f"x{n + 1} = f32[4,4] subtract(g{n}, x{n})",
        ]
        backward += [
            f"t{n} = tuple(x{n}, w{count - 1 - n})",
            f"b{n} = opt-barrier(t{n})",
            f"y{n} = get-tuple-element(b{n}), index=0",
            f"s{n} = get-tuple-element(b{n}), index=1",
            f"g{n} = f32[4,4] all-gather(s{n}), {GATHER}",
            f"x{n + 1} = f32[4,4] subtract(g{n}, y{n})",
        ]
    names = ", ".join(f"w{n}" for n in range(count))
    entry = [
        "x = f32[4,4] parameter(0)",
        *weights,
        f"y = f32[4,4] call(x, {names}), to_apply=forward",
        f"z = f32[4,4] call(y, {names}), to_apply=backward",
    ]
    callees = ["forward {", *forward, "}", "backward {", *backward, "}"]
    return module_of("\n".join(entry), "\n".join(callees), replicas=2)


def scans(index="subtract(last, i)", second_count=4, stack="w"):
    """One loop gathers the slices of `w` in order, and a second those at `index`."""
    state = "(s32[], f32[4,4], f32[4,2,4])"

    def loop(name, index, count, squeezes_first):
        gather = (
            f"shard = f32[2,4] reshape(row)\ng = f32[4,4] all-gather(shard), {GATHER}"
            if squeezes_first
            else "tall = f32[1,4,4] all-gather(row), dimensions={1}, replica_groups={{0,1}}\n"
            "g = f32[4,4] reshape(tall)"
        )
        return f"""
        {name}_test {{
          s = {state} parameter(0)
          i = get-tuple-element(s), index=0
          n = s32[] constant({count})
          ROOT more = compare(i, n), direction=LT
        }}
        {name}_body {{
          s = {state} parameter(0)
          i = get-tuple-element(s), index=0
          x = get-tuple-element(s), index=1
          w = get-tuple-element(s), index=2
          zero = s32[] constant(0)
          one = s32[] constant(1)
          last = s32[] constant(3)
          at = s32[] {index}
          row = f32[1,2,4] dynamic-slice(w, at, zero, zero), dynamic_slice_sizes={{1,2,4}}
          {gather}
          twice = add(x, x)
          y = subtract(g, twice)
          next = add(i, one)
          ROOT out = tuple(next, y, w)
        }}"""

    entry = f"""
    x = f32[4,4] parameter(0)
    w = f32[4,2,4] parameter(1)
    other = f32[4,2,4] parameter(2)
    zero = s32[] constant(0)
    a = tuple(zero, x, w)
    forward = {state} while(a), condition=f_test, body=f_body
    y = get-tuple-element(forward), index=1
    b = tuple(zero, y, {stack})
    backward = {state} while(b), condition=b_test, body=b_body
    ROOT z = get-tuple-element(backward), index=1"""
    loops = loop("f", "copy(i)", 4, False) + loop("b", index, second_count, True)
    return module_of(entry, loops, replicas=2)


@pytest.mark.parametrize("layers", [0, 1, 3, 4, 9])
@pytest.mark.parametrize("module", [layers_in_calls(4), scans()], ids=["calls", "scans"])
def test_each_kept_layer_saves_one_gather(module, layers):
    assert gathers_run(kept(module, f"keep-gathers:layers={layers}")) == 8 - min(layers, 4)


def test_the_last_layers_are_kept_first():
    result = kept(layers_in_calls(3), "keep-gathers:layers=1")
    assert hlosim.inspect(result).regathering_layers == 2
    barred = [x.operands[0] for x in result.entry.having("all-gather")]
    weights = {x.operands[0].operands[0].operands[1].name for x in barred if x.operands}
    assert weights == {"w0", "w1"}


@pytest.mark.parametrize(
    "change",
    [{"index": "copy(i)"}, {"index": "copy(one)"}, {"second_count": 3}, {"stack": "other"}],
)
def test_a_loop_that_gathers_other_slices_is_left_alone(change):
    module = scans(**change)
    assert gathers_run(kept(module, "keep-gathers")) == gathers_run(module)


def test_cse_goes_through_calls_only_with_the_barriers():
    module, merging = layers_in_calls(4), "all-gather-cse:through_barriers="
    assert [gathers_run(kept(module, merging + each)) for each in ("false", "true")] == [8, 4]


@pytest.mark.parametrize("version", ["0.10", "0.12"])
def test_a_scan_that_xla_partitioned_keeps_its_two_weights(version):
    module = hlosim.load(DATA / f"programs/jax-{version}/fsdp_scanned.before.hlo.gz")
    counts = [
        gathers_run(hlosim.transform(module, [f"keep-gathers:layers={n}"])) for n in (0, 2, 6)
    ]
    assert counts == [24, 20, 12]
